// The tensor cores' 8-bit instructions. Each goes twice as deep as its 16-bit relative, over the
// very same bytes: where that has one value, this has two neighbours along k.
#pragma once
#include "../hopper/wgmma_ptx.cuh"

// Laid out like Sums. INT32 holds any sum of fewer than 2^17 products of INT8 values.
struct IntSums {
  int at[4];
};

namespace ptx {

// The warp computes sums (16x8) += a (16x32) @ b (32x8). From sm_80.
__device__ __forceinline__ void mma_m16n8k32_s8(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                                uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A quarter of that, with two sums to a lane. This is the one that sm_75 has.
__device__ __forceinline__ void mma_m8n8k16_s8(int* sums, uint32_t a, uint32_t b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sums[0]), "+r"(sums[1])
               : "r"(a), "r"(b));
}

template <int BLOCKS>
__device__ __forceinline__ void pin(IntSums (&sums)[BLOCKS]) {
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) asm volatile("" : "+r"(sums[i / 4].at[i % 4])::"memory");
}

template <int BLOCKS>
__device__ __forceinline__ void wgmma_fence(IntSums (&sums)[BLOCKS]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int PENDING, int BLOCKS>
__device__ __forceinline__ void wgmma_wait(IntSums (&sums)[BLOCKS]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(sums);
}

// clang-format off
#define WGMMA_OF_BYTES(TYPES, SUM, SIGNS, N, A, B, ADD) \
  if constexpr (8 * BLOCKS == N) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k32." TYPES " {" NAMES_##N "}, %" #A \
                 ", %" #B ", %" #ADD SIGNS ";" \
                 : SUMS_##N(SUM) : "l"(a), "l"(b), "n"(int(ADDS)) : "memory");
#define WGMMA_E4M3(N, A, B, ADD, ...) WGMMA_OF_BYTES("f32.e4m3.e4m3", FLOAT_SUM, ", 1, 1", N, A, B, ADD)
#define WGMMA_S8(N, A, B, ADD, ...) WGMMA_OF_BYTES("s32.s8.s8", INT_SUM, "", N, A, B, ADD)
// clang-format on

// Starts sums (64 x N) += a (64 x 32) @ b (32 x N). It cannot transpose bytes, so the rows of both
// operands run along k. The sums sit in FP32 registers, but only 14 of their 24 bits are kept.
template <bool ADDS = true, int BLOCKS>
__device__ __forceinline__ void wgmma_e4m3(Sums (&sums)[BLOCKS], uint64_t a, uint64_t b) {
  static_assert(BLOCKS % 2 == 0 && BLOCKS <= 32, "wgmma is wrapped for multiples of 16, to 256");
  float* const d = reinterpret_cast<float*>(sums);
  FOR_EACH_WIDTH(WGMMA_E4M3)
}

// The same for INT8, and exact.
template <bool ADDS = true, int BLOCKS>
__device__ __forceinline__ void wgmma_s8(IntSums (&sums)[BLOCKS], uint64_t a, uint64_t b) {
  static_assert(BLOCKS % 2 == 0 && BLOCKS <= 32, "wgmma is wrapped for multiples of 16, to 256");
  int* const d = reinterpret_cast<int*>(sums);
  FOR_EACH_WIDTH(WGMMA_S8)
}

}  // namespace ptx
