// What the C++ that emulator/ptx/ makes of an asm statement calls, besides CUDA's intrinsics.
#pragma once
#include "device_addresses.h"
#include "device_integers.h"
#include "device_warps.h"
#include "hopper.h"
#include "number_formats.h"
#include "tensor_cores.h"

namespace emu {

// nvcc converts no operand: its type has to be that of the constraint's register.
template <char CONSTRAINT, class T>
constexpr bool fits_constraint = [] {
  const bool is_float = same<const volatile T, const volatile float>;
  const bool is_double = same<const volatile T, const volatile double>;
  if (CONSTRAINT == 'f' || is_float) return CONSTRAINT == 'f' && is_float;
  if (CONSTRAINT == 'd' || is_double) return CONSTRAINT == 'd' && is_double;
  if (__is_class(T) || __is_union(T)) return false;
  return CONSTRAINT == 'n' || sizeof(T) == (CONSTRAINT == 'h' ? 2 : CONSTRAINT == 'r' ? 4 : 8);
}();

// Operands such as a[0] to a[3], which an instruction can take where they lie.
template <char CONSTRAINT, class T>
EMU_INLINE uint32_t* neighbours(const T& first, const T& last, int count) {
  static_assert(fits_constraint<CONSTRAINT, T>,
                "an asm operand's type does not fit its constraint");
  if (&first + count - 1 != &last) {
    reject("the emulator lacks a matrix's operands whose [] skips through memory, as");
  }
  return (uint32_t*)&first;
}

EMU_INLINE unsigned volume_of(dim3 size) { return size.x * size.y * size.z; }

EMU_INLINE unsigned rank_of(dim3 index, dim3 size) {
  return index.x + size.x * (index.y + size.y * index.z);
}

EMU_INLINE int block_size() { return volume_of(builtins.block_dim); }
EMU_INLINE unsigned thread_rank() { return rank_of(builtins.thread_idx, builtins.block_dim); }
EMU_INLINE unsigned block_rank() { return rank_of(builtins.block_idx, builtins.grid_dim); }
EMU_INLINE unsigned cluster_blocks() { return volume_of(cluster_size()); }

EMU_INLINE dim3 in_clusters(dim3 blocks) {
  const dim3 size = cluster_size();
  return {blocks.x / size.x, blocks.y / size.y, blocks.z / size.z};
}

EMU_INLINE dim3 place_in_cluster() {
  const dim3 block = builtins.block_idx, size = cluster_size();
  return {block.x % size.x, block.y % size.y, block.z % size.z};
}

EMU_INLINE void block_barrier(int number, int threads, bool waits) {
  if (number == 0 && waits && threads == block_size()) {
    sync_block(false);
  } else {
    named_barrier(number, threads, waits);
  }
}

}  // namespace emu
