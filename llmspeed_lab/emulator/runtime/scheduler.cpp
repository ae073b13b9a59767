// Runs a cluster's blocks, each thread a fiber that runs until it has to wait for others.
// A warp keeps the processor until none of its lanes can go on, then the next one gets it.
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "events.h"
#include "sites.h"
#include "suspect_stores.h"

namespace emu {

Builtins builtins;

namespace {

constexpr size_t STACK_BYTES = 256 * 1024;
constexpr size_t GUARD_BYTES = 16 * 1024;  // a whole page on every platform
constexpr size_t USUAL_CALL_DEPTH = 8;

Fiber scheduler;

char* map_stacks() {
  char* all = static_cast<char*>(mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (all == MAP_FAILED) fail("there is no memory for the threads' stacks", CALLER);
  return all;
}

Range stack_of(unsigned number) {
  static char* banks[MAX_RESIDENT_THREADS / MAX_THREADS];
  char*& bank = banks[number / MAX_THREADS];
  if (!bank) bank = map_stacks();
  char* const guard = bank + number % MAX_THREADS * STACK_BYTES;
  static bool is_guarded[MAX_RESIDENT_THREADS];
  if (!std::exchange(is_guarded[number], true)) mprotect(guard, GUARD_BYTES, PROT_NONE);
  // Stacks a power of two apart would all compete for the same few cache sets.
  const size_t stagger = number % 128 * 320;
  return {reinterpret_cast<uintptr_t>(guard) + GUARD_BYTES, STACK_BYTES - GUARD_BYTES - stagger};
}

void thread_main();

void become(Thread& thread) {
  self = &thread;
  builtins.thread_idx = thread.index;
}

void resume(Thread& thread, Fiber* from) {
  if (!thread.fiber) {
    char* const top = reinterpret_cast<char*>(thread.stack.start + thread.stack.bytes);
    thread.fiber = make_fiber(top, thread_main);
  }
  become(thread);
  switch_fiber(from, &thread.fiber);
}

void hold_meeting(Warp& own, size_t number) {
  const Meeting meeting = own.meetings[number];
  own.meetings.erase(own.meetings.begin() + number);
  if (meeting.arrived == own.alive) close_requests();
  meeting.instruction(self - lane(), meeting.arrived);
  own.runnable |= meeting.arrived;
}

// Threads that have returned are not waited for.
void hold_complete_meetings() {
  Warp& own = warp();
  for (size_t number = own.meetings.size(); number-- > 0;) {
    const Meeting& meeting = own.meetings[number];
    const bool complete = meeting.expected == WHOEVER_COMES
                              ? own.runnable == 0
                              : (meeting.expected & own.alive) == meeting.arrived;
    if (complete) hold_meeting(own, number);
  }
}

void release_barrier_if_complete() {
  if (block->at_barrier == 0 || block->at_barrier < block->alive) return;
  // Today's GPUs do not wait for threads that have returned, but CUDA does not promise that.
  if (call.checked() && block->alive < int(block->threads.size())) {
    call.error = describe_skipped_barrier();
    abandon_block();
  }
  ++block->named_barriers[0].phase;
  block->at_barrier = 0;
  block->last_votes = std::exchange(block->votes, 0);
  for (Warp& each : block->warps) each.runnable = each.alive;
  close_requests();
  if (call.checked()) synchronize_block();
}

// The running thread stops. Returns the lane of its warp that goes on, which may be itself.
EMU_INLINE Thread* pause_thread() {
  call.steps += 16;
  judge_suspect_stores();
  Warp& own = warp();
  own.runnable &= ~(1u << lane());
  hold_complete_meetings();
  release_barrier_if_complete();
  release_cluster_if_complete();
  if (own.runnable >> lane() & 1) return self;
  return own.runnable ? self - lane() + __builtin_ctz(own.runnable) : nullptr;
}

// Straight to another lane if there is one, which halves the switches.
EMU_INLINE void hand_over(Thread* next) {
  if (!next) return switch_fiber(&self->fiber, &scheduler);
  if (next != self) resume(*next, &self->fiber);
}

// A lane that has yet to start takes over the stack of one that ends, which needs no switch.
void thread_main() {
  while (true) {
    grid.closure.run(grid.closure.arguments);
    judge_suspect_stores();
    check_nothing_is_left_in_flight();
    warp().alive &= ~(1u << lane());
    if (--block->alive == 0) note_end_of(*block);
    leave_cluster();
    Thread* const next = pause_thread();
    if (!next || next->fiber) return hand_over(next);
    std::swap(self->stack, next->stack);
    std::swap(self->fiber, next->fiber);
    become(*next);
  }
}

// Gives each warp that can run one turn, and says whether there was any.
bool run_warps(Block& resident) {
  block = &resident;
  builtins.block_idx = resident.index;
  bool progress = false;
  for (size_t w = 0; w < block->warps.size() && call.error.empty(); ++w) {
    const uint32_t runnable = block->warps[w].runnable;
    if (!runnable) continue;
    resume(block->threads[w * WARP_SIZE + __builtin_ctz(runnable)], &scheduler);
    self = nullptr;
    close_requests();
    progress = true;
  }
  return progress;
}

// Its lanes go on together, or their next accesses would each count as a request.
void wake_last_warp(std::vector<Thread*>& lingering) {
  const Thread* last = std::ranges::max(lingering, {}, &Thread::id);
  std::erase_if(lingering, [&](Thread* each) {
    const bool in_warp = each->block == last->block && each->id / WARP_SIZE == last->id / WARP_SIZE;
    if (in_warp) wake(*each);
    return in_warp;
  });
}

}  // namespace

Block::Block(int64_t cluster_number, int rank, int first_stack)
    : rank(rank),
      index(index_of_block(cluster_number, rank, grid)),
      threads(grid.block_threads),
      warps((threads.size() + WARP_SIZE - 1) / WARP_SIZE),
      shared(grid.shared_bytes),
      alive(threads.size()) {
  const dim3 size = grid.block;
  number = index.x + grid.grid.x * (index.y + int64_t(grid.grid.y) * index.z);
  dim3 next = {0, 0, 0};
  for (int id = 0; id < alive; ++id) {
    Thread& thread = threads[id];
    thread.block = this;
    thread.id = id;
    thread.number = rank * alive + id;
    thread.index = next;
    if (++next.x == size.x) next.x = 0, ++next.y;
    if (next.y == size.y) next.y = 0, ++next.z;
    thread.stack = stack_of(first_stack + thread.number);
    if (call.checked()) thread.callers.reserve(USUAL_CALL_DEPTH);
    Warp& its_warp = warps[id / WARP_SIZE];
    its_warp.runnable = its_warp.alive |= 1u << id % WARP_SIZE;
  }
}

Cluster::Cluster(int64_t number, int place)
    : number(number), place(place), first_thread(number * grid.cluster_threads()) {
  threads = alive = clock_size = grid.cluster_threads();
  for (int rank = 0; rank < grid.cluster_blocks; ++rank) {
    blocks.emplace_back(number, rank, place * threads);
  }
}

bool run_cluster(Cluster& resident) {
  cluster = &resident;
  watch_block(resident.steps);
  bool has_run = false;
  while (resident.alive > 0 && call.error.empty()) {
    bool progress = false;
    for (Block& each : resident.blocks) progress |= run_warps(each);
    if (interrupted()) call.error = "interrupted";
    if (!progress && (resident.lingering.empty() || is_early())) break;
    if (!progress) wake_last_warp(resident.lingering);
    has_run = true;
  }
  resident.steps = call.steps;
  cluster = nullptr;
  block = nullptr;
  return has_run;
}

void wait() { hand_over(pause_thread()); }

void wake(const Thread& thread) {
  thread.block->warps[thread.id / WARP_SIZE].runnable |= 1u << thread.id % WARP_SIZE;
}

void linger() {
  cluster->lingering.push_back(self);
  wait();
}

void abandon_block() {
  switch_fiber(&self->fiber, &scheduler);
  __builtin_unreachable();
}

int sync_block(bool vote) {
  // An optimiser may copy a call, so only an unoptimised, traced build can compare their addresses.
  if (call.checked() && block->at_barrier > 0 && block->barrier_address != CALLER) {
    fail("divergent barrier: other threads wait at " +
             describe_place(self->callers, block->barrier_address) + ", but this one",
         CALLER);
  }
  self->waiting_at = block->barrier_address = CALLER;
  ++block->at_barrier;
  block->votes += vote;
  Barrier& logged = block->named_barriers[0];
  if (lane() == 0) log_event(Event::arrive, &logged, logged.phase);
  wait();
  if (lane() == 0) log_event(Event::wait, &logged, logged.phase - 1);
  return block->last_votes;
}

// The last lane to arrive does the work for all, while their operands rest on their stacks.
void meet(WarpInstruction instruction, uint32_t mask, void* operands, uintptr_t where) {
  self->operands = operands;
  self->waiting_at = where;
  std::vector<Meeting>& meetings = warp().meetings;
  auto meeting = std::find_if(meetings.begin(), meetings.end(), [&](const Meeting& each) {
    return each.instruction == instruction && each.expected == mask;
  });
  if (meeting == meetings.end()) meeting = meetings.insert(meeting, {instruction, mask, 0});
  meeting->arrived |= 1u << lane();
  wait();
}

int lane_id() { return lane(); }
int cluster_rank() { return block->rank; }
dim3 cluster_size() { return grid.cluster; }

}  // namespace emu
