// The group that every other converts to, and the block.
#pragma once
#include <type_traits>
#include <utility>

#include <cuda_runtime.h>
#include <groups.h>

namespace emu {

inline uint64_t rank_at(dim3 index, dim3 size) {
  return index.x + size.x * (index.y + uint64_t(size.y) * index.z);
}

inline dim3 index_at(unsigned rank, dim3 size) {
  return {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
}

inline dim3 scaled(dim3 a, dim3 by, dim3 plus = {0, 0, 0}) {
  return {a.x * by.x + plus.x, a.y * by.y + plus.y, a.z * by.z + plus.z};
}

inline dim3 divided(dim3 a, dim3 by) { return {a.x / by.x, a.y / by.y, a.z / by.z}; }

}  // namespace emu

namespace cooperative_groups {

class thread_group {
 public:
  unsigned long long size() const { return size_; }
  unsigned long long num_threads() const { return size_; }
  unsigned long long thread_rank() const { return rank_; }

  EMU_INLINE void sync() const {
    switch (kind_) {
      case Kind::lanes:
        return emu::sync_warp(lanes_);
      case Kind::warps:
        return emu::sync_tile(size_);
      case Kind::block:
        return __syncthreads();
      case Kind::cluster:
        emu::arrive_at_cluster(false);
        return emu::wait_for_cluster();
      case Kind::grid:
        __syncthreads();
        if (emu::rank_at(threadIdx, blockDim) == 0) emu::meet_grid();
        return __syncthreads();
    }
  }

 protected:
  enum class Kind { lanes, warps, block, cluster, grid };

  thread_group(Kind kind, uint64_t size, uint64_t rank, unsigned lanes = 0xffffffff)
      : kind_(kind), lanes_(lanes), size_(size), rank_(rank) {}

  friend class coalesced_group;

  Kind kind_;
  unsigned lanes_;  // of this thread's warp
  uint64_t size_, rank_;
};

class thread_block : public thread_group {
 public:
  thread_block() : thread_group(Kind::block, size(), thread_rank()) {}

  EMU_INLINE static void sync() { __syncthreads(); }

  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
  static unsigned size() { return emu::volume(blockDim); }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return emu::rank_at(threadIdx, blockDim); }
};

inline thread_block this_thread_block() { return {}; }

}  // namespace cooperative_groups
