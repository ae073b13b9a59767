"""The engine computes the same whatever modes its caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from llmspeed_lab.emulator.limits import without_work_limit


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """`check_emulable` limits the work of a whole model, in place of each launch's limit."""
    with (
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        without_work_limit(),
    ):
        yield
