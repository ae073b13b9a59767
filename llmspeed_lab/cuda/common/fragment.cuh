// Fragments: small matrices spread over the registers of a warp, as tensor cores want them.
//
// Everything is built from 8x8 blocks, in which lane l holds row l / 4, columns 2 (l % 4) and
// 2 (l % 4) + 1. Two 16-bit values share one register.
#pragma once
#include "launch.cuh"
#include "ptx.cuh"

// 16 (m) x 16 (k) of the left operand. Blocks: (m 0, k 0), (m 8, k 0), (m 0, k 8), (m 8, k 8).
struct FragmentA {
  uint32_t regs[4];
};

// 16 (n) x 16 (k) of the right operand. Blocks: (n 0, k 0), (n 0, k 8), (n 8, k 0), (n 8, k 8).
struct FragmentB {
  uint32_t regs[4];
};

// 16 (m) x 8 (n) FP32 sums: at[0] and at[1] in row l / 4, at[2] and at[3] eight rows below.
struct Sums {
  float at[4];
};

// An operand is K-major when its tile is stored [m][k] or [n][k], so that k runs along a row.
// Otherwise it is stored [k][m] or [k][n], and ldmatrix transposes each block as it loads it.
template <bool K_MAJOR, class Tile>
__device__ __forceinline__ void load_blocks(uint32_t (&regs)[4], Tile& tile, int lane_outer,
                                            int lane_k, int outer, int k) {
  const int row_in_block = threadIdx.x % 8;
  if constexpr (K_MAJOR) {
    ptx::ldmatrix(regs, tile.chunk(lane_outer + row_in_block, lane_k, outer, k));
  } else {
    ptx::ldmatrix_transposed(regs, tile.chunk(lane_k + row_in_block, lane_outer, k, outer));
  }
}

// The fragment at (warp_m + m, k), where m and k are known at compile time.
template <bool K_MAJOR, class Tile>
__device__ __forceinline__ FragmentA load_fragment_a(Tile& tile, int warp_m, int m, int k) {
  const int block = threadIdx.x % WARP_SIZE / 8;  // the block that this lane points into
  FragmentA a;
  load_blocks<K_MAJOR>(a.regs, tile, warp_m + block % 2 * 8, block / 2 * 8, m, k);
  return a;
}

template <bool K_MAJOR, class Tile>
__device__ __forceinline__ FragmentB load_fragment_b(Tile& tile, int warp_n, int n, int k) {
  const int block = threadIdx.x % WARP_SIZE / 8;
  FragmentB b;
  load_blocks<K_MAJOR>(b.regs, tile, warp_n + block / 2 * 8, block % 2 * 8, n, k);
  return b;
}

// left and right are the two 16x8 halves of a 16x16 result: [left | right] += a @ b.
__device__ __forceinline__ void multiply_add(Sums& left, Sums& right, const FragmentA& a,
                                             const FragmentB& b) {
#if ARCH >= 80
  ptx::mma_m16n8k16<Element>(left.at, a.regs, b.regs[0], b.regs[1]);
  ptx::mma_m16n8k16<Element>(right.at, a.regs, b.regs[2], b.regs[3]);
#else
  static_assert(!is_bf16<Element>, "tensor cores take BF16 from sm_80 on");
  ptx::mma_m16n8k8(left.at, a.regs[0], a.regs[1], b.regs[0]);
  ptx::mma_m16n8k8(right.at, a.regs[0], a.regs[1], b.regs[2]);
  ptx::mma_m16n8k8(left.at, a.regs[2], a.regs[3], b.regs[1]);
  ptx::mma_m16n8k8(right.at, a.regs[2], a.regs[3], b.regs[3]);
#endif
}

// Rounds two sums to 16 bits each, in one register.
template <class T = Element>
__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  if constexpr (is_bf16<T>) {
    return same_bits_as<uint32_t>(__floats2bfloat162_rn(low, high));
  } else {
    return same_bits_as<uint32_t>(__floats2half2_rn(low, high));
  }
}

// Sums and FragmentA place their blocks alike, so one product's result becomes the next one's
// left operand without leaving its lane.
__device__ __forceinline__ FragmentA as_fragment_a(const Sums& left, const Sums& right) {
  return {{pack_pair(left.at[0], left.at[1]), pack_pair(left.at[2], left.at[3]),
           pack_pair(right.at[0], right.at[1]), pack_pair(right.at[2], right.at[3])}};
}
