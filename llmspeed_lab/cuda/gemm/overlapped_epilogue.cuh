// An epilogue that overlaps the next tile's main loop. Rounded to 16 bits, a tile's results take
// half as many registers as its accumulators. They wait in those, and leave a box at a time.
#pragma once
#include "../hopper/epilogue.cuh"

// One warp's 16 rows of a tile. Unless it is ENABLED, it never holds any.
template <class T, int TILE_N, int WARPS, bool ENABLED>
class OverlappedEpilogue {
 public:
  // The accumulators are free again at once. The boxes will be spread over the next `steps`, and
  // each warp has its own turn: all blocks finish a tile together, and a burst would hold them up.
  __device__ __forceinline__ void hold(const Sums (&results)[TILE_N / 8], int row, int col,
                                       int steps, int warp) {
    if constexpr (ENABLED) {
#pragma unroll
      for (int i = 0; i < TILE_N / 4; ++i) {
        pairs_[i] = pack_pair<T>(results[i / 2].at[i % 2 * 2], results[i / 2].at[i % 2 * 2 + 1]);
      }
    }
    row_ = row, col_ = col, waiting_ = (1 << BOXES) - 1;
    gap_ = max(steps / BOXES - 1, 0);
    pause_ = gap_ * warp / WARPS;
  }

  // Called in every step of the next tile.
  template <int SPACES>
  __device__ __forceinline__ void step(TmaEpilogue<T, SPACES>& space, const CUtensorMap& map) {
    if (ENABLED && waiting_ && pause_-- == 0) store_next(space, map);
  }

  template <int SPACES>
  __device__ __forceinline__ void flush(TmaEpilogue<T, SPACES>& space, const CUtensorMap& map) {
#pragma unroll 1
    while (ENABLED && waiting_) store_next(space, map);
  }

 private:
  static constexpr int BOX_COLS = Box<T>::PANEL_COLS, BOXES = ceil_div(TILE_N, BOX_COLS);

  // Where the results are no whole number of boxes, the last one repeats some of the one before.
  static __device__ __forceinline__ int start_of(int number) {
    return min(number * BOX_COLS, TILE_N - BOX_COLS);
  }

  template <int SPACES>
  __device__ __forceinline__ void store_next(TmaEpilogue<T, SPACES>& space,
                                             const CUtensorMap& map) {
    if constexpr (ENABLED) {
      const int lane = threadIdx.x % WARP_SIZE, number = BOXES - __popc(waiting_);
      Box<T>& box = space.boxes[unsigned(number) % SPACES];
      ptx::tma_store_wait<SPACES - 1>();  // TMA has read the box's last contents
      __syncwarp();
      // Registers have no addresses, so each box has its own code, which a bit selects.
#pragma unroll
      for (int each = 0; each < BOXES; ++each) {
        if (!(waiting_ & -waiting_ & 1 << each)) continue;
#pragma unroll
        for (int col = 0; col < BOX_COLS; col += 16) {
          const uint32_t* own = &pairs_[(start_of(each) + col) / 4];
          ptx::stmatrix(box.at(lane % 16, col + lane / 16 * 8), {own[0], own[1], own[2], own[3]});
        }
      }
      ptx::fence_for_async();
      __syncwarp();
      if (ptx::elect_one()) {
        ptx::tma_store(map, row_, col_ + start_of(number), &box);
        ptx::tma_store_commit();
      }
      __syncwarp();
      waiting_ &= waiting_ - 1;
      pause_ = gap_;
    }
  }

  uint32_t pairs_[TILE_N / 4];
  int row_ = 0, col_ = 0;
  int waiting_ = 0;          // a bit for each box
  int gap_ = 0, pause_ = 0;  // in steps: between two boxes, and until the next
};
