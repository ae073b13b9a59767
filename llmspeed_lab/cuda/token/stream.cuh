// Loads of data that is read once.
#pragma once
#include "../common/packed.cuh"

// Leaves L1 to what is read again. Unlike a load through `const __restrict__`, ptxas does not move
// it below a wait for the previous kernel.
template <class T>
__device__ __forceinline__ Packed<T, 8> load_once(const T* first) {
  static_assert(sizeof(T) == 2);
  Packed<T, 8> loaded;
  uint32_t (&words)[4] = loaded.words;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(first)
               : "memory");
  return loaded;
}

// Brings the line of 128 bytes as far as L2, which takes no register.
__device__ __forceinline__ void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}
