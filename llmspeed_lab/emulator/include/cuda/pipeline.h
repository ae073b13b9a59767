// libcu++'s <cuda/pipeline>. A thread's is its groups of cp.async, and a block's a ring of
// mbarriers.
#pragma once
#include "barrier.h"

namespace cuda {

enum class pipeline_role { producer, consumer };

template <thread_scope SCOPE>
class pipeline {
  static_assert(SCOPE == thread_scope_block,
                "the emulator lacks a cuda::pipeline of another scope than a thread or a block");

 public:
  struct Stage {
    block_barrier produced, consumed;
  };

  pipeline(Stage* stages, unsigned count) : stages_(stages), count_(count) {}

  EMU_INLINE void producer_acquire() {
    if (head_ >= count_) stages_[head_ % count_].consumed.wait(head_ / count_ - 1);
  }
  EMU_INLINE void producer_commit() { stages_[head_++ % count_].produced.arrive(); }
  EMU_INLINE void consumer_wait() { stages_[tail_ % count_].produced.wait(tail_ / count_); }
  EMU_INLINE void consumer_release() { stages_[tail_++ % count_].consumed.arrive(); }

  void* barrier_for_copies() { return &stages_[head_ % count_].produced; }

 private:
  Stage* stages_;
  unsigned count_, head_ = 0, tail_ = 0;
};

template <>
class pipeline<thread_scope_thread> {
 public:
  void producer_acquire() {}
  EMU_INLINE void producer_commit() { emu::cp_async_commit(), ++pending_; }
  EMU_INLINE void consumer_wait() {
    if (pending_ > 0) emu::cp_async_wait(--pending_);
  }
  void consumer_release() {}

  EMU_INLINE void wait_prior(int left) {
    emu::cp_async_wait(left);
    if (left < pending_) pending_ = left;
  }
  void* barrier_for_copies() { return nullptr; }

 private:
  int pending_ = 0;
};

template <thread_scope SCOPE, uint8_t STAGES>
struct pipeline_shared_state {
  typename pipeline<SCOPE>::Stage stages[STAGES];
  int producers;
};

inline pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <class Group, thread_scope SCOPE, uint8_t STAGES>
EMU_INLINE pipeline<SCOPE> start_pipeline(const Group& group,
                                          pipeline_shared_state<SCOPE, STAGES>* state,
                                          int producers, int consumers) {
  if (group.thread_rank() == 0) {
    for (auto& stage : state->stages) {
      init(&stage.produced, producers);
      init(&stage.consumed, consumers);
    }
  }
  group.sync();
  return {state->stages, STAGES};
}

// Every thread both produces and consumes.
template <class Group, class State>
EMU_INLINE auto make_pipeline(const Group& group, State* state) {
  return start_pipeline(group, state, group.size(), group.size());
}

template <class Group, class State>
EMU_INLINE auto make_pipeline(const Group& group, State* state, size_t producers) {
  return start_pipeline(group, state, producers, group.size() - producers);
}

template <class Group, class State>
EMU_INLINE auto make_pipeline(const Group& group, State* state, pipeline_role role) {
  if (group.thread_rank() == 0) state->producers = 0;
  group.sync();
  if (role == pipeline_role::producer) ++atomic_ref<int, thread_scope_block>(state->producers);
  group.sync();
  return make_pipeline(group, state, size_t(state->producers));
}

template <uint8_t PENDING>
EMU_INLINE void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>& it) {
  it.wait_prior(PENDING);
}

template <class Size, thread_scope SCOPE>
EMU_INLINE void memcpy_async(void* to, const void* from, Size size, pipeline<SCOPE>& it) {
  emu::copy_share(0, 1, to, from, emu::bytes_to_copy(to, from, size), it.barrier_for_copies());
}

template <class Group, class Size, thread_scope SCOPE>
EMU_INLINE void memcpy_async(const Group& group, void* to, const void* from, Size size,
                             pipeline<SCOPE>& it) {
  const size_t bytes = emu::bytes_to_copy(to, from, size);
  emu::copy_share(group.thread_rank(), group.size(), to, from, bytes, it.barrier_for_copies());
}

}  // namespace cuda
