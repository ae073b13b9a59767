// A linear layer on one row, with the ops around it fused in.
//
// Each weight is used once, so there is nothing to tile and no use for tensor cores: the kernel is
// a stream of weights. A block takes ROWS whole rows, and asks for all of them at once.
//
// RMSNorm's scale is the same for every element, so it can wait until after the sums:
// W (x * gain * scale) = scale * W (x * gain). Each block adds up the squares for itself.
//
// Tunables: THREADS and ROWS. OVERLAP is 0 for a plain launch, 1 for a dependent one, and 2 if that
// also loads its weights before it waits for the previous kernel.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     72_project.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DCOLS=4096 \
     -DEPILOGUE=SWIGLU -DTHREADS=256 -DROWS=8 -DOVERLAP=2
*/
#include "../common/dependent_launch.cuh"
#include "../rows/silu.cuh"
#include "stream.cuh"

enum Epilogue {
  STORE,     // out = W norm(x)
  LOGITS,    // the same, in FP32
  SWIGLU,    // out = silu(gate) * up, where those are the halves of W norm(x)
  RESIDUAL,  // out += W x
};

constexpr bool HAS_NORM = EPILOGUE != RESIDUAL;
constexpr int WARPS = THREADS / WARP_SIZE, VECTORS = ceil_div(COLS, 8 * THREADS);
constexpr int OUTPUTS = EPILOGUE == SWIGLU ? ROWS / 2 : ROWS;  // of a block
using Eight = Packed<Element, 8>;

// engine/kernels/project.py packs the same fields.
struct ProjectParams {
  const Element *weight, *bias;  // [rows, COLS], and [rows] or null
  const Element *x, *gain;
  void* out;
  int outputs;
  float eps;
};

// The block's r-th row. Past the last output it is the last again, whose result is dropped.
__device__ __forceinline__ int64_t row_of(const ProjectParams& p, int r) {
  return r / OUTPUTS * p.outputs + min(int(blockIdx.x * OUTPUTS + r % OUTPUTS), p.outputs - 1);
}

__device__ __forceinline__ int col_of(int v) { return (v * THREADS + threadIdx.x) * 8; }
__device__ __forceinline__ bool has_vector(int v) { return v < VECTORS - 1 || col_of(v) < COLS; }

__device__ __forceinline__ Eight own_part(const Element* row, int v) {
  return has_vector(v) ? Eight::load(row + col_of(v)) : Eight();
}

// Adds up COUNT values over the warp. While there are several, lanes trade one half for the other,
// so 16 values take 16 shuffles and not 80. Lane l ends with the total of number l * COUNT / 32.
template <int COUNT, int BIT = WARP_SIZE / 2>
__device__ __forceinline__ float sums_over_warp(const float (&sums)[COUNT]) {
  if constexpr (COUNT == 1) {
    return sum_over_lanes<2 * BIT>(sums[0]);
  } else {
    const bool is_upper = threadIdx.x & BIT;
    float kept[COUNT / 2];
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) {
      const float lower = sums[i], upper = sums[i + COUNT / 2];
      kept[i] =
          (is_upper ? upper : lower) + __shfl_xor_sync(ALL_LANES, is_upper ? lower : upper, BIT);
    }
    return sums_over_warp<COUNT / 2, BIT / 2>(kept);
  }
}

__global__ void __launch_bounds__(THREADS) project(const ProjectParams p) {
  __shared__ float warp_sums[ROWS + 1][WARPS];  // the last are the squares
  const int thread = threadIdx.x, output = blockIdx.x * OUTPUTS + thread;
  const bool has_output = thread < OUTPUTS && output < p.outputs;
  if (OVERLAP > 0) let_dependents_start();
  if (OVERLAP == 1) wait_for_inputs();

  // No kernel writes these, so they can be on their way while the previous one is still running.
  Eight weights[ROWS][VECTORS], gains[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) gains[v] = HAS_NORM ? own_part(p.gain, v) : Eight();
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const Element* row = p.weight + row_of(p, r) * COLS;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      weights[r][v] = has_vector(v) ? load_once(row + col_of(v)) : Eight();
    }
  }
  if (OVERLAP == 2) wait_for_inputs();

  Eight inputs[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) inputs[v] = own_part(p.x, v);
  Element* out = static_cast<Element*>(p.out);
  const Element residual = EPILOGUE == RESIDUAL && has_output ? out[output] : Element();

  float sums[ROWS] = {}, squares = 0;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    Vector<float, 8> x = inputs[v].floats();
    if constexpr (HAS_NORM) {
      const Vector<float, 8> gain = gains[v].floats();
#pragma unroll
      for (int i = 0; i < 8; ++i) squares += x.at[i] * x.at[i], x.at[i] *= gain.at[i];
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Vector<float, 8> weight = weights[r][v].floats();
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[r] += weight.at[i] * x.at[i];
    }
  }

  const int warp = thread / WARP_SIZE, lane = thread % WARP_SIZE;
  const float of_warp = sums_over_warp(sums);
  if (lane % (WARP_SIZE / ROWS) == 0) warp_sums[lane * ROWS / WARP_SIZE][warp] = of_warp;
  if (HAS_NORM) squares = sum_over_lanes<WARP_SIZE>(squares);
  if (HAS_NORM && lane == 0) warp_sums[ROWS][warp] = squares;
  __syncthreads();
  if (!has_output) return;

  const auto total = [&](int r) {
    float sum = 0;
#pragma unroll
    for (float each : warp_sums[r]) sum += each;
    return sum;
  };
  const float scale = HAS_NORM ? rsqrtf(total(ROWS) / COLS + p.eps) : 1;
  const auto result = [&](int r) {
    return total(r) * scale + (p.bias ? to_float(p.bias[row_of(p, r)]) : 0);
  };
  if constexpr (EPILOGUE == LOGITS) {
    static_cast<float*>(p.out)[output] = result(thread);
  } else if constexpr (EPILOGUE == SWIGLU) {
    out[output] = from_float<Element>(silu(result(thread)) * result(thread + OUTPUTS));
  } else {
    out[output] = from_float<Element>(result(thread) + to_float(residual));
  }
}

EXPORT int launch(const ProjectParams* p, cudaStream_t stream) {
  const LaunchShape shape = {dim3(ceil_div(p->outputs, OUTPUTS)), dim3(THREADS)};
  return launch_dependent(project, shape, stream, *p, OVERLAP > 0);
}
