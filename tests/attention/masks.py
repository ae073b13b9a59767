"""Runs a forward stage and its backward kernel with windows, caps, sinks and packing."""

import functools
import itertools

import pytest
import torch

from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.attention.backward.case import expected_gradients
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.backward.units import Units
from llmspeed_lab.families.attention.forward.ladder import FLASH, FLASH_HOPPER, FLASH_MMA
from llmspeed_lab.families.attention.forward.reference import expected_attention
from tests.attention.test_backward import Rig, best_units
from tests.support import assert_right, checked

STAGES = {Units.CUDA_CORES: FLASH, Units.MMA: FLASH_MMA, Units.WGMMA: FLASH_HOPPER}
KERNELS = [
    pytest.param((units, dtype), id=f"{units.name}-{DTYPE_NAMES[dtype]}", marks=marks)
    for units, dtype, marks in [
        (Units.CUDA_CORES, torch.float32, []),
        (Units.MMA, torch.float16, []),
        (Units.WGMMA, torch.float16, []),
        *((units, torch.bfloat16, [pytest.mark.full]) for units in Units),
    ]
]


class Pair(Rig):
    """A forward stage, and the backward kernel on the same units."""

    @classmethod
    def or_skip(cls, units, dtype, device):
        if units > best_units(dtype, device):
            pytest.skip("this architecture lacks the instruction")
        return cls(units, dtype, device)

    def sinks(self, *values):
        return torch.tensor(values, device=self.device)

    def run(self, grad_out, q, k, v, grad_lse=None, **options):
        """The result, and then the gradients."""
        forward = functools.partial(STAGES[self.units], return_lse=True, **options)
        out, lse = checked(forward, q, k, v, launches=q.numel() > 0)
        units = {} if q.shape[3] > 128 else self.tunables
        backward = functools.partial(BACKWARD, grad_lse=grad_lse, **options, **units)
        return out, *checked(
            backward, grad_out, q, k, v, out, lse, launches=q.numel() * k.numel() > 0
        )

    def check(self, grad_out, q, k, v, grad_lse=None, **options):
        results = self.run(grad_out, q, k, v, grad_lse, **options)
        gradients = expected_gradients(grad_out, q, k, v, grad_lse=grad_lse, **options)
        wanted = (expected_attention(q, k, v, **options), *gradients)
        for result, expected in zip(results, wanted, strict=True):
            assert_right(result, expected)
        return results


def offsets_of(lengths, device="cpu", dtype=torch.int32):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=dtype, device=device)


def assert_each_sequence_right(results, inputs, q_offsets, k_offsets, **options):
    """Against float64 on each sequence alone. The tensors are [1, H, tokens, D]."""
    out, dq, dk, dv, *dsinks = results
    of_sinks = []
    for bounds in zip(itertools.pairwise(q_offsets), itertools.pairwise(k_offsets), strict=True):
        queries, keys = (slice(*each) for each in bounds)
        sides = (queries, queries, keys, keys)
        grad_out, q, k, v = (x[:, :, rows] for x, rows in zip(inputs, sides, strict=True))
        mask = options | {"causal_offset": k.shape[2] - q.shape[2]}
        gradients = expected_gradients(grad_out, q, k, v, **mask)
        wanted = (expected_attention(q, k, v, **mask), *gradients[:3])
        for result, rows, expected in zip((out, dq, dk, dv), sides, wanted, strict=True):
            assert_right(result[:, :, rows], expected)
        of_sinks += gradients[3:]
    if dsinks:
        assert_right(dsinks[0], type(of_sinks[0])(*map(sum, zip(*of_sinks, strict=True))))
