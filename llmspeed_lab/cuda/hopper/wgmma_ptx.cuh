// Hopper's matrix instruction, which four warps issue together and which runs in the background.
#pragma once
#include "../common/fragment.cuh"
#include "wgmma_widths.cuh"

constexpr int WARPGROUP_SIZE = 4 * WARP_SIZE;
constexpr int WARPGROUP_M = 64;  // the rows of one wgmma

// A value taken from one lane, so that the compiler knows it to be the same in all. It can then
// keep it, and what follows from it, once per warp, which is where wgmma wants its descriptors.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }
__device__ __forceinline__ int warp_index() { return uniform(threadIdx.x / WARP_SIZE); }

// A descriptor, moved by a tile's distance_to(). Only its lower half changes.
__device__ __forceinline__ uint64_t moved_by(uint64_t descriptor, uint32_t distance) {
  return descriptor >> 32 << 32 | (uint32_t(descriptor) + distance);
}

namespace ptx {

// No instruction: it only keeps the compiler from moving a use of the sums across this point.
template <int BLOCKS>
__device__ __forceinline__ void pin(Sums (&sums)[BLOCKS]) {
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) asm volatile("" : "+f"(sums[i / 4].at[i % 4])::"memory");
}

// Comes before a run of wgmmas: it hands the sums' registers over to the tensor cores.
template <int BLOCKS>
__device__ __forceinline__ void wgmma_fence(Sums (&sums)[BLOCKS]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// wgmmas are awaited in groups, like cp.async.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the newest PENDING groups are done. Until its group is, a wgmma is still
// reading its operands, and its sums may not be touched.
template <int PENDING, int BLOCKS>
__device__ __forceinline__ void wgmma_wait(Sums (&sums)[BLOCKS]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(sums);
}

// Starts sums (64 x N, FP32) += a (64 x 16) @ b (16 x N), with N = 8 * BLOCKS. Warp w of the
// warpgroup holds rows 16 w to 16 w + 15, as mma.sync would. The operands stay in shared memory:
// a and b are their descriptors (tma_tile.cuh), and ALONG_K says that their rows run along k.
// Unless it ADDS, it overwrites the sums.
template <bool A_ALONG_K, bool B_ALONG_K, bool ADDS = true, int BLOCKS>
__device__ __forceinline__ void wgmma(Sums (&sums)[BLOCKS], uint64_t a, uint64_t b) {
  static_assert(BLOCKS % 2 == 0 && BLOCKS <= 32, "wgmma is wrapped for multiples of 16, to 256");
  float* const d = reinterpret_cast<float*>(sums);
  FOR_EACH_WIDTH(WGMMA_FROM_SHARED)
}

// The same, with each warp's 16 rows of a in its registers, which have to stay as they are too.
template <bool B_ALONG_K, bool ADDS = true, int BLOCKS>
__device__ __forceinline__ void wgmma(Sums (&sums)[BLOCKS], const FragmentA& a, uint64_t b) {
  static_assert(BLOCKS % 2 == 0 && BLOCKS <= 32, "wgmma is wrapped for multiples of 16, to 256");
  float* const d = reinterpret_cast<float*>(sums);
  FOR_EACH_WIDTH(WGMMA_FROM_REGISTERS)
}

// A block's warpgroups start with equal shares of its registers. One can give some up, so that
// another can claim them. REGISTERS is each thread's new total.
template <int REGISTERS>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

}  // namespace ptx
