constexpr int THREADS = 128, PER_THREAD = 8;

// out = gate * up, element by element. A block does THREADS * PER_THREAD of the n elements.
__global__ void gated_kernel(const float* gate, const float* up, float* out, int n) {
  const int first = blockIdx.x * THREADS * PER_THREAD;
  for (int step = 0; step < PER_THREAD; ++step) {
#ifdef STARTER
    // TODO: share out the block's elements so that a warp wastes no part of a sector.
    const int i = first + threadIdx.x * PER_THREAD + step;
#else
    const int i = first + step * THREADS + threadIdx.x;
#endif
    if (i < n) out[i] = gate[i] * up[i];
  }
}

extern "C" void gated(const float* gate, const float* up, float* out, int n) {
  constexpr int PER_BLOCK = THREADS * PER_THREAD;
  gated_kernel<<<(n + PER_BLOCK - 1) / PER_BLOCK, THREADS>>>(gate, up, out, n);
}
