constexpr int THREADS = 128, WINDOW = 16;

// out[i] = x[i] + ... + x[i + WINDOW - 1]. Both have n elements, and past its end x counts as 0.
__global__ void window_sums_kernel(const float* x, float* out, int n) {
  // TODO: let the block fetch what it needs into shared memory, once, and add it up from there.
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;

  float sum = 0;
  for (int j = 0; j < WINDOW; ++j) sum += i + j < n ? x[i + j] : 0;
  out[i] = sum;
}

extern "C" void window_sums(const float* x, float* out, int n) {
  window_sums_kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, out, n);
}
