// Reductions over a tile or a coalesced group. Every thread gets the result.
#pragma once
#include "scan.h"

namespace cooperative_groups {

// A butterfly, as on a GPU, so that floats are added in the same order.
template <unsigned SIZE, class T, class Operator>
EMU_INLINE auto reduce(const thread_block_tile<SIZE>& tile, T own, Operator combine) {
  decltype(combine(own, own)) value = own;
  for (unsigned bit = SIZE / 2; bit > 0; bit /= 2)
    value = combine(value, tile.shfl_xor(value, bit));
  return value;
}

template <class T, class Operator>
EMU_INLINE auto reduce(const coalesced_group& group, T own, Operator combine) {
  using Result = decltype(combine(own, own));
  return group.shfl(inclusive_scan<Result>(group, own, combine), group.size() - 1);
}

}  // namespace cooperative_groups
