#include "attention/softmax.cuh"  // max_over_lanes<32>, sum_over_lanes<32> and shift_for

// out[row] = log(sum of exp(x)) over that row of x, which is rows x cols. One warp takes one row.
__global__ void log_sum_exp_kernel(const float* x, float* out, int cols) {
  x += blockIdx.x * cols;
  const int lane = threadIdx.x;

#ifdef STARTER
  // TODO: one loop, which reads each value once.
  float top = -INFINITY, sum = 0;
  for (int col = lane; col < cols; col += 32) top = fmaxf(top, x[col]);
  const float row_top = max_over_lanes<32>(top);
  for (int col = lane; col < cols; col += 32) sum += expf(x[col] - row_top);
  const float row_sum = sum_over_lanes<32>(sum);
#else
  float top = -INFINITY, sum = 0;
  for (int col = lane; col < cols; col += 32) {
    const float value = x[col], new_top = fmaxf(top, value), shift = shift_for(new_top);
    sum = sum * expf(top - shift) + expf(value - shift);
    top = new_top;
  }
  const float row_top = max_over_lanes<32>(top);
  const float row_sum = sum_over_lanes<32>(sum * expf(top - row_top));
#endif

  if (lane == 0) out[blockIdx.x] = row_top + logf(row_sum);
}

extern "C" void log_sum_exp(const float* x, float* out, int rows, int cols) {
  log_sum_exp_kernel<<<rows, 32>>>(x, out, cols);
}
