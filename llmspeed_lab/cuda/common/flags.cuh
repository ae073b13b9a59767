// A flag in global memory, by which one block tells another that its stores are done.
#pragma once
#include <stdint.h>

namespace ptx {

// Whoever acquires this value also sees what the thread wrote, or saw written, before.
__device__ __forceinline__ void store_release(int64_t& flag, int64_t value) {
  asm volatile("st.release.gpu.b64 [%0], %1;" ::"l"(&flag), "l"(value) : "memory");
}

// No later load can overtake it.
__device__ __forceinline__ int64_t load_acquire(const int64_t& flag) {
  int64_t value;
  asm volatile("ld.acquire.gpu.b64 %0, [%1];" : "=l"(value) : "l"(&flag) : "memory");
  return value;
}

}  // namespace ptx
