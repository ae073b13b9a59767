"""`estimate_attention_memory` and `max_batch_size`, against what the stages really allocate."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.target import target_for
from tests.support import each_stage, normal


@each_stage("attention")
@pytest.mark.parametrize("shape", [(2, 2, 128, 64), (1, 3, 70, 60)], ids=["even", "ragged"])
def test_the_estimate_is_the_measured_peak(stage, shape, device):
    if device == "cuda" and not stage.runs_on(target_for(torch.device(device)), torch.float16):
        device = "cpu"
    q, k, v = (normal(*shape, device=device, seed=seed) for seed in range(3))
    estimate = lab.estimate_attention_memory(*shape, torch.float16, stage=stage.name)
    assert estimate == pytest.approx(lab.peak_memory(stage, q, k, v), rel=0.001)


def test_a_size_that_could_not_be_run():
    scores, result = 8 * 32 * 65536**2 * 4, 8 * 32 * 65536 * 128 * 4
    shape = (8, 32, 65536, 128)
    assert lab.estimate_attention_memory(*shape, "float32", "attention/naive") == scores + result
    assert lab.estimate_attention_memory(*shape, "bf16") == result // 2


@each_stage("attention")
def test_the_largest_batch_fits_with_its_inputs_and_the_next_does_not(stage):
    sizes = (8, 1000, 60, torch.float16)
    needed = lab.estimate_attention_memory(7, *sizes, stage) + 3 * 7 * 8 * 1000 * 60 * 2
    assert lab.max_batch_size(*sizes, needed, stage) == 7
    assert lab.max_batch_size(*sizes, needed - 1, stage) == 6
    assert lab.max_batch_size(*sizes, 0, stage) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": -1}, "batch is -1"),
        ({"seq_len": 1.5}, "seq_len is 1.5"),
        ({"head_dim": 257}, "from 1 to 256"),
        ({"dtype": torch.int8}, "dtype is torch.int8"),
        ({"stage": "gemm/naive"}, "must be one of attention/naive"),
        ({"stage": "attention/flash_mma", "dtype": torch.float32}, "needs torch.float16"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = dict(batch=1, heads=1, seq_len=1, head_dim=1, dtype=torch.float16)
    with pytest.raises(lab.InputError, match=message):
        lab.estimate_attention_memory(**arguments | changes)


@pytest.mark.parametrize("budget", [-1, float("nan"), "8 GB"])
def test_a_bad_budget(budget):
    with pytest.raises(lab.InputError, match="budget_bytes"):
        lab.max_batch_size(1, 1, 1, torch.float16, budget)
