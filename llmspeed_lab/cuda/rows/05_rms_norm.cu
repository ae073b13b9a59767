// rows/rms_norm: x / sqrt(mean(x^2) + eps) * weight, fused with the residual's addition before it.
//
// Op by op, the sum, its squares and the normalised row each go out to memory and come back. Here a
// thread keeps its slice of the row in registers, so every input is read once and every result is
// written once. Long rows are cut into parts as in rows/softmax.
//
// Tunable: VECTORS, those that a thread holds. The number of warps is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     05_rms_norm.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DWEIGHT=fp16 \
     -DRESIDUAL=1 -DWHOLE_VECTORS=1 -DVECTORS=4
*/
#include "reduce.cuh"

constexpr int MAX_THREADS = VECTORS <= 4 ? 1024 : 512;  // whose registers fit on a multiprocessor

using Slice = RowSlice<VECTORS, WHOLE_VECTORS>;

// families/rows/stages/rms_norm.py packs the same fields.
struct NormParams {
  RowGrid grid;
  Rows<const Element> x, residual;
  Rows<const WEIGHT> weight;  // with a stride of 0
  Rows<Element> out, sum;
  float eps;
};

// A thread's slice of x + residual, rounded as it will be stored.
struct Summed {
  Loaded<Element> at[VECTORS];

  __device__ __forceinline__ Summed(const NormParams& p, const Slice& slice) {
    Loaded<Element> residual[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      at[v] = slice.load(p.x, v);
      if (RESIDUAL) residual[v] = slice.load(p.residual, v);
    }
    wait_for_cluster(p.grid);
    if (!RESIDUAL) return;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const RowVector<float> addend = residual[v].floats();
      RowVector<float> sum = at[v].floats();
#pragma unroll
      for (int i = 0; i < ROW_WIDTH; ++i) sum.at[i] += addend.at[i];
      at[v] = Loaded<Element>::of(from_float<Element>(sum));
    }
  }

  __device__ __forceinline__ void store(const NormParams& p, const Slice& slice) const {
    if (!RESIDUAL) return;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) slice.store(p.sum, v, at[v].values());
  }

  // In FP32, because the square of 256 already overflows FP16.
  __device__ __forceinline__ RowSum squares() const {
    RowSum sum;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
      for (float x : at[v].floats().at) sum.value += x * x;
    }
    return sum;
  }
};

__global__ void __launch_bounds__(MAX_THREADS, 1) rms_norm(const NormParams p) {
  const Slice slice(p.grid);
  wait_for_inputs();
  let_dependents_start();
  if (slice.row >= p.grid.rows) return;

  // Where there are registers to spare, the weights arrive while the row is reduced.
  constexpr bool PREFETCHED = VECTORS <= 2;
  Loaded<WEIGHT> weights[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    if (PREFETCHED) weights[v] = slice.load(p.weight, v);
  }

  // The sum leaves during the reduction too, but a cluster's barrier would wait for those stores.
  const Summed x(p, slice);
  if (p.grid.parts == 1) x.store(p, slice);
  const float mean_square = over_row(x.squares(), p.grid).value / p.grid.cols;
  const float scale = rsqrtf(mean_square + p.eps);
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const RowVector<float> weight = (PREFETCHED ? weights[v] : slice.load(p.weight, v)).floats();
    RowVector<float> y = x.at[v].floats();
#pragma unroll
    for (int i = 0; i < ROW_WIDTH; ++i) y.at[i] = y.at[i] * scale * weight.at[i];
    slice.store(p.out, v, from_float<Element>(y));
  }
  if (p.grid.parts > 1) x.store(p, slice);
}

__global__ void __launch_bounds__(MAX_THREADS, 1) rms_norm_totals(const NormParams p) {
  wait_for_inputs();
  let_dependents_start();
  leave_in_workspace(Summed(p, Slice(p.grid)).squares(), p.grid);
}

EXPORT int launch(const NormParams* p, cudaStream_t stream) {
  return launch_over_rows(rms_norm_totals, rms_norm, stream, *p);
}
