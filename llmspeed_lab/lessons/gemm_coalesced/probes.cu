// One warp's strided load from global memory, for the picture of sectors.

__global__ void strided_global(const float* x, float* out, int stride, int offset) {
  out[threadIdx.x] = x[offset + stride * threadIdx.x];
}

extern "C" void read_global(const float* x, float* out, int stride, int offset) {
  strided_global<<<1, 32>>>(x, out, stride, offset);
}
