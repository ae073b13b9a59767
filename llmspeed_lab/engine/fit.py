"""Whether a model fits, worked out before anything is loaded."""

import torch

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.memory import memory_capacity
from llmspeed_lab.planning.engine.footprint import PLANNED_TARGET, Needs, Setup, Sizer
from llmspeed_lab.planning.engine.matrices import Matrices
from llmspeed_lab.planning.engine.remedies import as_arguments, remedies
from llmspeed_lab.planning.footprint import MIB
from llmspeed_lab.planning.report import mebibytes
from llmspeed_lab.units import format_bytes

MOST_EMULATED_BYTES_PER_TOKEN = 2**32  # a step then takes about a minute
_OUTSIDE_PYTORCH = 64 * MIB  # the driver has yet to load the kernels, and to keep the graphs


def free_bytes(device: torch.device) -> int:
    """What the allocator still holds after `empty_cache` is in gaps, which are of no use."""
    if device.type != "cuda":
        return memory_capacity(device)
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return max(min(free - _OUTSIDE_PYTORCH, allowed - torch.cuda.memory_reserved(device)), 0)


def fitted(name: str, matrices: Matrices, setup: Setup, device: torch.device) -> Needs:
    target = target_for(device) if device.type == "cuda" else PLANNED_TARGET
    sizer, free = Sizer(matrices, target), free_bytes(device)
    needs = sizer.needs(setup, free)
    if needs.total > free:
        ways_out = "; or ".join(map(as_arguments, remedies(sizer, setup, free)))
        raise InputError(
            f"{name} needs {mebibytes(needs.total)}, but {device} has {mebibytes(free)} free: "
            f"weights {mebibytes(needs.weights)}, KV cache {mebibytes(needs.kv_cache)} for "
            f"{setup.batch} × {setup.n_ctx:,} tokens, working memory {mebibytes(needs.working)}. "
            + (f"It would fit with {ways_out}" if ways_out else "No context would fit")
        )
    return needs


def check_emulable(name: str, config: ModelConfig) -> None:
    if config.bytes_per_token > MOST_EMULATED_BYTES_PER_TOKEN:
        raise InputError(
            f"{name} is too big for the emulator: in 16 bits a token reads "
            f"{format_bytes(config.bytes_per_token)}, and the limit is "
            f"{format_bytes(MOST_EMULATED_BYTES_PER_TOKEN)}. Use a GPU or a smaller model"
        )
