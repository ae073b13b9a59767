"""Lesson 11: what its pictures show, and the answers to its exercise."""

import itertools

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing.gemm_traces import LANES
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.gemm_coalesced import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize(("stride", "offset", "sectors"), [(0, 0, 1), (1, 1, 5), (8, 4, 32)])
def test_the_sectors_of_a_strided_load(stride, offset, sectors):
    traced = lab.trace(
        probes_beside(pictures.__file__).read_global,
        torch.zeros(512),
        torch.empty(LANES),
        stride,
        offset,
    )
    assert traced.global_load_sectors == len(pictures.sectors_fetched(stride, offset)) == sectors


@pytest.mark.parametrize("stage", pictures.STAGES)
@pytest.mark.parametrize("product", pictures.PRODUCTS)
def test_the_footprints_add_up_to_the_trace(stage, product):
    k = pictures.K
    b = torch.zeros(k, LANES) if product == "a @ b" else torch.zeros(LANES, k).t()
    traced = lab.trace(lab.stage(stage), torch.zeros(LANES, k), b)
    loaded = stored = 0
    for warp, step in itertools.product(range(LANES), range(k)):
        of_a, of_b, of_out = pictures.footprint(stage, product, warp, step)
        assert of_a.cells == {(row, step) for row, _ in of_out.cells}
        assert of_b.cells == {(step, col) for _, col in of_out.cells}
        loaded += len(of_a.sectors) + len(of_b.sectors)
        stored += len(of_out.sectors) if step == 0 else 0
    assert (loaded, stored) == (traced.global_load_sectors, traced.global_store_sectors)


INDEX = "first + step * THREADS + threadIdx.x"

WRONG = {
    "out-of-bounds": [("if (i < n) ", "")],
    "never written": [(INDEX, "first + step + threadIdx.x")],
    "touch 1,536 sectors": [(INDEX, "first + step / 2 * 2 * THREADS + 2 * threadIdx.x + step % 2")],
    "the budget is": [
        ("step * THREADS + threadIdx.x", "(step * THREADS + threadIdx.x + 1) % 1024")
    ],
    "touch 771 sectors, and the tensors have 768": [
        ("  for (int step", "if (first + threadIdx.x == 0) *out = *gate * *up; for (int step"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

VECTORS = """
__global__ void gated_kernel(const float* gate, const float* up, float* out, int n) {
  const int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 4 <= n) {
    const float4 a = *(const float4*)(gate + i), b = *(const float4*)(up + i);
    *(float4*)(out + i) = make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
  } else {
    for (int j = i; j < n; ++j) out[j] = gate[j] * up[j];
  }
}
extern "C" void gated(const float* gate, const float* up, float* out, int n) {
  gated_kernel<<<(n + 511) / 512, 128>>>(gate, up, out, n);
}
"""
RIGHT = {
    "vectors": VECTORS,
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
