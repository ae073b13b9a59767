// An epilogue whose stores go out a box at a time, while the warp multiplies its next tile.
//
// All the blocks finish a tile at about the same moment, and a burst of all their stores would
// hold up the next tile. So if WANTED, and if a tile's results all fit, they wait in the boxes.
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
    if constexpr (DEFERS && 8 * BLOCKS == TILE_N) {
      if (goes_by_tma(maps, work, warp)) return defer(results, work);
    }
    store_tile(epilogue, results, maps, out, cols, work, warp);
  }

  // Called in every step of the next tile.
  __device__ __forceinline__ void step() {
    if (DEFERS && stored < BOXES && pause-- == 0) store_next();
  }

  // The warp's last act.
  __device__ __forceinline__ void finish() {
    flush();
    ptx::tma_store_wait<0>();
  }

 private:
  static constexpr int BOXES = Epilogue::BOXES;
  static constexpr bool DEFERS = WANTED && BOXES * Epilogue::BOX_COLS == TILE_N;

  // The boxes are spread over as many steps as this tile had, and each warp has its own turn.
  template <int BLOCKS>
  __device__ __forceinline__ void defer(const Sums (&results)[BLOCKS], const WorkTile& work) {
    epilogue.fill_all(results);
    coord = {work.row + 16 * warp, work.col};
    stored = 0;
    gap = max(work.steps / BOXES - 1, 0);
    pause = gap * warp / WARPS;
  }

  __device__ __forceinline__ void store_next() {
    epilogue.store_box(stored++, maps.out, coord.row, coord.col);
    pause = gap;
  }

  __device__ __forceinline__ void flush() {
    while (DEFERS && stored < BOXES) store_next();
  }

  Epilogue& epilogue;
  const TensorMaps& maps;
  const int warp;
  TileCoord coord = {};
  int stored = BOXES;
  int gap = 0, pause = 0;  // in steps: between two boxes, and until the next
};
