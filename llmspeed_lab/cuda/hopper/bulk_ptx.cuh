// TMA on runs of bytes, which need no tensor map: storing them, and adding them to what is there.
#pragma once
#include "async_ptx.cuh"

namespace ptx {

// Both join the groups of tma_store(). Addresses and lengths are multiples of 16 bytes.
__device__ __forceinline__ void bulk_store(void* global, const void* shared, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(global), "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

// L2 does the additions, in FP32, so the old values never travel to the multiprocessor.
__device__ __forceinline__ void bulk_add(void* global, const void* shared, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               :
               : "l"(global), "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

// Waits until this thread's groups have not only read shared memory, but written global memory.
__device__ __forceinline__ void tma_store_finish() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Orders TMA's accesses to global memory with this thread's own, such as those to a flag.
__device__ __forceinline__ void fence_for_async_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace ptx
