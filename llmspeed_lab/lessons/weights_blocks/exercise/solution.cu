// out = W @ x, with W in Q4_0 and x in 8-bit integers. One warp takes a row, and a lane a block.
//
// A block of W is four words of `codes` and one of `scales`. Of those 16 bytes, byte i has the code
// of weight i in its low half, and that of weight i + 16 in its high one. A weight is
// scale * (code - 8). The same 32 columns of x are eight words of `x`, times one of `steps`.
__global__ void q4_matvec_kernel(const unsigned* codes, const half* scales, const int* x,
                                 const float* steps, float* out, int blocks) {
  float sum = 0;
  for (int b = threadIdx.x; b < blocks; b += 32) {
    const int block = blockIdx.x * blocks + b;
    int products = 0;  // of (code - 8) * integer
    for (int i = 0; i < 4; ++i) {
      const unsigned word = codes[4 * block + i];
#ifdef STARTER
      // TODO: this has only the low halves, and takes each code for its weight.
      const int low = word & 0x0f0f0f0f;
      products = __dp4a(low, x[8 * b + i], products);
#else
      const int low = word & 0x0f0f0f0f, high = word >> 4 & 0x0f0f0f0f;
      const int first = x[8 * b + i], second = x[8 * b + 4 + i];
      products = __dp4a(high, second, __dp4a(low, first, products));
      products -= __dp4a(0x08080808, second, __dp4a(0x08080808, first, 0));
#endif
    }
    sum += __half2float(scales[block]) * steps[b] * products;
  }
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

extern "C" void q4_matvec(const unsigned* codes, const half* scales, const int* x,
                          const float* steps, float* out, int rows, int blocks) {
  q4_matvec_kernel<<<rows, 32>>>(codes, scales, x, steps, out, blocks);
}
