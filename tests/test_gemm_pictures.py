"""What the GEMM pictures show agrees with `lab.trace`, and with the layouts that PTX specifies."""

import itertools

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, probes
from llmspeed_lab.lessons.gemm_coalesced import pictures as gemm_coalesced
from llmspeed_lab.lessons.gemm_mma import pictures as gemm_mma
from llmspeed_lab.lessons.gemm_tiled import pictures as gemm_tiled
from llmspeed_lab.lessons.gemm_wmma import pictures as gemm_wmma


def wavefronts(addresses):
    return max(map(len, banks.bank_queues(addresses).values()))


@pytest.mark.parametrize(("stride", "offset", "sectors"), [(0, 0, 1), (1, 1, 5), (8, 4, 32)])
def test_the_sectors_of_a_strided_load(stride, offset, sectors):
    traced = lab.trace(probes().read_global, torch.zeros(512), torch.empty(LANES), stride, offset)
    assert traced.global_load_sectors == sectors
    assert f": {sectors} sector" in repr(
        lab.widgets.picture("sectors").set(stride=stride, offset=offset)
    )


@pytest.mark.parametrize("stage", gemm_coalesced.STAGES)
@pytest.mark.parametrize("product", gemm_coalesced.PRODUCTS)
def test_the_footprints_add_up_to_the_trace(stage, product):
    k = gemm_coalesced.K
    b = torch.zeros(k, LANES) if product == "a @ b" else torch.zeros(LANES, k).t()
    traced = lab.trace(lab.stage(stage), torch.zeros(LANES, k), b)
    loaded = stored = 0
    for warp, step in itertools.product(range(LANES), range(k)):
        of_a, of_b, of_out = gemm_coalesced.footprint(stage, product, warp, step)
        assert of_a.cells == {(row, step) for row, _ in of_out.cells}
        assert of_b.cells == {(step, col) for _, col in of_out.cells}
        loaded += len(of_a.sectors) + len(of_b.sectors)
        stored += len(of_out.sectors) if step == 0 else 0
    assert (loaded, stored) == (traced.global_load_sectors, traced.global_store_sectors)


def test_the_reads_of_the_tiles_add_up_to_the_trace():
    tile = gemm_tiled.TILE
    traced = lab.trace(lab.stage("gemm/tiled"), *torch.zeros(2, tile, tile), tile=tile)
    reads = [
        read for warp in range(tile) for steps in gemm_tiled.tile_reads(warp) for read in steps
    ]
    assert sum(map(wavefronts, reads)) == traced.shared_load_wavefronts
    of_a, of_b = gemm_tiled.tile_reads(5)
    assert banks.bank_queues(of_a[9]) == {9: [list(range(LANES))]}
    assert banks.bank_queues(of_b[9]) == {lane: [[lane]] for lane in range(LANES)}


@pytest.mark.parametrize(("stride", "expected"), [(1, 1), (4, 4), (32, 32), (33, 1)])
def test_the_wavefronts_of_a_strided_read(stride, expected):
    traced = lab.trace(probes().read_shared, torch.empty(LANES), stride)
    assert wavefronts(gemm_tiled.strided_read(stride)) == traced.shared_load_wavefronts == expected


@pytest.mark.parametrize("padding", gemm_wmma.PADDINGS)
def test_a_padded_square_predicts_the_traced_conflicts(padding):
    run, tiles = gemm_wmma.padded_run(padding), dict(block_m=128, block_n=128, block_k=64)
    traced = lab.trace(lab.stage("gemm/wmma"), run.a, run.b, padding=padding, **tiles)
    squares = 8 * 4 * 6 * 4  # warps, slices, fragments in a slice, squares in a fragment
    for warp, chunk, top in [(0, 0, 0), (3, 7, 0), (4, 1, 64)]:
        square = banks.square_of_a(run, warp, chunk)
        assert square.rows == list(range(top, top + 8))
        assert squares * (square.wavefronts - 1) == traced.bank_conflicts


@pytest.mark.parametrize("swizzle", [0, 1])
def test_a_swizzled_square_predicts_the_traced_conflicts(swizzle):
    run = gemm_mma.swizzled_run(swizzle)
    tuning = dict(block_m=128, block_n=128, block_k=64, warps_m=2, warps_n=2, stages=2)
    traced = lab.trace(lab.stage("gemm/mma"), run.a, run.b, swizzle=swizzle, **tuning)
    squares = 4 * 5 * 8 * 4  # the same, and the kernel loads one slice beyond the last
    for warp, chunk in itertools.product(range(4), range(banks.CHUNKS_PER_ROW)):
        square = banks.square_of_a(run, warp, chunk)
        assert square.rows == list(range(warp // 2 * 64, warp // 2 * 64 + 8))
        assert squares * (square.wavefronts - 1) == traced.bank_conflicts


def test_lanes_hold_what_ptx_specifies():
    def layout(rows, cols):
        return {(r, c): r % 8 * 4 + c % 8 // 2 for r in range(rows) for c in range(cols)}

    b = {(k, n): lane for (n, k), lane in layout(8, 16).items()}
    assert gemm_mma.lane_holders() == [layout(16, 16), b, layout(16, 8)]
