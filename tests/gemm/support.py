"""Operands for the tests of the FP8 products."""

import torch

from llmspeed_lab.families.gemm.eight_bit.scaled import scales_shape


def whole_numbers(shape, block, device, seed=0):
    """e4m3 values and scales whose products are exact even in the short accumulator."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-7, 8, shape, generator=generator).to(torch.float8_e4m3fn)
    scales = torch.randint(1, 12, scales_shape(shape, block), generator=generator) / 4
    return values.to(device), scales.to(device)
