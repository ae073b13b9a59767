// Shuffles, votes and reductions. `width` cuts the warp into segments that each act like a small
// warp.
#pragma once
#include "emulator.h"

constexpr int warpSize = 32;

namespace emu {

template <class T>
EMU_INLINE T read_lane(unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  shuffle(mask, &value, sizeof value, source_lane);
  return value;
}

// The lanes in `mask` that bring the same bits as this one.
EMU_API unsigned match(unsigned mask, const void* value, size_t bytes);

enum class Reduction { add, min, max, bit_and, bit_or, bit_xor };
EMU_API int64_t reduce(unsigned mask, int64_t value, Reduction reduction);

}  // namespace emu

EMU_INLINE void __syncwarp(unsigned mask = 0xffffffff) { emu::sync_warp(mask); }

template <class T>
EMU_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emu::read_lane(mask, value, (emu::lane_id() & -width) + (source & (width - 1)));
}

// In these three, a lane whose source would lie past the edge keeps its own value.
template <class T>
EMU_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const unsigned lane = emu::lane_id(), step = delta % warpSize;
  return emu::read_lane(mask, value, lane % width >= step ? lane - step : lane);
}

template <class T>
EMU_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const unsigned lane = emu::lane_id(), step = delta % warpSize;
  return emu::read_lane(mask, value, lane % width + step < unsigned(width) ? lane + step : lane);
}

template <class T>
EMU_INLINE T __shfl_xor_sync(unsigned mask, T value, int lane_bits, int width = warpSize) {
  const int lane = emu::lane_id(), source = lane ^ (lane_bits & (warpSize - 1));
  return emu::read_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

EMU_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return emu::ballot(mask, vote); }
EMU_INLINE int __any_sync(unsigned mask, int vote) { return emu::ballot(mask, vote) != 0; }
EMU_INLINE int __all_sync(unsigned mask, int vote) { return emu::ballot(mask, !vote) == 0; }
EMU_INLINE unsigned __activemask() { return emu::active_mask(); }

EMU_INLINE int __uni_sync(unsigned mask, int vote) {
  const unsigned for_it = emu::ballot(mask, vote), against = emu::ballot(mask, !vote);
  return !for_it || !against;
}

template <class T>
EMU_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  static_assert(sizeof(T) <= 8, "a match compares at most 8 bytes");
  return emu::match(mask, &value, sizeof value);
}

template <class T>
EMU_INLINE unsigned __match_all_sync(unsigned mask, T value, int* alike) {
  const unsigned present = emu::ballot(mask, true);
  const unsigned matching = __match_any_sync(mask, value) == present ? present : 0;
  *alike = matching != 0;
  return matching;
}

#if !defined(ARCH) || ARCH >= 80
#define EMU_REDUCE(T, name, reduction)                          \
  EMU_INLINE T __reduce_##name##_sync(unsigned mask, T value) { \
    return emu::reduce(mask, value, emu::Reduction::reduction); \
  }
EMU_REDUCE(int, add, add)
EMU_REDUCE(int, min, min)
EMU_REDUCE(int, max, max)
EMU_REDUCE(unsigned, add, add)
EMU_REDUCE(unsigned, min, min)
EMU_REDUCE(unsigned, max, max)
EMU_REDUCE(unsigned, and, bit_and)
EMU_REDUCE(unsigned, or, bit_or)
EMU_REDUCE(unsigned, xor, bit_xor)
#undef EMU_REDUCE
#endif
