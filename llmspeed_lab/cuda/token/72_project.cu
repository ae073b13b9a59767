// A linear layer on one row, with the ops around it fused in.
//
// Each weight is used once, so there is nothing to tile and no use for tensor cores: the kernel is
// a stream of weights. A block takes ROWS whole rows, and asks for all of them at once.
//
// Tunables: THREADS and ROWS. OVERLAP is 0 for a plain launch, 1 for a dependent one, and 2 if that
// also loads its weights before it waits for the previous kernel.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     72_project.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DCOLS=4096 \
     -DEPILOGUE=SWIGLU -DTHREADS=256 -DROWS=8 -DOVERLAP=2
*/
#include "../common/dependent_launch.cuh"
#include "row_sums.cuh"
#include "stream.cuh"

constexpr int VECTORS = ceil_div(COLS, 8 * THREADS);  // of a row, for one thread
using Fused = RowSums<EPILOGUE, THREADS, ROWS>;
using Eight = Packed<Element, 8>;

// engine/kernels/project.py packs the same fields.
struct ProjectParams {
  const Element *weight, *x;  // [rows, COLS] and [COLS]
  LinearEnd end;
};

__device__ __forceinline__ int col_of(int v) { return (v * THREADS + threadIdx.x) * 8; }
__device__ __forceinline__ bool has_vector(int v) { return v < VECTORS - 1 || col_of(v) < COLS; }

__device__ __forceinline__ Eight own_part(const Element* row, int v) {
  return has_vector(v) ? Eight::load(row + col_of(v)) : Eight();
}

__global__ void __launch_bounds__(THREADS) project(const ProjectParams p) {
  if (OVERLAP > 0) let_dependents_start();
  if (OVERLAP == 1) wait_for_inputs();

  // No kernel writes these, so they can be on their way while the previous one is still running.
  Eight weights[ROWS][VECTORS], gains[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) gains[v] = Fused::HAS_NORM ? own_part(p.end.gain, v) : Eight();
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const Element* row = p.weight + int64_t(Fused::row_of(p.end, r)) * COLS;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      weights[r][v] = has_vector(v) ? load_once(row + col_of(v)) : Eight();
    }
  }
  if (OVERLAP == 2) wait_for_inputs();

  Eight inputs[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) inputs[v] = own_part(p.x, v);
  Fused fused(p.end);
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const Vector<float, 8> x = Fused::gained(inputs[v], gains[v], fused.squares);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Vector<float, 8> weight = weights[r][v].floats();
#pragma unroll
      for (int i = 0; i < 8; ++i) fused.sum(r) += weight.at[i] * x.at[i];
    }
  }
  fused.store(p.end, COLS);
}

EXPORT int launch(const ProjectParams* p, cudaStream_t stream) {
  const LaunchShape shape = {dim3(ceil_div(p->end.outputs, Fused::OUTPUTS)), dim3(THREADS)};
  return launch_dependent(project, shape, stream, *p, OVERLAP > 0);
}
