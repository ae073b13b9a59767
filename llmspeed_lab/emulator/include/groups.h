// What cooperative groups and libcu++ can ask of the runtime, and the copy that they share.
#pragma once
#include <string.h>

#include "hopper.h"

namespace emu {

// The lane of the set bit that has `rank` others below it.
EMU_API int nth_lane(unsigned lanes, int rank);
EMU_API int rank_of_owner(const void* shared);  // in the cluster

// For a tile of several warps: `threads` of the block, from a multiple of that many.
EMU_API void sync_tile(int threads);
EMU_API void shuffle_in_tile(int threads, void* value, size_t bytes, int source_rank);

// A cp.async that lands with the mbarrier's present phase.
EMU_API void cp_async_for_mbarrier(void* shared, const void* global, int bytes, void* barrier);

// The part of memcpy_async that falls to one of `threads`. Without `barrier` it joins the thread's
// next group of cp.async. As on a GPU, what cp.async cannot do is copied at once.
EMU_INLINE void copy_share(size_t rank, size_t threads, void* to, const void* from, size_t bytes,
                           void* barrier = nullptr) {
  const size_t bits = uintptr_t(to) | uintptr_t(from) | bytes | 16, width = bits & -bits;
  const bool is_async = width >= 4 && is_shared(to) && !is_shared(from);
  for (size_t done = rank * width; done < bytes; done += threads * width) {
    char* const destination = static_cast<char*>(to) + done;
    const char* const source = static_cast<const char*>(from) + done;
    if (!is_async) {
      memmove(destination, source, width);
    } else if (barrier) {
      cp_async_for_mbarrier(destination, source, width, barrier);
    } else {
      cp_async(destination, source, width, width);
    }
  }
}

// A size in bytes, with the promise that it and both addresses are multiples of ALIGNMENT.
template <size_t ALIGNMENT>
struct AlignedSize {
  static constexpr size_t align = ALIGNMENT;
  size_t value;

  constexpr explicit AlignedSize(size_t bytes) : value(bytes) {}
  constexpr operator size_t() const { return value; }
};

template <class Size>
EMU_INLINE size_t bytes_to_copy(const void* to, const void* from, Size size) {
  if constexpr (requires { Size::align; }) {
    if ((uintptr_t(to) | uintptr_t(from) | size) % Size::align) {
      reject("misaligned memcpy_async: its addresses and size break aligned_size_t's promise");
    }
  }
  return size;
}

}  // namespace emu
