// out (m x n) = x (m x k) @ w.t() + bias, where w is n x k. All are row-major.
__global__ void linear_kernel(const float* x, const float* w, const float* bias, float* out, int m,
                              int n, int k) {
#ifdef STARTER
  // TODO: find this thread's row and column, and compute that one output.
#else
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m || col >= n) return;

  float sum = bias[col];
  for (int i = 0; i < k; ++i) sum += x[row * k + i] * w[col * k + i];
  out[row * n + col] = sum;
#endif
}

extern "C" void linear(const float* x, const float* w, const float* bias, float* out, int m, int n,
                       int k) {
  const dim3 block(16, 16);
#ifdef STARTER
  const dim3 grid(1, 1);  // TODO: enough blocks to cover the output
#else
  const dim3 grid((n + 15) / 16, (m + 15) / 16);
#endif
  linear_kernel<<<grid, block>>>(x, w, bias, out, m, n, k);
}
