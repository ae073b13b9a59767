// Addresses within one kind of memory, as PTX takes them, and accesses with hints for the caches.
#pragma once
#include "device_atomics.h"
#include "hopper.h"

namespace emu {

// Each ends the call if the address is not in that memory.
EMU_API void* global_pointer(uint64_t address);
EMU_API void* shared_pointer(uint64_t offset);

// The bits above an offset in shared memory are zero for a block's own, or else a rank plus one.
constexpr uint32_t SHARED_WINDOW = 1 << 24;

EMU_INLINE uint32_t cluster_address(uint64_t address, uint32_t rank) {
  return (rank + 1) * SHARED_WINDOW + address % SHARED_WINDOW;
}

EMU_INLINE void* cluster_pointer(uint64_t address) {
  if (address < SHARED_WINDOW) return shared_pointer(address);
  return in_block(address / SHARED_WINDOW - 1, shared_pointer(address % SHARED_WINDOW));
}

// The same for ordinary loads and stores.
EMU_INLINE void* reach_to(uint64_t address) {
  if (address < SHARED_WINDOW) return shared_pointer(address);
  return reach_into_block(address / SHARED_WINDOW - 1, shared_pointer(address % SHARED_WINDOW));
}

EMU_API bool is_local(const void* address);

template <class T>
EMU_INLINE T* in_global(T* address) {
  return static_cast<T*>(global_pointer(reinterpret_cast<uintptr_t>(address)));
}

}  // namespace emu

EMU_INLINE size_t __cvta_generic_to_shared(const void* at) { return emu::shared_offset(at); }
EMU_INLINE size_t __cvta_generic_to_global(const void* at) { return size_t(at); }
EMU_INLINE void* __cvta_shared_to_generic(size_t offset) { return emu::shared_pointer(offset); }
EMU_INLINE void* __cvta_global_to_generic(size_t address) { return emu::global_pointer(address); }

EMU_INLINE unsigned __isShared(const void* at) { return emu::is_shared(at); }
EMU_INLINE unsigned __isLocal(const void* at) { return emu::is_local(at); }
EMU_INLINE unsigned __isGlobal(const void* at) { return !__isShared(at) && !__isLocal(at); }

EMU_INLINE void* __cluster_map_shared_rank(const void* own, unsigned rank) {
  return emu::reach_into_block(rank, own);
}

// There are no caches here, but these reach only global memory.
#define EMU_LOAD(name)                  \
  template <class T>                    \
  EMU_INLINE T name(const T* address) { \
    return *emu::in_global(address);    \
  }
EMU_LOAD(__ldg)
EMU_LOAD(__ldca)
EMU_LOAD(__ldcg)
EMU_LOAD(__ldcs)
EMU_LOAD(__ldlu)
EMU_LOAD(__ldcv)
#undef EMU_LOAD

#define EMU_STORE(name)                                                    \
  template <class T>                                                       \
  EMU_INLINE void name(T* address, typename emu::Operand<T>::Type value) { \
    *emu::in_global(address) = value;                                      \
  }
EMU_STORE(__stwb)
EMU_STORE(__stcg)
EMU_STORE(__stcs)
EMU_STORE(__stwt)
#undef EMU_STORE
