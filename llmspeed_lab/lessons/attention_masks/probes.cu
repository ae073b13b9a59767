// Runs the kernels' tanh for a picture of lesson 26.
#include "attention/scores.cuh"

__global__ void tanh_kernel(const float* x, float* out) {
  out[threadIdx.x] = tanh_anywhere(x[threadIdx.x]);
}

extern "C" void our_tanh(const float* x, float* out, int count) {
  tanh_kernel<<<1, count>>>(x, out);
}
