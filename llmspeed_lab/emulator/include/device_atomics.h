// Fences, and atomic operations on global and shared memory. Each returns the value that it found.
#pragma once
#include "emulator.h"

namespace emu {

// The operand takes the address's type, whatever literal the caller wrote.
template <class T>
struct Operand {
  using Type = T;
};

// A vector is added element by element, but a pair of 16-bit values has a sum of its own.
template <class T>
EMU_INLINE T atomic_sum(T old, const T& value) {
  if constexpr (requires { old + value; }) {
    return old + value;
  } else {
    static_assert(same<decltype(old.x), float>, "atomicAdd takes float2 and float4, but no other");
    old.x += value.x, old.y += value.y;
    if constexpr (requires { old.w; }) old.z += value.z, old.w += value.w;
    return old;
  }
}

}  // namespace emu

EMU_INLINE void __threadfence_block() { emu::fence(emu::Scope::block); }
EMU_INLINE void __threadfence() { emu::fence(emu::Scope::device); }
EMU_INLINE void __threadfence_system() { emu::fence(emu::Scope::device); }
EMU_INLINE void __nanosleep(unsigned) { emu::nap(); }
EMU_INLINE long long clock64() { return emu::read_clock(); }

#define EMU_ATOMIC_IN(scope, name, counts, updated, ...)                            \
  template <class T>                                                                \
  EMU_INLINE T name(T* address, __VA_ARGS__ typename emu::Operand<T>::Type value) { \
    T old;                                                                          \
    if constexpr (!counts) emu::excuse_peek(address);                               \
    emu::atomic_read(address, &old, sizeof old, emu::Scope::scope);                 \
    const T result = updated;                                                       \
    emu::atomic_write(address, &result, sizeof result);                             \
    return old;                                                                     \
  }
#define EMU_ATOMIC(name, ...)                     \
  EMU_ATOMIC_IN(device, name, __VA_ARGS__)        \
  EMU_ATOMIC_IN(block, name##_block, __VA_ARGS__) \
  EMU_ATOMIC_IN(device, name##_system, __VA_ARGS__)

// The name, whether every update counts, and the new value.
EMU_ATOMIC(atomicAdd, true, emu::atomic_sum(old, value))
EMU_ATOMIC(atomicExch, false, value)
// As on a GPU, the rest take only integers: `| 0` compiles for no other type.
EMU_ATOMIC(atomicSub, true, (old - value) | 0)
EMU_ATOMIC(atomicInc, true, (old >= value ? 0 : old + 1) | 0)
EMU_ATOMIC(atomicDec, true, (old == 0 || old > value ? value : old - 1) | 0)
EMU_ATOMIC(atomicXor, true, (old ^ value))
EMU_ATOMIC(atomicAnd, false, (old & value))
EMU_ATOMIC(atomicOr, false, (old | value))
EMU_ATOMIC(atomicMin, false, (value < old ? value : old) | 0)
EMU_ATOMIC(atomicMax, false, (value > old ? value : old) | 0)
EMU_ATOMIC(atomicCAS, false, (old == expected ? value : old) | 0,
           typename emu::Operand<T>::Type expected, )
#undef EMU_ATOMIC
#undef EMU_ATOMIC_IN
