// Decides which of a grid's clusters are resident, and whose turn it is.
//
// A cluster runs to its end before the next one starts, unless it waits for another. Then more
// start, as far as the multiprocessors have room, and they take turns.
#include <algorithm>
#include <string_view>
#include <utility>

#include "machine.h"

namespace emu {
namespace {

// In rounds of naps. Many a loop naps without waiting for another block, so there is no hurry.
constexpr int ROUNDS_BEFORE_MORE_START = 4, ROUNDS_BEFORE_DEADLOCK = 128, LONGEST_CYCLE = 16;

constexpr uint64_t MOST_PREEMPTIONS = 8192;  // while no flag changes and no block ends

struct Multiprocessor {
  int threads, blocks;
  size_t shared_bytes, reserved_bytes_per_block;
};

// jit/target.py has the same figures.
Multiprocessor multiprocessor_of(int arch) {
  if (arch < 80) return {1024, 16, call.max_shared_bytes, 0};
  const bool is_large = arch == 80 || arch == 90 || arch == 100 || arch == 103;
  const int blocks = is_large ? 32 : arch < 89 ? 16 : 24;
  return {is_large ? 2048 : 1536, blocks, call.max_shared_bytes + 1024, 1024};
}

// A suspended thread's variables and registers are all on its stack.
size_t digest_of_threads(const std::list<Cluster>& resident) {
  size_t digest = 0;
  for (const Cluster& its_cluster : resident) {
    for (const Block& each : its_cluster.blocks) {
      for (const Thread& thread : each.threads) {
        if (!thread.fiber) continue;
        const std::string_view stack(
            reinterpret_cast<const char*>(thread.fiber),
            reinterpret_cast<const char*>(thread.stack.start + thread.stack.bytes));
        digest = digest * 31 + std::hash<std::string_view>()(stack);
      }
    }
  }
  return digest;
}

// Threads that come back to the very same state, while no flag changes, will do so for ever.
class CycleFinder {
 public:
  bool is_stuck(const std::list<Cluster>& resident) {
    if (std::exchange(changes_, grid.changes) != grid.changes) rounds_ = 0;
    if (++rounds_ < ROUNDS_BEFORE_DEADLOCK) return false;
    const uint64_t since_digest = rounds_ - (1ull << (63 - __builtin_clzll(rounds_)));
    if (since_digest == 0) digest_ = digest_of_threads(resident);
    return since_digest > 0 && since_digest <= LONGEST_CYCLE &&
           digest_ == digest_of_threads(resident);
  }

 private:
  uint64_t changes_ = 0, rounds_ = 0;
  size_t digest_ = 0;
};

int free_place(const std::list<Cluster>& resident) {
  int place = 0;
  while (std::ranges::count(resident, place, &Cluster::place)) ++place;
  return place;
}

bool retire_if_ended(const Cluster& resident) {
  if (resident.alive > 0) return false;
  if (call.early_read && call.early_read->cluster == resident.number) report_early_read();
  const int64_t shared = resident.blocks.front().shared.declared_bytes(),
                dynamic = grid.shared_bytes;
  raise_to(call.usage.most_shared_bytes, shared);
  const std::array<int64_t, 3> size = {grid.block_threads, shared - dynamic, dynamic};
  if (!std::ranges::count(call.block_sizes, size)) call.block_sizes.push_back(size);
  ++grid.changes;
  return true;
}

}  // namespace

int blocks_per_multiprocessor(int arch, int threads, size_t dynamic_shared_bytes) {
  if (threads < 1 || threads > MAX_THREADS) return 0;
  const Multiprocessor limits = multiprocessor_of(arch);
  const int warps = (threads + WARP_SIZE - 1) / WARP_SIZE;
  const size_t bytes = std::max<size_t>(dynamic_shared_bytes + limits.reserved_bytes_per_block, 1);
  return std::min<size_t>(std::min(limits.blocks, limits.threads / WARP_SIZE / warps),
                          limits.shared_bytes / bytes);
}

// A real GPU has room for any one cluster.
int most_resident_clusters() {
  const int blocks = blocks_per_multiprocessor(grid.arch, grid.block_threads, grid.shared_bytes);
  return std::max(MULTIPROCESSORS * blocks / grid.cluster_blocks, 1);
}

void run_clusters() {
  const size_t room = most_resident_clusters();
  std::list<Cluster> resident;
  CycleFinder cycles;
  int64_t started = 0, rounds_of_naps = 0;
  while (call.error.empty() && (started < grid.clusters || !resident.empty())) {
    bool has_run = false, is_napping = false;
    for (Cluster& each : resident) {
      has_run |= run_cluster(each);
      is_napping |= !each.napping.empty();
    }
    if (resident.remove_if(retire_if_ended)) rounds_of_naps = 0;
    if (!call.error.empty()) break;

    const bool more_can_start = started < grid.clusters && resident.size() < room;
    // A dependent launch gets ahead by a cluster on each multiprocessor, and any that never wait.
    if (is_early() && (!more_can_start || is_napping || resident.size() == MULTIPROCESSORS)) {
      end_earlier_kernels();
    } else if (more_can_start && (!is_napping || rounds_of_naps >= ROUNDS_BEFORE_MORE_START)) {
      resident.emplace_back(started++, free_place(resident));
    } else if (is_napping ? cycles.is_stuck(resident) : !has_run) {
      call.error = describe_deadlock(resident, (grid.clusters - started) * grid.cluster_blocks);
    } else {
      ++rounds_of_naps;
      for (Cluster& each : resident) {
        for (Thread* thread : std::exchange(each.napping, {})) wake(*thread);
      }
    }
  }
  end_earlier_kernels();
  if (!interrupted()) report_early_read();
  report_reads_that_were_no_peeks();
}

void nap_at(uintptr_t where) {
  look_for_endless_loop(where);
  self->polling.count = self->polling.looks = 0;
  self->waiting_at = where;
  cluster->napping.push_back(self);
  wait();
}

// An unchecked build shows no volatile reads, so any long loop may be one that waits. But not for
// ever: with every resident block taking turns, an endless loop would take that much longer to
// show.
void preempt_if_long(uintptr_t where) {
  if (++self->polling.looks < 2) return;  // so never between an atomic's two halves
  if (std::exchange(grid.changes_at_preemption, grid.changes) != grid.changes) grid.preemptions = 0;
  if (++grid.preemptions <= MOST_PREEMPTIONS) nap_at(where);
}

void nap() { nap_at(CALLER); }

// It only ever rises, so that a loop that waits for it ends.
int64_t read_clock() {
  constexpr int CYCLES_PER_READING = 100;
  return call.cycles += CYCLES_PER_READING;
}

}  // namespace emu
