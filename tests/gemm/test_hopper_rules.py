"""The tiles of gemm/persistent and gemm/stream_k, and the rules that choose among them."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.hopper_rules import persistent_tuning, stream_k_tuning
from llmspeed_lab.families.gemm.hopper_tiles import STREAM_K_TILES, THIN_TILES, WHOLE_TILES, Tile
from llmspeed_lab.families.gemm.ladder import PERSISTENT, STREAM_K, fastest_on_tensor_cores
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import Cuts
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target, target_for
from tests.gemm.hopper import H100
from tests.support import assert_right, require_hopper
from tests.test_architectures import assert_fits


def every_tuning(problem, target):
    for tile in (*WHOLE_TILES, *THIN_TILES):
        yield PERSISTENT, persistent_tuning(tile, problem, target)
    for tile in STREAM_K_TILES:
        yield STREAM_K, stream_k_tuning(tile, Cuts(streamed_waves=2), problem)
        yield STREAM_K, stream_k_tuning(tile._replace(block_n=104), Cuts(), problem)


@pytest.mark.parametrize(
    ("sizes", "stage", "tile"),
    [
        ((4096, 4096, 4096), PERSISTENT, Tile(128, 256)),
        ((2040, 2040, 2040), PERSISTENT, Tile(128, 256, multicast=2)),  # its rows cost more to load
        ((128, 6144, 4096), PERSISTENT, Tile(64, 96, multicast=2)),
        ((16, 6144, 4096), PERSISTENT, Tile(64, 16, swap=1)),
        ((1, 1024, 14336), PERSISTENT, Tile(64, 16, split_k=6, swap=1)),
        ((1100, 4096, 4096), STREAM_K, Tile(192, 184, swap=1)),  # one wave, exactly full
        ((264, 2560, 6144), STREAM_K, Tile(64, 88, multicast=4, swap=1)),  # three fit the tokens
        ((320, 576, 14336), STREAM_K, Tile(64, 80, multicast_a=4, swap=1)),
    ],
)
def test_the_tile_for_a_linear_layer(sizes, stage, tile):
    problem = GemmCase(*sizes, linear=True).problem
    assert fastest_on_tensor_cores(problem, False, H100) is stage
    tuning = stage.tuning_rule(problem, H100)
    assert Tile.of(tuning) == tile


@given(
    st.tuples(*[st.integers(0, 20000) | st.sampled_from([0, 1, 64, 2**31 - 1])] * 3),
    st.sampled_from([torch.float16, torch.float32]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from([7, 16, 78, 114, 132]),
)
def test_any_problem_gets_a_valid_tuning(sizes, out_dtype, flags, multiprocessors):
    problem = GemmProblem(*sizes, torch.float16, out_dtype, *flags)
    target = Target(H100.device, H100.arch, multiprocessors)
    for stage in (PERSISTENT, STREAM_K):
        tuning = stage.tuning_rule(problem, target)
        assert dict(stage.check_tunables(tuning)).keys() == stage.tunables.keys()
        assert problem.may_allocate or not stage.workspace_bytes(problem, target)


@pytest.mark.gpu
def test_every_tile_is_right():
    require_hopper("cuda")
    case, gpu = GemmCase(1403, 4040, 328, "bf16", linear=True), target_for(torch.device("cuda", 0))
    tunings = list(every_tuning(case.problem, gpu))
    build_all(stage.kernel(case.problem, gpu, tuple(each.items())) for stage, each in tunings)
    inputs = case.make_inputs("cuda")
    expected = case.expected(*inputs)
    for stage, tuning in tunings:
        assert_right(case.bind(stage)(*inputs, **tuning), expected)


@pytest.mark.full
@pytest.mark.parametrize(
    ("out_dtype", "b_k_major"), [*itertools.product([torch.bfloat16, torch.float32], [True, False])]
)
def test_every_tile_compiles_without_spills(out_dtype, b_k_major, nvcc):
    problem = GemmProblem(4096, 4096, 4096, torch.bfloat16, out_dtype, True, b_k_major)
    tunings = every_tuning(problem, H100)
    for kernel in {stage.kernel(problem, H100, tuple(each.items())) for stage, each in tunings}:
        assert_fits(kernel)
