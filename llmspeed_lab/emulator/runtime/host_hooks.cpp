// The sanitizer's hooks that only host code needs: for virtual functions, and for the atomics in
// std::shared_ptr and its like. Each does just what the code would have done without it.
#include "machine.h"

#define UPDATE_HOOK(bits, name, builtin)                                                         \
  EMU_API uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* p, uint##bits##_t value) { \
    return builtin(p, value, __ATOMIC_SEQ_CST);                                                  \
  }
#define ATOMIC_HOOKS(bits, T)                                                                 \
  UPDATE_HOOK(bits, exchange, __atomic_exchange_n)                                            \
  UPDATE_HOOK(bits, fetch_add, __atomic_fetch_add)                                            \
  UPDATE_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                            \
  UPDATE_HOOK(bits, fetch_and, __atomic_fetch_and)                                            \
  UPDATE_HOOK(bits, fetch_or, __atomic_fetch_or)                                              \
  EMU_API T __tsan_atomic##bits##_load(T* p) { return __atomic_load_n(p, __ATOMIC_SEQ_CST); } \
  EMU_API void __tsan_atomic##bits##_store(T* p, T v) {                                       \
    __atomic_store_n(p, v, __ATOMIC_SEQ_CST);                                                 \
  }                                                                                           \
  EMU_API T __tsan_atomic##bits##_compare_exchange_val(T* p, T expected, T value) {           \
    return __sync_val_compare_and_swap(p, expected, value);                                   \
  }                                                                                           \
  EMU_API bool __tsan_atomic##bits##_compare_exchange_strong(T* p, T* expected, T value) {    \
    return __atomic_compare_exchange_n(p, expected, value, false, __ATOMIC_SEQ_CST,           \
                                       __ATOMIC_SEQ_CST);                                     \
  }                                                                                           \
  EMU_API bool __tsan_atomic##bits##_compare_exchange_weak(T* p, T* expected, T value) {      \
    return __tsan_atomic##bits##_compare_exchange_strong(p, expected, value);                 \
  }

extern "C" {

ATOMIC_HOOKS(8, uint8_t)
ATOMIC_HOOKS(16, uint16_t)
ATOMIC_HOOKS(32, uint32_t)
ATOMIC_HOOKS(64, uint64_t)

EMU_API void __tsan_atomic_thread_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
EMU_API void __tsan_atomic_signal_fence() {}
EMU_API void __tsan_vptr_update() {}
EMU_API void __tsan_vptr_read() {}

}  // extern "C"

#undef UPDATE_HOOK
#undef ATOMIC_HOOKS
