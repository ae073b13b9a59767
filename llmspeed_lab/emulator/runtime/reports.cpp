// Says who is where, when threads cannot go on or end too soon.
#include <algorithm>
#include <set>

#include "sites.h"

namespace emu {

std::string to_text(dim3 index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " +
         std::to_string(index.z) + ")";
}

std::string who_and_where(const Thread& thread, uintptr_t where) {
  return "at " + describe_place(thread.callers, where) + ", in thread " + to_text(thread.index) +
         " of block " + to_text(thread.block->index);
}

std::string describe_skipped_barrier() {
  const Thread& waiting = *std::find_if(block->threads.begin(), block->threads.end(), is_alive);
  const Thread& gone = *std::find_if_not(block->threads.begin(), block->threads.end(), is_alive);
  return "divergent barrier: thread " + to_text(gone.index) +
         " has ended without reaching the barrier that others wait " +
         who_and_where(waiting, waiting.waiting_at);
}

std::string describe_thread(int64_t number_in_grid, const Configuration& launch) {
  const dim3 size = launch.block, blocks = launch.cluster;
  const int threads = size.x * size.y * size.z, ranks = blocks.x * blocks.y * blocks.z;
  const int64_t id = number_in_grid % threads, its_block = number_in_grid / threads;
  return "thread " + to_text(dim3(id % size.x, id / size.x % size.y, id / size.x / size.y)) +
         " of block " + to_text(index_of_block(its_block / ranks, its_block % ranks, launch));
}

std::string describe_deadlock(const std::list<Cluster>& resident, int64_t yet_to_start) {
  constexpr size_t MOST_PLACES = 4;
  std::string text = "deadlock: no thread can go on";
  std::set<uintptr_t> places;
  const auto describe = [&](const Thread& thread, const char* waits) {
    if (places.size() == MOST_PLACES || !places.insert(thread.waiting_at).second) return;
    text += waits + who_and_where(thread, thread.waiting_at);
    if (!thread.awaited_mbarrier) return;
    text += ", for an mbarrier that " + describe_lack(*thread.awaited_mbarrier);
  };
  bool waits_for_other_blocks = false;
  for (const Cluster& its_cluster : resident) {
    waits_for_other_blocks |= !its_cluster.napping.empty();
    for (const Thread* thread : its_cluster.napping) describe(*thread, "; one spins ");
  }
  for (const Thread* thread : grid.barrier.waiting) describe(*thread, "; one waits for the grid ");
  for (const Cluster& its_cluster : resident) {
    for (const Block& each : its_cluster.blocks) {
      for (const Thread& thread : each.threads) {
        if (is_alive(thread)) describe(thread, "; one waits ");
      }
    }
  }
  if (waits_for_other_blocks && yet_to_start > 0) {
    text += "; the emulator's " + std::to_string(MULTIPROCESSORS) + " multiprocessors hold " +
            std::to_string(resident.size() * grid.cluster_blocks) + " of these blocks, and " +
            std::to_string(yet_to_start) + " more cannot start until some end";
  }
  return text;
}

void check_nothing_is_left_in_flight() {
  if (!self->stores.empty()) {
    fail(
        "a thread ends, and its block's shared memory may go, before it has waited for the TMA "
        "store",
        self->stores.front().where);
  }
  if (!warp().products.empty()) {
    fail("a thread ends before it has waited for the wgmma", warp().products.front().where);
  }
}

}  // namespace emu
