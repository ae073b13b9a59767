"""The error of FP8's short accumulator, on a Hopper GPU or by the emulator's model of it."""

from dataclasses import replace

import torch

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.families.gemm.eight_bit import operands
from llmspeed_lab.jit.kernel import Kernel, kernel_for
from llmspeed_lab.jit.structs import INT, Struct
from llmspeed_lab.jit.target import HOPPER, Target, target_for

SIDE = 64
DEPTHS = (128, 512, 2048, 8192, 16384)
MOVES = {"every 128": 128, "never": DEPTHS[-1]}  # after how many values of k sums move to FP32

_PARAMS = Struct("ProbeParams", product=operands.PRODUCT, steps_per_move=INT)


def probe_kernel(target: Target) -> Kernel:
    source = CUDA_DIRECTORY / "eight_bit" / "accumulator_probe.cu"
    target = replace(target, arch=HOPPER) if target.emulated else target
    defines = {"ELEMENT": "fp16", "OUTPUT": "fp32"}
    return kernel_for("accumulator_probe", source, defines, target, params=_PARAMS)


def unscaled_product(a: torch.Tensor, b: torch.Tensor, move_every: int) -> torch.Tensor:
    """`a @ b.t()` for contiguous e4m3 [64, K], where K and `move_every` are multiples of 128."""
    out = a.new_empty((SIDE, SIDE), dtype=torch.float32)
    params = _PARAMS.pack(*operands.product_fields(a, b, out), move_every // operands.STEP_K)
    probe_kernel(target_for(a.device)).launch(params, (a, b, out))
    return out


def fp8_accumulator_percent(device: torch.device) -> dict[str, float]:
    """How far sums of positive products fall short, on average. Empty on a GPU without wgmma."""
    target = target_for(device)
    if not (target.emulated or target.is_hopper):
        return {}
    values = torch.randn(2, SIDE, DEPTHS[-1], generator=torch.Generator().manual_seed(0)).abs()
    shortfalls = {}
    for depth in DEPTHS:
        a, b = (100 * values[..., :depth]).clamp(max=448).to(operands.E4M3).to(device)
        exact = a.double() @ b.double().t()
        for name, every in MOVES.items():
            lost = 1 - unscaled_product(a, b, every) / exact
            shortfalls[f"K={depth}, {name}"] = 100 * lost.mean().item()
    return shortfalls
