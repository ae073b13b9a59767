#include <cuda_fp16.h>

#include "attention/softmax.cuh"  // max_over_lanes<32>, sum_over_lanes<32>, shift_for

constexpr int TILE = 64;

// scores and weights are rows x cols; maxima and sums have one number per tile of each row.
// One warp takes one tile of one row, so a lane has two of its columns.
__global__ void store_weights_kernel(const float* scores, __half* weights, float* maxima,
                                     float* sums, int cols) {
  scores += blockIdx.y * cols;
  weights += blockIdx.y * cols;
  const int first = blockIdx.x * TILE + threadIdx.x;

#ifdef STARTER
  float top = 0;  // TODO: the tile's maximum
  float sum = 0;  // TODO: the sum of the tile's weights, as they are stored
  for (int i = 0; i < 2; ++i) {
    const int col = first + 32 * i;
    if (col < cols) weights[col] = __float2half(expf(scores[col] - top));
  }
#else
  float mine[2];
  for (int i = 0; i < 2; ++i) {
    const int col = first + 32 * i;
    mine[i] = col < cols ? scores[col] : -INFINITY;
  }
  const float top = max_over_lanes<32>(fmaxf(mine[0], mine[1]));

  float sum = 0;
  for (int i = 0; i < 2; ++i) {
    const int col = first + 32 * i;
    const float weight = expf(mine[i] - shift_for(top));
    const __half stored = __float2half(weight);
    if (col < cols) weights[col] = stored;
    sum += __half2float(stored);
  }
  sum = sum_over_lanes<32>(sum);
#endif

  if (threadIdx.x == 0) {
    maxima[blockIdx.y * gridDim.x + blockIdx.x] = top;
    sums[blockIdx.y * gridDim.x + blockIdx.x] = sum;
  }
}

extern "C" void store_weights(const float* scores, __half* weights, float* maxima, float* sums,
                              int rows, int cols) {
  const dim3 grid(ceil_div(cols, TILE), rows);
  store_weights_kernel<<<grid, 32>>>(scores, weights, maxima, sums, cols);
}
