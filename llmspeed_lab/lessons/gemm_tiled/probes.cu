// One warp's strided read of shared memory, for the picture of banks.

constexpr int WARP_SIZE = 32, MOST_WORDS = 2048;

__global__ void strided_shared(float* out, int stride) {
  __shared__ float words[MOST_WORDS];
  for (int i = threadIdx.x; i < MOST_WORDS; i += WARP_SIZE) words[i] = i;
  __syncthreads();
  out[threadIdx.x] = words[stride * threadIdx.x];
}

extern "C" void read_shared(float* out, int stride) {
  strided_shared<<<1, WARP_SIZE>>>(out, stride);
}
