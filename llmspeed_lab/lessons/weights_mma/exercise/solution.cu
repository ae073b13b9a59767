#include "attention/cache_reader.cuh"  // FragmentA, Sums and multiply_add

// Weights 2 n and 2 n + 1 of a word's eight, as two FP16 numbers. The first one's code is in bits
// 4 n to 4 n + 3, and the second's 16 bits higher. A weight is scale * (code - 8).
__device__ uint32_t unpack_pair(uint32_t word, int n, half2 scale) {
#ifdef STARTER
  return 0;  // TODO, first. same_bits_as<half2>(bits) and same_bits_as<uint32_t>(pair) are free.
#else
  const half2 raised = same_bits_as<half2>((word >> 4 * n & 0x000f000f) | 0x64006400);
  return same_bits_as<uint32_t>(__hmul2(__hsub2(raised, __float2half2_rn(1032)), scale));
#endif
}

// out (rows x 8) = W (rows x k) @ x.t(), for 8 tokens. A warp takes 16 rows. In each step of 128
// columns, lane l has group l % 4 of rows l / 4 and l / 4 + 8, and the same columns of token l / 4.
__global__ void q4_mma_kernel(const uint32_t* codes, const half* scales, const half2* x, float* out,
                              int k) {
  const int lane = threadIdx.x, row = 16 * blockIdx.x + lane / 4, token = lane / 4;
  Sums sums = {};
  for (int group = lane % 4; group < k / 32; group += 4) {
    const int upper = row * (k / 32) + group, lower = upper + 8 * (k / 32);
    const half2 scale[2] = {__half2half2(scales[upper]), __half2half2(scales[lower])};
    for (int w = 0; w < 4; ++w) {
      const uint32_t word[2] = {codes[4 * upper + w], codes[4 * lower + w]};
      for (int n = 0; n < 4; n += 2) {  // this mma gets pairs n and n + 1 of word w
        FragmentA a;
        for (int i = 0; i < 4; ++i) a.regs[i] = unpack_pair(word[i % 2], n + i / 2, scale[i % 2]);
#ifdef STARTER
        const int column = 0;  // TODO, second: the column of W to which pair n belongs
#else
        const int column = 32 * group + 8 * w + 2 * n;
#endif
        const half2* own = x + (token * k + column) / 2;
        multiply_add<half>(sums, a, same_bits_as<uint32_t>(own[0]), same_bits_as<uint32_t>(own[1]));
      }
    }
  }
  for (int i = 0; i < 4; ++i) out[(row + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums.at[i];
}

extern "C" void q4_mma(const uint32_t* codes, const half* scales, const half2* x, float* out,
                       int rows, int k) {
  q4_mma_kernel<<<rows / 16, 32>>>(codes, scales, x, out, k);
}
