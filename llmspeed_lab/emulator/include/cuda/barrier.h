// libcu++'s <cuda/barrier>: an mbarrier, and the copies that complete on one.
#pragma once
#include <utility>

#include <cuda.h>
#include <groups.h>
#include "atomic.h"

namespace cuda {

template <size_t ALIGNMENT>
using aligned_size_t = emu::AlignedSize<ALIGNMENT>;

template <thread_scope SCOPE, class Completion = void>
class barrier {
  static_assert(SCOPE == thread_scope_block && emu::same<Completion, void>,
                "the emulator lacks a cuda::barrier of another scope than the block, and one "
                "with a completion function");

 public:
  using arrival_token = uint64_t;

  barrier() = default;
  barrier(const barrier&) = delete;
  EMU_INLINE explicit barrier(ptrdiff_t arrivals) { emu::mbarrier_init(this, arrivals); }
  EMU_INLINE friend void init(barrier* it, ptrdiff_t arrivals) { emu::mbarrier_init(it, arrivals); }

  EMU_INLINE arrival_token arrive(ptrdiff_t count = 1) {
    return emu::mbarrier_arrive(this, 0, count);
  }
  EMU_INLINE void wait(arrival_token phase) { wait_parity(phase % 2); }
  EMU_INLINE void wait_parity(bool parity) { emu::mbarrier_wait(this, parity); }
  EMU_INLINE void arrive_and_wait() { wait(arrive()); }

 private:
  uint64_t state_;
};

using block_barrier = barrier<thread_scope_block>;

template <class Size>
EMU_INLINE void memcpy_async(void* to, const void* from, Size size, block_barrier& done) {
  emu::copy_share(0, 1, to, from, emu::bytes_to_copy(to, from, size), &done);
}

template <class Group, class Size>
EMU_INLINE void memcpy_async(const Group& group, void* to, const void* from, Size size,
                             block_barrier& done) {
  const size_t bytes = emu::bytes_to_copy(to, from, size);
  emu::copy_share(group.thread_rank(), group.size(), to, from, bytes, &done);
}

namespace device {

EMU_INLINE uint64_t* barrier_native_handle(block_barrier& it) {
  return reinterpret_cast<uint64_t*>(&it);
}

EMU_INLINE uint64_t barrier_arrive_tx(block_barrier& it, ptrdiff_t count, ptrdiff_t bytes) {
  return emu::mbarrier_arrive(&it, bytes, count);
}

EMU_INLINE void barrier_expect_tx(block_barrier& it, ptrdiff_t bytes) {
  emu::mbarrier_expect(&it, bytes);
}

// TMA.
namespace experimental {

EMU_INLINE void fence_proxy_async_shared_cta() { emu::fence_for_async(); }
EMU_INLINE void cp_async_bulk_commit_group() { emu::tma_store_commit(); }

template <int PENDING>
EMU_INLINE void cp_async_bulk_wait_group_read() {
  emu::tma_store_wait(PENDING);
}

EMU_INLINE void cp_async_bulk_global_to_shared(void* shared, const void* global, uint32_t bytes,
                                               block_barrier& done) {
  emu::tma_load(shared, emu::run_of_bytes(global, bytes), {}, &done, 1 << emu::cluster_rank());
}

EMU_INLINE void cp_async_bulk_shared_to_global(void* global, const void* shared, uint32_t bytes) {
  emu::tma_store(emu::run_of_bytes(global, bytes), {}, shared);
}

#define EMU_LIST(...) __VA_ARGS__
#define EMU_TENSOR_COPIES(rank, parameters, ...)                                        \
  EMU_INLINE void cp_async_bulk_tensor_##rank##d_global_to_shared(                      \
      void* shared, const CUtensorMap* map, EMU_LIST parameters, block_barrier& done) { \
    emu::tma_load(shared, emu::tensor_map(uintptr_t(map), rank), {__VA_ARGS__}, &done,  \
                  1 << emu::cluster_rank());                                            \
  }                                                                                     \
  EMU_INLINE void cp_async_bulk_tensor_##rank##d_shared_to_global(                      \
      const CUtensorMap* map, EMU_LIST parameters, const void* shared) {                \
    emu::tma_store(emu::tensor_map(uintptr_t(map), rank), {__VA_ARGS__}, shared);       \
  }
EMU_TENSOR_COPIES(1, (int a), a)
EMU_TENSOR_COPIES(2, (int a, int b), a, b)
EMU_TENSOR_COPIES(3, (int a, int b, int c), a, b, c)
EMU_TENSOR_COPIES(4, (int a, int b, int c, int d), a, b, c, d)
EMU_TENSOR_COPIES(5, (int a, int b, int c, int d, int e), a, b, c, d, e)
#undef EMU_TENSOR_COPIES
#undef EMU_LIST

}  // namespace experimental

template <class Size>
EMU_INLINE void memcpy_async_tx(void* shared, const void* global, Size size, block_barrier& done) {
  const size_t bytes = emu::bytes_to_copy(shared, global, size);
  experimental::cp_async_bulk_global_to_shared(shared, global, bytes, done);
}

}  // namespace device
}  // namespace cuda
