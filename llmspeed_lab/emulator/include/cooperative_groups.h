// Cooperative groups. Those within a warp are in cooperative_groups/tiles.h.
#pragma once
#include "cooperative_groups/thread_group.h"
#include "cooperative_groups/tiles.h"

namespace cooperative_groups {

class cluster_group : public thread_group {
 public:
  struct arrival_token {};

  EMU_INLINE cluster_group() : thread_group(Kind::cluster, num_threads(), thread_rank()) {}

  EMU_INLINE static arrival_token barrier_arrive() {
    emu::arrive_at_cluster(false);
    return {};
  }
  EMU_INLINE static void barrier_wait(arrival_token = {}) { emu::wait_for_cluster(); }
  EMU_INLINE static void sync() { barrier_wait(barrier_arrive()); }

  static dim3 dim_blocks() { return emu::cluster_size(); }
  static dim3 dim_threads() { return emu::scaled(dim_blocks(), blockDim); }
  static dim3 block_index() { return emu::index_at(block_rank(), dim_blocks()); }
  static dim3 thread_index() { return emu::scaled(block_index(), blockDim, threadIdx); }
  static unsigned block_rank() { return emu::cluster_rank(); }
  static unsigned num_blocks() { return emu::volume(dim_blocks()); }
  static unsigned num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned size() { return num_threads(); }
  static unsigned thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }

  template <class T>
  EMU_INLINE static T* map_shared_rank(T* own, int rank) {
    return static_cast<T*>(
        emu::reach_into_block(rank, const_cast<const std::remove_cv_t<T>*>(own)));
  }
  EMU_INLINE static unsigned query_shared_rank(const void* address) {
    return emu::rank_of_owner(address);
  }
};

class grid_group : public thread_group {
 public:
  EMU_INLINE grid_group() : thread_group(Kind::grid, num_threads(), thread_rank()) {}

  static bool is_valid() { return emu::is_cooperative(); }

  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_threads() { return emu::scaled(gridDim, blockDim); }
  static dim3 block_index() { return blockIdx; }
  static dim3 thread_index() { return emu::scaled(blockIdx, blockDim, threadIdx); }
  static unsigned long long block_rank() { return emu::rank_at(blockIdx, gridDim); }
  static unsigned long long num_blocks() { return emu::volume(gridDim); }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }

  static dim3 dim_clusters() { return emu::divided(gridDim, emu::cluster_size()); }
  static dim3 cluster_index() { return emu::divided(blockIdx, emu::cluster_size()); }
  static unsigned long long num_clusters() { return emu::volume(dim_clusters()); }
  static unsigned long long cluster_rank() { return emu::rank_at(cluster_index(), dim_clusters()); }
};

EMU_INLINE cluster_group this_cluster() { return {}; }
EMU_INLINE grid_group this_grid() { return {}; }

template <class Group>
EMU_INLINE void sync(const Group& group) {
  group.sync();
}

template <class Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}

template <class Group>
auto group_size(const Group& group) {
  return group.size();
}

template <class Group, class Function, class... Arguments>
EMU_INLINE void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(std::forward<Arguments>(arguments)...);
}

template <class Group, class Function, class... Arguments>
EMU_INLINE auto invoke_one_broadcast(const Group& group, Function&& function,
                                     Arguments&&... arguments) {
  std::remove_cvref_t<std::invoke_result_t<Function, Arguments...>> result = {};
  if (group.thread_rank() == 0) result = function(std::forward<Arguments>(arguments)...);
  return group.shfl(result, 0);
}

}  // namespace cooperative_groups
