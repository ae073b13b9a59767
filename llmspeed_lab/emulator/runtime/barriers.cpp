// Named barriers, the cluster's and the grid's, and what they have in common with mbarriers.
#include <utility>

#include "events.h"

namespace emu {

int number_of(Barrier& barrier) {
  if (barrier.number < 0) barrier.number = cluster->clock_size++;
  return barrier.number;
}

void arrive(Barrier& barrier) {
  ++barrier.arrivals;
  if (call.checked()) publish(barrier.gathering);
}

void complete_phase(Barrier& barrier) {
  barrier.arrivals = 0;
  ++barrier.phase;
  if (call.checked()) {
    barrier.gathering.raise(number_of(barrier), barrier.phase);
    barrier.completed = std::make_shared<Clock>(barrier.gathering);
  }
  for (Thread* thread : std::exchange(barrier.waiting, {})) wake(*thread);
}

void sleep_at(Barrier& barrier, uintptr_t where) {
  barrier.waiting.push_back(self);
  self->waiting_at = where;
  wait();
}

void pass(Barrier& barrier) {
  if (call.checked()) learn(barrier.completed);
  if (lane() == 0) log_event(Event::wait, &barrier, int(barrier.phase) - 1);
}

void named_barrier(int number, int threads, bool wait) {
  if (number < 1 || number >= NAMED_BARRIERS || threads < 1 || threads % WARP_SIZE) {
    fail("a named barrier needs a number from 1 to 15, and whole warps of threads,", CALLER);
  }
  Barrier& barrier = block->named_barriers[number];
  if (barrier.arrivals > 0 && barrier.expected_arrivals != threads) {
    fail("threads disagree on how many are to meet at a named barrier", CALLER);
  }
  barrier.expected_arrivals = threads;
  if (lane() == 0) log_event(Event::arrive, &barrier, barrier.phase);
  arrive(barrier);
  if (barrier.arrivals == threads) {
    complete_phase(barrier);
  } else if (wait) {
    sleep_at(barrier, CALLER);
  }
  if (wait) pass(barrier);
}

void release_cluster_if_complete() {
  Barrier& barrier = cluster->barrier;
  if (barrier.arrivals > 0 && barrier.arrivals == cluster->alive) complete_phase(barrier);
}

void arrive_at_cluster(bool relaxed) {
  if (self->cluster_phase) {
    fail("a thread arrives at its cluster's barrier again before it has waited there", CALLER);
  }
  if (std::exchange(self->has_reached_out, false) && relaxed) {
    fail("a relaxed arrival may overtake this thread's accesses to another block's shared memory",
         CALLER);
  }
  Barrier& barrier = cluster->barrier;
  self->cluster_phase = barrier.phase;
  if (lane() == 0) log_event(Event::arrive, &barrier, barrier.phase);
  arrive(barrier);
}

void wait_for_cluster() {
  if (!self->cluster_phase) {
    fail("a thread waits at its cluster's barrier before it has arrived there", CALLER);
  }
  Barrier& barrier = cluster->barrier;
  if (barrier.phase == self->cluster_phase) sleep_at(barrier, CALLER);
  self->cluster_phase.reset();
  pass(barrier);
}

// A thread that has ended counts as arrived, and must not count twice.
void leave_cluster() {
  cluster->barrier.arrivals -= self->cluster_phase == cluster->barrier.phase;
  --cluster->alive;
}

bool is_cooperative() { return grid.is_cooperative; }

// Clocks do not reach beyond a cluster, so this one is made of fences.
void meet_grid() {
  if (!grid.is_cooperative) {
    fail("a grid can only synchronise if cudaLaunchCooperativeKernel has launched it,", CALLER);
  }
  Barrier& barrier = grid.barrier;
  const auto flag = reinterpret_cast<uintptr_t>(&barrier) + barrier.phase % 2;
  fence(Scope::device);
  release_through(flag);
  if (++barrier.arrivals < grid.clusters * grid.cluster_blocks) {
    sleep_at(barrier, CALLER);
  } else {
    barrier.arrivals = 0;
    ++barrier.phase;
    for (Thread* thread : std::exchange(barrier.waiting, {})) wake(*thread);
  }
  acquire_through(flag);
}

}  // namespace emu
