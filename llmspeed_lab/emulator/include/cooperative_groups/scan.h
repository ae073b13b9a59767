// Scans over a tile or a coalesced group, and the operators that they and reduce() take.
#pragma once
#include <cooperative_groups.h>

namespace cooperative_groups {

#define EMU_OPERATOR(name, result)                             \
  template <class T>                                           \
  struct name {                                                \
    EMU_INLINE T operator()(T a, T b) const { return result; } \
  };
EMU_OPERATOR(plus, a + b)
EMU_OPERATOR(less, b < a ? b : a)
EMU_OPERATOR(greater, a < b ? b : a)
EMU_OPERATOR(bit_and, (a & b))
EMU_OPERATOR(bit_or, a | b)
EMU_OPERATOR(bit_xor, a ^ b)
#undef EMU_OPERATOR

template <class T, class Operator = plus<T>>
EMU_INLINE T inclusive_scan(const partition& group, T value, Operator combine = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    const T before = group.shfl_up(value, delta);
    if (delta <= group.thread_rank()) value = combine(value, before);
  }
  return value;
}

template <class T, class Operator = plus<T>>
EMU_INLINE T exclusive_scan(const partition& group, T value, Operator combine = {}) {
  const T before = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? before : T{};
}

}  // namespace cooperative_groups
