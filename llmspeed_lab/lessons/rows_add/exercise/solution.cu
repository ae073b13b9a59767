constexpr int THREADS = 128;

// out = alpha * x + y. Each has n floats, and starts at a multiple of 16 bytes.
__global__ void axpy_kernel(float alpha, const float* x, const float* y, float* out, int n) {
#ifdef STARTER
  // TODO: find this thread's elements, and compute those that exist.
#else
  const int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (first + 4 <= n) {
    const float4 a = *(const float4*)(x + first), b = *(const float4*)(y + first);
    *(float4*)(out + first) =
        make_float4(alpha * a.x + b.x, alpha * a.y + b.y, alpha * a.z + b.z, alpha * a.w + b.w);
  } else {
    for (int i = first; i < n; ++i) out[i] = alpha * x[i] + y[i];
  }
#endif
}

extern "C" void axpy(float alpha, const float* x, const float* y, float* out, int n) {
#ifdef STARTER
  const int blocks = 1;  // TODO: enough to cover all n elements
#else
  const int blocks = (n + 4 * THREADS - 1) / (4 * THREADS);
#endif
  axpy_kernel<<<blocks, THREADS>>>(alpha, x, y, out, n);
}
