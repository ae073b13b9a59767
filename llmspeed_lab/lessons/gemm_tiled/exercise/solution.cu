constexpr int THREADS = 128, WINDOW = 16;

// out[i] = x[i] + ... + x[i + WINDOW - 1]. Both have n elements, and past its end x counts as 0.
__global__ void window_sums_kernel(const float* x, float* out, int n) {
#ifdef STARTER
  // TODO: let the block fetch what it needs into shared memory, once, and add it up from there.
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
#else
  constexpr int NEEDED = THREADS + WINDOW - 1;  // the last thread's window reaches past the block
  __shared__ float tile[NEEDED];

  const int first = blockIdx.x * THREADS, i = first + threadIdx.x;
  for (int j = threadIdx.x; j < NEEDED; j += THREADS) tile[j] = first + j < n ? x[first + j] : 0;
  __syncthreads();
#endif

  float sum = 0;
#ifdef STARTER
  for (int j = 0; j < WINDOW; ++j) sum += i + j < n ? x[i + j] : 0;
  out[i] = sum;
#else
  for (int j = 0; j < WINDOW; ++j) sum += tile[threadIdx.x + j];
  if (i < n) out[i] = sum;
#endif
}

extern "C" void window_sums(const float* x, float* out, int n) {
  window_sums_kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, out, n);
}
