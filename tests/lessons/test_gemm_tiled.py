"""Lesson 12: what its pictures show, and the answers to its exercise."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.drawing.gemm_traces import LANES
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.gemm_tiled import NAME, pictures
from tests.lessons.support import refusing


def wavefronts(addresses):
    return max(map(len, banks.bank_queues(addresses).values()))


def test_the_reads_of_the_tiles_add_up_to_the_trace():
    tile = pictures.TILE
    traced = lab.trace(lab.stage("gemm/tiled"), *torch.zeros(2, tile, tile), tile=tile)
    reads = [read for warp in range(tile) for steps in pictures.tile_reads(warp) for read in steps]
    assert sum(map(wavefronts, reads)) == traced.shared_load_wavefronts
    of_a, of_b = pictures.tile_reads(5)
    assert banks.bank_queues(of_a[9]) == {9: [list(range(LANES))]}
    assert banks.bank_queues(of_b[9]) == {lane: [[lane]] for lane in range(LANES)}


@pytest.mark.parametrize(("stride", "expected"), [(1, 1), (4, 4), (32, 32), (33, 1)])
def test_the_wavefronts_of_a_strided_read(stride, expected):
    traced = lab.trace(probes_beside(pictures.__file__).read_shared, torch.empty(LANES), stride)
    assert wavefronts(pictures.strided_read(stride)) == traced.shared_load_wavefronts == expected


WRONG = {
    "a missing barrier": [("__syncthreads();", "")],
    "out-of-bounds": [("first + j < n ? x[first + j] : 0", "x[first + j]")],
    "no thread ever writes there": [("j < NEEDED", "j < THREADS")],
    "values are wrong": [("tile[threadIdx.x + j]", "tile[j]")],
    "the budget is": [("tile[threadIdx.x + j]", "i + j < n ? x[i + j] : 0")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
