// An epilogue for tiles of any width, which has no shared memory of its own. Once a warpgroup has
// finished a tile, nobody needs its rows of a in the last slot, and those have room for four boxes.
#pragma once
#include "../hopper/epilogue.cuh"
#include "../hopper/wgmma_ptx.cuh"

// One warp's. Before it releases the slot, it has to call ptx::tma_store_wait<0>().
template <class T>
struct BorrowingEpilogue {
  static constexpr int BOX_COLS = Box<T>::PANEL_COLS;

  Box<T>* boxes;           // one for each 16 rows of the tile
  int nth;                 // which of those this warp has
  const CUtensorMap* map;  // null if `out` does not suit TMA
  Matrix<T> out;
  int end_row, end_col;  // of the part of `out` that is this block's to write

  // The tile's corner goes to (row, col).
  template <int BLOCKS>
  __device__ __forceinline__ void store(const Sums (&results)[BLOCKS], int row, int col) const {
    meet();  // the other warps' wgmmas have finished too
#pragma unroll
    for (int right = 0; right < 8 * BLOCKS; right += BOX_COLS) {
      if (col + right >= end_col) break;
      ptx::tma_store_wait<0>();  // TMA has read the box's last contents
      __syncwarp();
      fill_box(boxes[nth], &results[right / 8]);
      ptx::fence_for_async();
      __syncwarp();
      store_box(row + 16 * nth, col + right);
    }
  }

  // The same for the tile's transpose. A warp's 16 rows are then 16 columns, too narrow for a box,
  // so the four warps fill their boxes together. The results have 16 bits.
  template <int BLOCKS>
  __device__ __forceinline__ void store_transposed(const Sums (&results)[BLOCKS], int row,
                                                   int col) const {
    const int lane = threadIdx.x % WARP_SIZE, own = nth % 4, first = nth - own;
#pragma unroll
    for (int down = 0; down < 8 * BLOCKS; down += 4 * 16) {
      if (row + down >= end_row) break;
      ptx::tma_store_wait<0>();
      meet();
#pragma unroll
      for (int box = 0; box < 4; ++box) {
        const Sums* pair = &results[down / 8 + 2 * box];
        uint32_t regs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          regs[i] = pack_pair<T>(pair[i / 2].at[i % 2 * 2], pair[i / 2].at[i % 2 * 2 + 1]);
        }
        T* own_row = boxes[first + box].at(lane / 16 * 8 + lane % 8, 16 * own + lane / 8 % 2 * 8);
        ptx::stmatrix_transposed(own_row, regs);
      }
      ptx::fence_for_async();
      meet();
      store_box(row + down + 16 * own, col + 16 * first);
    }
  }

 private:
  __device__ __forceinline__ void meet() const {
    ptx::named_barrier_sync(1 + nth / 4, WARPGROUP_SIZE);
  }

  // TMA would not stop where the block's part ends, so the warp stores such a box by itself.
  __device__ __forceinline__ void store_box(int row, int col) const {
    Box<T>& box = boxes[nth];
    if (!map) {
      store_elements(box, out, end_row, end_col, row, col);
    } else if (row + 16 > end_row || col + BOX_COLS > end_col) {
      store_chunks(box, row, col);
    } else if (ptx::elect_one()) {
      ptx::tma_store(*map, row, col, &box);
      ptx::tma_store_commit();
    }
    __syncwarp();
  }

  __device__ __forceinline__ void store_chunks(Box<T>& box, int row, int col) const {
    const int down = threadIdx.x % WARP_SIZE / 8, right = threadIdx.x % 8 * (BOX_COLS / 8);
    const int rows_left = col + right < end_col ? end_row - row - down : 0;
    T* own = out.data + (row + down) * out.row_stride + col + right;
#pragma unroll
    for (int i = 0; i < 16; i += 4, own += 4 * out.row_stride) {
      const float4 chunk = *reinterpret_cast<float4*>(box.at(down + i, right));
      if (i < rows_left) *reinterpret_cast<float4*>(own) = chunk;
    }
  }
};
