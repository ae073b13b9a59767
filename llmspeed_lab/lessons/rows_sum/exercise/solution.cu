#include "common/launch.cuh"  // WARP_SIZE and ALL_LANES

constexpr int THREADS = 256, WARPS = THREADS / WARP_SIZE;

#ifndef STARTER
__device__ float warp_max(float top) {
  for (int half = 16; half > 0; half /= 2) top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, half));
  return top;
}

#endif
// out[row] = the largest value in that row of x, which is rows x cols. One block takes one row.
__global__ void row_max_kernel(const float* x, float* out, int cols) {
  x += blockIdx.x * cols;
#ifdef STARTER
  // TODO: 255 threads go home, and one does all the work.
  if (threadIdx.x > 0) return;
  float top = x[0];
  for (int col = 1; col < cols; ++col) top = fmaxf(top, x[col]);
  out[blockIdx.x] = top;
#else
  float top = -INFINITY;
  for (int col = threadIdx.x; col < cols; col += THREADS) top = fmaxf(top, x[col]);
  top = warp_max(top);

  __shared__ float of_warps[WARPS];
  if (threadIdx.x % WARP_SIZE == 0) of_warps[threadIdx.x / WARP_SIZE] = top;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < WARPS; ++warp) top = fmaxf(top, of_warps[warp]);
  out[blockIdx.x] = top;
#endif
}

extern "C" void row_max(const float* x, float* out, int rows, int cols) {
  row_max_kernel<<<rows, THREADS>>>(x, out, cols);
}
