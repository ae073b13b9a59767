// Copies that a group makes together, and waits for together.
#pragma once
#include <cooperative_groups.h>

namespace cooperative_groups {

template <class Group, class T, class Size>
EMU_INLINE void memcpy_async(const Group& group, T* to, const T* from, Size size) {
  emu::copy_share(group.thread_rank(), group.size(), to, from, emu::bytes_to_copy(to, from, size));
  emu::cp_async_commit();
}

// In elements: as many as both sides have.
template <class Group, class T>
EMU_INLINE void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}

template <unsigned PENDING, class Group>
EMU_INLINE void wait_prior(const Group& group) {
  emu::cp_async_wait(PENDING);
  group.sync();
}

template <class Group>
EMU_INLINE void wait(const Group& group) {
  wait_prior<0>(group);
}

}  // namespace cooperative_groups
