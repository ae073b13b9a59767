// ring.cuh's pipeline, for slots whose size, number and sharers are known only at run time.
#pragma once
#include "ring.cuh"

struct RingShape {
  int slots, slot_bytes, sharers;  // the sharers are the whole cluster
};

// A Slot is laid out for the largest size, and a smaller one lacks its end.
template <class Slot>
struct DynamicRing {
  SlotBarriers barriers[WARP_SIZE];
  alignas(Slot) char slots[MAX_SHARED_BYTES - alignof(Slot)];

  // One warp calls this, and then all the sharers synchronise.
  __device__ __forceinline__ void init(RingShape shape, int consumer_warps) {
    const int slot = threadIdx.x % WARP_SIZE;
    if (slot >= shape.slots) return;
    ptx::mbarrier_init(barriers[slot].full, 1);
    ptx::mbarrier_init(barriers[slot].empty, consumer_warps * shape.sharers);
    ptx::fence_for_async();
  }
};

template <class Slot>
struct DynamicPipelineState : RingPosition<Slot> {
  using Position = RingPosition<Slot>;
  using Position::slot, Position::barriers, Position::slots_left, Position::phase;
  RingShape shape;

  __device__ __forceinline__ DynamicPipelineState(DynamicRing<Slot>& ring, RingShape shape)
      : Position{reinterpret_cast<Slot*>(ring.slots), ring.barriers, shape.slots, 0},
        shape(shape) {}

  __device__ __forceinline__ void advance() {
    const bool wraps = --slots_left == 0;
    const int by = wraps ? 1 - shape.slots : 1;
    slot = reinterpret_cast<Slot*>(reinterpret_cast<char*>(slot) + by * shape.slot_bytes);
    barriers += by;
    phase += wraps;
    if (wraps) slots_left = shape.slots;
  }

  __device__ __forceinline__ Mbarrier& producer_expect() const {
    return Position::producer_expect(shape.slot_bytes);
  }

  // Unlike PipelineState's, it leaves out the slot that was filled last, which is never released.
  __device__ __forceinline__ void producer_tail() {
    for (int i = 1; shape.sharers > 1 && i < shape.slots; ++i, advance()) this->producer_acquire();
  }

  __device__ __forceinline__ void consumer_release() const {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane < shape.sharers) ptx::mbarrier_arrive_in_block(lane, barriers->empty);
  }
};
