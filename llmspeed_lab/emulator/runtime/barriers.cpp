// Named barriers and the cluster's barrier, and what they have in common with mbarriers.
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
    barrier.gathering.resize(std::max<size_t>(barrier.gathering.size(), number_of(barrier) + 1));
    barrier.gathering[barrier.number] = barrier.phase;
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

static void wait_for_cluster(uintptr_t where) {
  Barrier& barrier = cluster->barrier;
  if (lane() == 0) log_event(Event::arrive, &barrier, barrier.phase);
  arrive(barrier);
  sleep_at(barrier, where);
  pass(barrier);
}

void sync_cluster() {
  self->has_reached_out = false;
  wait_for_cluster(CALLER);
}

void meet_cluster() {
  if (self->has_reached_out) {
    fail("a relaxed arrival may overtake this thread's accesses to another block's shared memory",
         CALLER);
  }
  wait_for_cluster(CALLER);
}

}  // namespace emu
