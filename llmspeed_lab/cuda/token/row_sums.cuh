// The end of a linear layer on one row: a block adds up its threads' sums, and an epilogue stores.
#pragma once
#include "../common/packed.cuh"
#include "../rows/silu.cuh"

enum Epilogue {
  PLAIN,     // out = W x
  STORE,     // out = W norm(x)
  LOGITS,    // the same, in FP32
  SWIGLU,    // out = silu(gate) * up, where those are the halves of W norm(x)
  RESIDUAL,  // sum = residual + W x in FP32, and out is that, rounded
};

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
      const float theirs = __shfl_xor_sync(ALL_LANES, is_upper ? lower : upper, BIT);
      kept[i] = (is_upper ? upper : lower) + theirs;
    }
    return sums_over_warp<COUNT / 2, BIT / 2>(kept);
  }
}

// families/weights/blocks.py packs the same fields.
struct LinearEnd {
  const Element *gain, *bias;  // the norm's, and one for each row of W or null
  void* out;
  const float* residual;  // which may be `sum`. If it is null, `out` has the residual so far
  float* sum;
  int64_t out_stride;  // from one token to the next
  int outputs;
  float eps;
};

// A thread's sums for the block's HEIGHT rows of W and DEPTH tokens. A norm is for one token.
//
// RMSNorm's scale is the same for every element, so it can wait until after the sums:
// W (x * gain * scale) = scale * W (x * gain). Each block adds up the squares for itself.
template <Epilogue KIND, int BLOCK_THREADS, int HEIGHT, int DEPTH = 1>
struct RowSums {
  static constexpr bool HAS_NORM = KIND != PLAIN && KIND != RESIDUAL;
  static constexpr int COUNT = HEIGHT * DEPTH, OUTPUTS = KIND == SWIGLU ? HEIGHT / 2 : HEIGHT;
  static_assert(COUNT <= WARP_SIZE && (DEPTH == 1 || !HAS_NORM));

  float sums[COUNT] = {}, squares = 0;
  int64_t place = -1;  // of the output that this thread stores, if any
  float residual = 0;

  // After the wait for the previous kernel, which may have written the residual.
  __device__ __forceinline__ explicit RowSums(const LinearEnd& end, int tokens = 1) {
    const int token = blockIdx.y * DEPTH + threadIdx.x / OUTPUTS;
    const int output = blockIdx.x * OUTPUTS + threadIdx.x % OUTPUTS;
    if (threadIdx.x >= OUTPUTS * DEPTH || token >= tokens || output >= end.outputs) return;
    place = token * end.out_stride + output;
    if (KIND != RESIDUAL) return;
    const Element* rounded = static_cast<const Element*>(end.out);
    residual = end.residual ? end.residual[place] : to_float(rounded[place]);
  }

  // The block's r-th row of W. Past the last output it is the last again, whose result is dropped.
  static __device__ __forceinline__ int row_of(const LinearEnd& end, int r) {
    return r / OUTPUTS * end.outputs +
           min(int(blockIdx.x * OUTPUTS + r % OUTPUTS), end.outputs - 1);
  }

  __device__ __forceinline__ float& sum(int r, int token = 0) { return sums[token * HEIGHT + r]; }

  static __device__ __forceinline__ Vector<float, 8> gained(Packed<Element, 8> inputs,
                                                            Packed<Element, 8> gains,
                                                            float& squares) {
    Vector<float, 8> x = inputs.floats();
    if constexpr (HAS_NORM) {
      const Vector<float, 8> gain = gains.floats();
#pragma unroll
      for (int i = 0; i < 8; ++i) squares += x.at[i] * x.at[i], x.at[i] *= gain.at[i];
    }
    return x;
  }

  __device__ __forceinline__ void store(const LinearEnd& end, int cols) {
    __shared__ float warp_sums[COUNT + 1][BLOCK_THREADS / WARP_SIZE];  // the last are the squares
    const int thread = threadIdx.x, warp = thread / WARP_SIZE, lane = thread % WARP_SIZE;
    const float of_warp = sums_over_warp(sums);
    if (lane % (WARP_SIZE / COUNT) == 0) warp_sums[lane * COUNT / WARP_SIZE][warp] = of_warp;
    if (HAS_NORM) squares = sum_over_lanes<WARP_SIZE>(squares);
    if (HAS_NORM && lane == 0) warp_sums[COUNT][warp] = squares;
    __syncthreads();
    if (place < 0) return;

    const auto total = [&](int i) {
      float sum = 0;
#pragma unroll
      for (float each : warp_sums[i]) sum += each;
      return sum;
    };
    const float scale = HAS_NORM ? rsqrtf(total(COUNT) / cols + end.eps) : 1;
    const auto result = [&](int i) {
      return total(i) * scale + (end.bias ? to_float(end.bias[row_of(end, i % HEIGHT)]) : 0);
    };
    Element* out = static_cast<Element*>(end.out);
    if constexpr (KIND == LOGITS) {
      static_cast<float*>(end.out)[place] = result(thread);
    } else if constexpr (KIND == SWIGLU) {
      out[place] = from_float<Element>(silu(result(thread)) * result(thread + OUTPUTS));
    } else {
      const float sum = result(thread) + residual;
      if (KIND == RESIDUAL) end.sum[place] = sum;
      out[place] = from_float<Element>(sum);
    }
  }
};
