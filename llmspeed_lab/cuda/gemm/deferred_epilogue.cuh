// An epilogue whose stores go out a box at a time, while the warp multiplies its next tile.
//
// All the blocks finish a tile at about the same moment, and a burst of all their stores would
// hold up the next tile. So if WANTED, as many of a tile's results as fit wait in the boxes.
#pragma once
#include "persistent.cuh"

template <class Epilogue, int TILE_N, int WARPS, bool WANTED>
class DeferredEpilogue {
 public:
  __device__ __forceinline__ DeferredEpilogue(Epilogue& epilogue, const TensorMaps& maps, int warp)
      : epilogue(epilogue), maps(maps), warp(warp) {}

  // Takes over a finished tile. What cannot wait is stored at once.
  template <int BLOCKS, class Out>
  __device__ __forceinline__ void store(const Sums (&results)[BLOCKS], const Matrix<Out>& out,
                                        int cols, const WorkTile& work) {
    flush();
    if constexpr (WANTED && 8 * BLOCKS == TILE_N) {
      if (goes_by_tma(maps, work, warp)) return defer(results, work);
    }
    store_tile(epilogue, results, maps, out, cols, work, warp);
  }

  // Called in every step of the next tile.
  __device__ __forceinline__ void step() {
    if (WANTED && stored < BOXES && pause-- == 0) store_next();
  }

  // The warp's last act.
  __device__ __forceinline__ void finish() {
    flush();
    ptx::tma_store_wait<0>();
  }

 private:
  static constexpr int BOXES = Epilogue::BOXES;
  static constexpr int COLS_AT_ONCE = TILE_N - BOXES * Epilogue::BOX_COLS;

  // The boxes are spread over as many steps as this tile had, and each warp has its own turn.
  template <int BLOCKS>
  __device__ __forceinline__ void defer(const Sums (&results)[BLOCKS], const WorkTile& work) {
    coord = {work.row + 16 * warp, work.col + COLS_AT_ONCE};
    if constexpr (COLS_AT_ONCE == 0) {
      epilogue.fill_all(results);
    } else {
      using First = const Sums[COLS_AT_ONCE / 8];
      epilogue.store(reinterpret_cast<First&>(results), maps.out, coord.row, work.col);
      refill(&results[COLS_AT_ONCE / 8]);
    }
    stored = 0;
    gap = max(work.steps / BOXES - 1, 0);
    pause = gap * warp / WARPS;
  }

  // Fills each box again as soon as TMA has read it.
  template <int NUMBER = 0>
  __device__ __forceinline__ void refill(const Sums* results) {
    if constexpr (NUMBER < BOXES) {
      ptx::tma_store_wait<BOXES - 1 - NUMBER>();
      __syncwarp();
      fill_box(epilogue.boxes[NUMBER], results);
      refill<NUMBER + 1>(results + Epilogue::BOX_COLS / 8);
    } else {
      ptx::fence_for_async();
      __syncwarp();
    }
  }

  __device__ __forceinline__ void store_next() {
    epilogue.store_box(stored++, maps.out, coord.row, coord.col);
    pause = gap;
  }

  __device__ __forceinline__ void flush() {
    while (WANTED && stored < BOXES) store_next();
  }

  Epilogue& epilogue;
  const TensorMaps& maps;
  const int warp;
  TileCoord coord = {};
  int stored = BOXES;
  int gap = 0, pause = 0;  // in steps: between two boxes, and until the next
};
