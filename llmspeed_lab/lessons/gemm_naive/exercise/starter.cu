// out (m x n) = x (m x k) @ w.t() + bias, where w is n x k. All are row-major.
__global__ void linear_kernel(const float* x, const float* w, const float* bias, float* out, int m,
                              int n, int k) {
  // TODO: find this thread's row and column, and compute that one output.
}

extern "C" void linear(const float* x, const float* w, const float* bias, float* out, int m, int n,
                       int k) {
  const dim3 block(16, 16);
  const dim3 grid(1, 1);  // TODO: enough blocks to cover the output
  linear_kernel<<<grid, block>>>(x, w, bias, out, m, n, k);
}
