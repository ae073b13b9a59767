// Lets a consumer warp's results leave a box at a time, while it multiplies its next tile.
//
// All the blocks finish a tile at about the same moment, and a burst of all their stores would
// hold up the next tile. So with TRICKLE, the results wait in the outbox, if they all fit.
#pragma once
#include "pipeline.cuh"

template <class Pipeline>
class Trickle {
 public:
  __device__ __forceinline__ Trickle(Pipeline& pipeline, const Maps& maps, int warp)
      : pipeline(pipeline), maps(maps), warp(warp) {}

  // Takes over a finished tile. What cannot wait is sent at once.
  template <int BLOCKS>
  __device__ __forceinline__ void take(const Sums (&results)[BLOCKS], const Product& p,
                                       const Task& task) {
    flush();
    if constexpr (HOLDS && 8 * BLOCKS == BLOCK_N) {
      if (task.goes_by_tma(maps, warp)) return hold(results, task);
    }
    pipeline.send(results, p, maps, task, warp);
  }

  // Called in every step of the next tile.
  __device__ __forceinline__ void step() {
    if (HOLDS && sent < BOXES && pause-- == 0) send_next();
  }

  // The warp's last act.
  __device__ __forceinline__ void finish() {
    flush();
    ptx::tma_store_wait<0>();
  }

 private:
  static constexpr int BOXES = Pipeline::BOXES;
  static constexpr bool HOLDS = TRICKLE && BOXES * Box<Output>::PANEL_COLS == BLOCK_N;

  // The boxes are spread over as many steps as this tile had, and each warp has its own turn.
  template <int BLOCKS>
  __device__ __forceinline__ void hold(const Sums (&results)[BLOCKS], const Task& task) {
    pipeline.outboxes[warp].hold(results);
    corner = {task.row + 16 * warp, task.col};
    sent = 0;
    gap = max(task.steps / BOXES - 1, 0);
    pause = gap * warp / CONSUMER_WARPS;
  }

  __device__ __forceinline__ void send_next() {
    pipeline.outboxes[warp].send_held(sent++, maps.out, corner.row, corner.col);
    pause = gap;
  }

  __device__ __forceinline__ void flush() {
    while (HOLDS && sent < BOXES) send_next();
  }

  Pipeline& pipeline;
  const Maps& maps;
  const int warp;
  Corner corner = {};
  int sent = BOXES;
  int gap = 0, pause = 0;  // in steps: between two boxes, and until the next
};
