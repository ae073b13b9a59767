// A pipeline through a ring buffer in shared memory, which a producer fills by TMA and consumers
// empty. The operations are those of CUTLASS's PipelineTmaAsync.
#pragma once
#include "../common/launch.cuh"
#include "async_ptx.cuh"

struct SlotBarriers {
  Mbarrier full, empty;  // each completes one phase per lap of the ring
};

// Where SHARERS blocks multicast into each other's slots, a slot is free only once the consumers
// of all of them have released it.
template <class Slot, int SLOTS, int SHARERS = 1>
struct Ring {
  Slot slots[SLOTS];
  SlotBarriers barriers[SLOTS];

  // One thread calls this, and then all the sharers synchronise.
  __device__ __forceinline__ void init(int consumer_warps, int producer_threads = 1) {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      ptx::mbarrier_init(barriers[slot].full, producer_threads);
      ptx::mbarrier_init(barriers[slot].empty, consumer_warps * SHARERS);
    }
    ptx::fence_for_async();
  }
};

// The slot that a thread has come to, and the phase of its barriers. It keeps pointers, and not a
// count to work them out from, because the tensor cores would stand still during that arithmetic.
template <class Slot>
struct RingPosition {
  Slot* slot;
  SlotBarriers* barriers;
  int slots_left;
  unsigned phase;  // the laps so far

  // Waits until the consumers have released this pipeline stage.
  __device__ __forceinline__ Slot& producer_acquire() const {
    ptx::mbarrier_wait(barriers->empty, phase - 1);
    return *slot;
  }

  // The slot is full once loads have reported this many bytes to the result.
  __device__ __forceinline__ Mbarrier& producer_expect(int bytes = sizeof(Slot)) const {
    ptx::mbarrier_arrive_expecting(barriers->full, bytes);
    return barriers->full;
  }

  // Waits for the slot's bytes.
  __device__ __forceinline__ Slot& consumer_wait() const {
    ptx::mbarrier_wait(barriers->full, phase);
    return *slot;
  }
};

template <class Slot, int SLOTS, int SHARERS = 1>
struct PipelineState : RingPosition<Slot> {
  using Position = RingPosition<Slot>;
  using Position::slot, Position::barriers, Position::slots_left, Position::phase;

  // Where it would be after advancing `turns` times.
  __device__ __forceinline__ explicit PipelineState(Ring<Slot, SLOTS, SHARERS>& ring,
                                                    unsigned turns = 0)
      : Position{&ring.slots[turns % SLOTS], &ring.barriers[turns % SLOTS],
                 int(SLOTS - turns % SLOTS), turns / SLOTS} {}

  __device__ __forceinline__ void advance() {
    const bool wraps = --slots_left == 0;
    slot += wraps ? 1 - SLOTS : 1;
    barriers += wraps ? 1 - SLOTS : 1;
    phase += wraps;
    if (wraps) slots_left = SLOTS;
  }

  // The producer's last act. A block must not end while others have yet to arrive at its barriers.
  __device__ __forceinline__ void producer_tail() {
    for (int i = 0; SHARERS > 1 && i < SLOTS; ++i, advance()) this->producer_acquire();
  }

  // A warp has finished with this pipeline stage. One lane tells each block that shares it.
  __device__ __forceinline__ void consumer_release() const {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane >= SHARERS) return;
    if constexpr (SHARERS == 1) {
      ptx::mbarrier_arrive(barriers->empty);
    } else {
      const int first_sharer = ptx::cluster_rank() & -SHARERS;
      ptx::mbarrier_arrive_in_block(first_sharer + lane, barriers->empty);
    }
  }

  // Where a producer warp also stores values in the slots, and `readers` threads load them. One
  // lane could vouch for its warp, but compute-sanitizer's racecheck wants each thread to count
  // itself in. A named barrier, one to a slot, does that for a whole warp at once.
  __device__ __forceinline__ void finish_reading(int readers) const {
    ptx::named_barrier_arrive(slots_left, readers + WARP_SIZE);
  }

  __device__ __forceinline__ void wait_for_readers(int readers) const {
    if (phase > 0) ptx::named_barrier_sync(slots_left, readers + WARP_SIZE);
  }
};
