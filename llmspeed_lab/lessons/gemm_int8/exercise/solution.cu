#include "eight_bit/byte_ptx.cuh"  // ptx::mma_m8n8k16_s8, Vector, vector_at

constexpr int SIDE = 8;

// WORDS words of four values each, from (row, col) on. Below the matrix, they are zeros.
template <int WORDS>
__device__ Vector<uint32_t, WORDS> load_words(const int8_t* matrix, int rows, int k, int row,
                                              int col) {
  if (row >= rows) return {};
  return vector_at<WORDS>(reinterpret_cast<const uint32_t*>(matrix + row * k + col));
}

// out (m x n) = x (m x k) @ w.t(), where each row of x and of w has a scale, and k is a multiple
// of 64. A block is one warp, and does 8x8.
__global__ void linear_kernel(const int8_t* x, const float* x_scales, const int8_t* w,
                              const float* w_scales, float* out, int m, int n, int k) {
  const int lane = threadIdx.x, top = blockIdx.y * SIDE, left = blockIdx.x * SIDE;
  int sums[2] = {};
#ifdef STARTER
  for (int start = 0; start < k; start += 16) {  // TODO, second: 16 bytes per lane
    const auto of_x = load_words<1>(x, m, k, top + lane / 4, start + lane % 4 * 4);
    const auto of_w = load_words<1>(w, n, k, left + lane / 4, start + lane % 4 * 4);
    ptx::mma_m8n8k16_s8(sums, of_x.at[0], of_w.at[0]);
#else
  for (int start = 0; start < k; start += 64) {
    const auto of_x = load_words<4>(x, m, k, top + lane / 4, start + lane % 4 * 16);
    const auto of_w = load_words<4>(w, n, k, left + lane / 4, start + lane % 4 * 16);
    // Each product takes a scattered 16 of the 64 values of k, but the same 16 from both.
    for (int word = 0; word < 4; ++word) ptx::mma_m8n8k16_s8(sums, of_x.at[word], of_w.at[word]);
#endif
  }

  for (int i = 0; i < 2; ++i) {
    const int row = top + lane / 4, col = left + lane % 4 * 2 + i;
#ifdef STARTER
    if (row < m && col < n) out[row * n + col] = sums[i];  // TODO, first: the scales
#else
    if (row < m && col < n) out[row * n + col] = sums[i] * x_scales[row] * w_scales[col];
#endif
  }
}

extern "C" void linear(const int8_t* x, const float* x_scales, const int8_t* w,
                       const float* w_scales, float* out, int m, int n, int k) {
  const dim3 grid(ceil_div(n, SIDE), ceil_div(m, SIDE));
  linear_kernel<<<grid, WARP_SIZE>>>(x, x_scales, w, w_scales, out, m, n, k);
}
