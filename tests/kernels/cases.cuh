// What tests/emulator/cases.py builds its kernels from. Each thread runs every case, on inputs of
// its own, and stores one word for it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <math_constants.h>
#include <mma.h>
#include <stdint.h>
#include <string.h>

namespace wmma = nvcuda::wmma;

constexpr int BLOCK = 128, BLOCKS = 4, THREADS = BLOCK * BLOCKS, TILE_WORDS = 2048;

template <class To, class From>
__device__ __forceinline__ To as(From value) {
  return reinterpret_cast<To&>(value);
}

// NaNs differ in their spare bits from one instruction to the next.
template <class T>
__device__ uint64_t bits(T value) {
  uint64_t word = 0;
  memcpy(&word, &value, sizeof value);
  return word;
}
__device__ uint64_t bits(float x) { return x == x ? as<uint32_t>(x) : ~0u; }
__device__ uint64_t bits(double x) { return x == x ? as<uint64_t>(x) : ~0ull; }
__device__ uint64_t bits(half x) { return __hisnan(x) ? 0xffff : as<uint16_t>(x); }
__device__ uint64_t bits(nv_bfloat16 x) { return __hisnan(x) ? 0xffff : as<uint16_t>(x); }
__device__ uint64_t bits(half2 a) { return bits(a.x) | bits(a.y) << 16; }
__device__ uint64_t bits(nv_bfloat162 a) { return bits(a.x) | bits(a.y) << 16; }
__device__ uint64_t bits(float2 a) { return bits(a.x) | bits(a.y) << 32; }

__device__ uint64_t fold(uint64_t so_far, uint64_t word) { return so_far * 0x100000001b3 + word; }

__device__ uint64_t bits(float4 a) {
  return fold(bits(make_float2(a.x, a.y)), bits(make_float2(a.z, a.w)));
}

__device__ uint32_t scramble(uint32_t x) {
  x = (x + 1) * 0x9e3779b1;
  return (x ^ x >> 15) * 0x85ebca6b >> 7;
}

// Words of the numbers -2 to 2, whose products add up exactly in every format and in any order.
__device__ float small(uint32_t seed) { return int(scramble(seed) % 5) - 2; }
__device__ uint32_t f16(uint32_t seed) {
  return bits(__floats2half2_rn(small(seed), small(~seed)));
}
__device__ uint32_t tf32(uint32_t seed) {
  return as<uint32_t>(small(seed)) | scramble(seed) % 4096;
}

__device__ uint32_t bf16(uint32_t seed) {
  return bits(__floats2bfloat162_rn(small(seed), small(~seed)));
}

__device__ float4 four(uint32_t seed) {
  return make_float4(small(seed), small(~seed), small(seed << 9), small(~seed << 9));
}

__device__ uint32_t e4m3(uint32_t seed) { return __nv_fp8x4_e4m3(four(seed)).__x; }
__device__ uint32_t e5m2(uint32_t seed) { return __nv_fp8x4_e5m2(four(seed)).__x; }
__device__ uint32_t whole(uint32_t seed) { return scramble(seed) * 129; }

// For wgmma. `swizzle` is the descriptor's own code, and the distances are in bytes.
__device__ uint64_t describe(const void* tile, uint64_t swizzle, uint64_t leading,
                             uint64_t stride) {
  const uint64_t start = __cvta_generic_to_shared(tile) % (1 << 18);
  return swizzle << 62 | stride / 16 << 32 | leading / 16 << 16 | start / 16;
}

// The first warp multiplies two matrices from `in`, and adds a third.
template <int M, int N, int K, class T, class Sum, class LayoutA, class LayoutB>
__device__ uint64_t multiply(const void* in, uint32_t* out, wmma::layout_t layout) {
  wmma::fragment<wmma::matrix_a, M, N, K, T, LayoutA> a;
  wmma::fragment<wmma::matrix_b, M, N, K, T, LayoutB> b;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> c, d;
  const auto* matrices = static_cast<const typename decltype(a)::storage_element_type*>(in);
  Sum* const sums = reinterpret_cast<Sum*>(out);
  const int stride = layout == wmma::mem_row_major ? N : M;
  for (int i = threadIdx.x; i < M * N; i += BLOCK) sums[i] = Sum(float(i % 7));
  __syncthreads();
  if (threadIdx.x < 32) {
    wmma::load_matrix_sync(a, matrices, 32);
    wmma::load_matrix_sync(b, matrices + 64, 48);
    wmma::load_matrix_sync(c, sums, stride, layout);
    wmma::mma_sync(d, a, b, c);
    __syncwarp();
    wmma::store_matrix_sync(sums, d, stride, layout);
  }
  return 0;
}

// From a pool of each type, and every pair of its first 16 values, which are the hard ones.
#define LOAD_INPUTS                                                                          \
  const int id = threadIdx.x, thread = blockIdx.x * BLOCK + id;                              \
  const int pick0 = thread < 256 ? thread % 16 : thread, pick2 = scramble(thread) % THREADS; \
  const int pick1 = thread < 256 ? thread / 16 : 16 + scramble(~thread) % (THREADS - 16);    \
  const uint64_t l0 = longs[pick0], l1 = longs[pick1], l2 = longs[pick2];                    \
  const uint32_t r0 = l0 ^ l0 >> 32 << 31, r1 = l1 ^ l1 >> 32 << 31, r2 = l2, r_id = id;     \
  const uint32_t r_count = scramble(thread) % 70, r_short = thread % 40;                     \
  const double d0 = doubles[pick0], d1 = doubles[pick1], d2 = doubles[pick2];                \
  const float f0 = d0, f1 = d1, f2 = d2;                                                     \
  const half x0 = f0, x1 = f1, x2 = f2;                                                      \
  const nv_bfloat16 y0 = f0, y1 = f1, y2 = f2;                                               \
  const half2 xx0(x0, x1), xx1(x1, x2), xx2(x2, x0);                                         \
  const nv_bfloat162 yy0(y0, y1), yy1(y1, y2), yy2(y2, y0);

// A thread's slot is four words, in shared and in global memory.
#define DECLARE_MEMORY                                                                         \
  __shared__ __align__(1024) uint32_t tiles[4][TILE_WORDS];                                    \
  __shared__ __align__(128) uint32_t shared[4 * BLOCK];                                        \
  __shared__ uint64_t barrier;                                                                 \
  uint32_t* const global = scratch + 4 * BLOCK * blockIdx.x;                                   \
  const uint32_t r_shared = __cvta_generic_to_shared(shared), r_slot = r_shared + 16 * id;     \
  const uint32_t r_row = r_shared + 16 * (id / 32 * 32 + id * 11 % 32);                        \
  const uint32_t r_barrier = __cvta_generic_to_shared(&barrier);                               \
  for (int i = id; i < TILE_WORDS; i += BLOCK) {                                               \
    tiles[0][i] = f16(i), tiles[1][i] = bf16(i), tiles[2][i] = tf32(i), tiles[3][i] = e4m3(i); \
  }

__device__ __noinline__ void fill_slots(uint32_t* shared, uint32_t* global) {
  for (int i = 4 * threadIdx.x; i < 4 * threadIdx.x + 4; ++i) {
    shared[i] = f16(i + 1000 * blockIdx.x), global[i] = bf16(i + 1000 * blockIdx.x);
  }
#if ARCH >= 90
  asm volatile("fence.proxy.async;" ::: "memory");
#endif
  __syncthreads();
}

__device__ __noinline__ uint64_t fold_slots(uint64_t word, uint32_t* shared, uint32_t* global) {
  __syncthreads();
  for (int i = 4 * threadIdx.x; i < 4 * threadIdx.x + 4; ++i) {
    word = fold(fold(word, shared[i]), global[i]);
  }
  return word;
}
