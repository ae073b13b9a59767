// A host twin for each wrapper in cuda/hopper/async_ptx.cuh, which says what they do.
#pragma once
#include "cuda.h"

namespace ptx {

EMU_INLINE uint32_t shared_address(const void* pointer) { return emu::shared_offset(pointer); }
EMU_INLINE bool elect_one() { return emu::lane_id() == 0; }

EMU_INLINE void named_barrier_sync(int barrier, int threads) {
  emu::named_barrier(barrier, threads, true);
}

EMU_INLINE void named_barrier_arrive(int barrier, int threads) {
  emu::named_barrier(barrier, threads, false);
}

EMU_INLINE int cluster_rank() { return emu::cluster_rank(); }
EMU_INLINE void cluster_sync() { emu::arrive_at_cluster(false), emu::wait_for_cluster(); }
EMU_INLINE void cluster_meet() { emu::arrive_at_cluster(true), emu::wait_for_cluster(); }

template <class T>
EMU_INLINE T& in_block(int rank, T& own) {
  return *static_cast<T*>(emu::reach_into_block(rank, &own));
}

EMU_INLINE void mbarrier_init(Mbarrier& barrier, int arrivals) {
  emu::mbarrier_init(&barrier, arrivals);
}

EMU_INLINE void mbarrier_arrive(Mbarrier& barrier) { emu::mbarrier_arrive(&barrier, 0); }

EMU_INLINE void mbarrier_arrive_in_block(int rank, Mbarrier& barrier) {
  mbarrier_arrive(*static_cast<Mbarrier*>(emu::in_block(rank, &barrier)));
}

EMU_INLINE void mbarrier_arrive_expecting(Mbarrier& barrier, int bytes) {
  emu::mbarrier_arrive(&barrier, bytes);
}

EMU_INLINE void mbarrier_wait(Mbarrier& barrier, unsigned phase) {
  emu::mbarrier_wait(&barrier, phase % 2);
}

EMU_INLINE void fence_for_async() { emu::fence_for_async(); }

EMU_INLINE void tma_load(void* shared, const CUtensorMap& map, int row, int col, Mbarrier& barrier,
                         int sequence = 0, int head = 0) {
  emu::tma_load(shared, map, {col, row, head, sequence}, &barrier, 1 << cluster_rank());
}

EMU_INLINE void tma_multicast(void* shared, const CUtensorMap& map, int row, int col,
                              Mbarrier& barrier, uint16_t blocks) {
  emu::tma_load(shared, map, {col, row}, &barrier, blocks);
}

EMU_INLINE void tma_store(const CUtensorMap& map, int row, int col, const void* shared,
                          int sequence = 0, int head = 0) {
  emu::tma_store(map, {col, row, head, sequence}, shared);
}

EMU_INLINE void tma_store_commit() { emu::tma_store_commit(); }

template <int PENDING>
EMU_INLINE void tma_store_wait() {
  emu::tma_store_wait(PENDING);
}

EMU_INLINE void stmatrix(void* row, const uint32_t (&regs)[4]) { emu::stmatrix(row, regs); }

// There are no caches here.
EMU_INLINE void tma_prefetch(const CUtensorMap&, int, int) {}
EMU_INLINE void tma_prefetch_map(const CUtensorMap&) {}

EMU_INLINE void wait_for_previous_kernel() { emu::wait_for_previous_kernel(); }
EMU_INLINE void let_next_kernel_start() { emu::let_next_kernel_start(); }

}  // namespace ptx
