// A queue in shared memory, which a producer fills by TMA and consumers empty.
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

// A thread's place in a ring. It keeps pointers, and not a count to work them out from, because
// the tensor cores would stand still during that arithmetic.
template <class Slot, int SLOTS, int SHARERS = 1>
struct Cursor {
  Slot* slot;
  SlotBarriers* barriers;
  int slots_left;
  unsigned lap;

  // Where it would be after advancing `turns` times.
  __device__ __forceinline__ explicit Cursor(Ring<Slot, SLOTS, SHARERS>& ring, unsigned turns = 0)
      : slot(&ring.slots[turns % SLOTS]),
        barriers(&ring.barriers[turns % SLOTS]),
        slots_left(SLOTS - turns % SLOTS),
        lap(turns / SLOTS) {}

  __device__ __forceinline__ void advance() {
    const bool wraps = --slots_left == 0;
    slot += wraps ? 1 - SLOTS : 1;
    barriers += wraps ? 1 - SLOTS : 1;
    lap += wraps;
    if (wraps) slots_left = SLOTS;
  }

  // The producer waits for the slot's previous use to end.
  __device__ __forceinline__ Slot& claim() const {
    ptx::mbarrier_wait(barriers->empty, lap - 1);
    return *slot;
  }

  // The slot is full once loads have reported this many bytes to the result.
  __device__ __forceinline__ Mbarrier& expect(int bytes = sizeof(Slot)) const {
    ptx::mbarrier_arrive_expecting(barriers->full, bytes);
    return barriers->full;
  }

  // A consumer waits for the slot's bytes.
  __device__ __forceinline__ Slot& await() const {
    ptx::mbarrier_wait(barriers->full, lap);
    return *slot;
  }

  // A consumer warp has finished with the slot. One lane tells each sharer.
  __device__ __forceinline__ void release() const {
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

  __device__ __forceinline__ void await_readers(int readers) const {
    if (lap > 0) ptx::named_barrier_sync(slots_left, readers + WARP_SIZE);
  }

  // The producer's last act. A block must not end while others have yet to arrive at its barriers.
  __device__ __forceinline__ void drain() {
    for (int i = 0; SHARERS > 1 && i < SLOTS; ++i, advance()) claim();
  }
};
