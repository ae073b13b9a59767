"""The tiles of gemm/persistent and gemm/stream_k, and the rules that choose among them."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from llmspeed_lab.emulator.tracing import Observation
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.hopper_rules import persistent_tuning, stream_k_tuning
from llmspeed_lab.families.gemm.hopper_tiles import (
    STREAM_K_TILES,
    THIN_TILES,
    WHOLE_TILES,
    Tile,
    resident_clusters,
)
from llmspeed_lab.families.gemm.ladder import PERSISTENT, STREAM_K, fastest_on_tensor_cores
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import Cuts
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.measure.blind_spots import observed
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
        ((160, 576, 5120), PERSISTENT, Tile(64, 64, split_k=4, swap=1)),
        ((272, 1024, 8192), STREAM_K, Tile(64, 96, multicast=4, swap=1)),  # too long a k for that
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


def thin_tiles_and_their_room():
    """These two have a slot that would fit but for a barrier's kilobyte, and stand for all."""
    tight = Tile(64, 48, swap=1), Tile(64, 64, split_k=2, swap=1)
    for tile, room in itertools.product(THIN_TILES, (2, 3)):
        yield pytest.param(tile, room, marks=[pytest.mark.full] * (tile not in tight or room == 3))


@pytest.mark.parametrize(("tile", "room"), list(thin_tiles_and_their_room()), ids=str)
def test_thin_blocks_fit_on_an_sm_as_the_rule_expects(tile, room):
    """Or the next launch could not start early, which costs a small product a fifth of its time."""
    clusters = resident_clusters(tile.split_k, H100.multiprocessors) + (room == 3)
    problem = GemmCase(16, clusters * tile.block_m, 1024, linear=True).problem
    tuning = persistent_tuning(tile, problem, H100)
    inputs = GemmCase(8, 8, 8, linear=True).make_inputs("cpu")
    with observed(Observation(counted=False)) as seen:
        PERSISTENT(*inputs, **tuning)
    (block,) = seen.blocks
    block_bytes = block.dynamic_shared_bytes + 1024
    slot_bytes = 128 * (tile.block_m + tile.block_n)
    assert 0 <= 228 * 1024 // room - block_bytes <= slot_bytes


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
