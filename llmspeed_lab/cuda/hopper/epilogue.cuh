// The epilogue of a persistent kernel. A warp puts its results in shared memory, a box at a time,
// and turns to its next tile while TMA writes them out.
#pragma once
#include "../common/fragment.cuh"
#include "tma_tile.cuh"

template <class T>
using Box = TmaTile<T, 16, 128 / sizeof(T)>;

// 16-bit results go 16x16 at a time.
template <class T>
__device__ __forceinline__ void fill_box(TmaTile<T, 16, 64>& box, const Sums* results) {
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int j = 0; j < 8; j += 2) {
    uint32_t regs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &results[j + i / 2].at[i % 2 * 2];
      regs[i] = pack_pair<T>(pair[0], pair[1]);
    }
    ptx::stmatrix(box.at(lane % 16, 8 * j + lane / 16 * 8), regs);
  }
}

// FP32 results go in pairs. The swizzle would put rows 2r and 2r + 1 in the same banks, so the odd
// rows start half a box further on.
__device__ __forceinline__ void fill_box(Box<fp32>& box, const Sums* results) {
  const int row = threadIdx.x % WARP_SIZE / 4, col = threadIdx.x % 4 * 2;
  const bool odd = row % 2;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const Vector<float, 2> pair = {odd ? results[j ^ 2].at[i] : results[j].at[i],
                                     odd ? results[j ^ 2].at[i + 1] : results[j].at[i + 1]};
      vector_at<2>(box.at(row + 4 * i, 8 * (odd ? j ^ 2 : j) + col)) = pair;
    }
  }
}

// A warp stores a box without TMA, at (row, col). What lies outside rows x cols is dropped.
template <class T>
__device__ __forceinline__ void store_elements(Box<T>& box, const Matrix<T>& out, int rows,
                                               int cols, int row, int col) {
  constexpr int BOX_COLS = Box<T>::PANEL_COLS;
#pragma unroll 2
  for (int i = threadIdx.x % WARP_SIZE; i < 16 * BOX_COLS; i += WARP_SIZE) {
    const int down = i / BOX_COLS, right = i % BOX_COLS;
    if (row + down >= rows || col + right >= cols) continue;
    out(row + down, col + right) = *box.at(down, right);
  }
}

// The most boxes that fit in `bytes` and that divide a row of `cols` results evenly; at least one.
template <class T>
constexpr int boxes_within(int bytes, int cols) {
  const int per_row = ceil_div(cols, Box<T>::PANEL_COLS);
  int boxes = per_row;
  while (boxes > 1 && (boxes * int(sizeof(Box<T>)) > bytes || per_row % boxes)) --boxes;
  return boxes;
}

// One warp's boxes, used in turn. It stores 16 rows of results, whose corner is (row, first_col).
template <class T, int BOX_COUNT>
struct TmaEpilogue {
  static constexpr int BOXES = BOX_COUNT, BOX_COLS = Box<T>::PANEL_COLS;

  Box<T> boxes[BOXES];

  template <int BLOCKS, class... Indices>
  __device__ __forceinline__ void store(const Sums (&results)[BLOCKS], const CUtensorMap& map,
                                        int row, int first_col, Indices... matrix) {
#pragma unroll
    for (int number = 0; number * BOX_COLS < 8 * BLOCKS; ++number) {
      ptx::tma_store_wait<BOXES - 1>();  // TMA has read the box's last contents
      const Box<T>& box = fill(number, results);
      if (ptx::elect_one()) {
        ptx::tma_store(map, row, first_col + start_of<BLOCKS>(number), &box, matrix...);
        ptx::tma_store_commit();
      }
    }
    // Without this, ptxas doubts that the lanes meet again. It then works out the main loop's
    // counters and descriptors in every lane, and not once per warp.
    __syncwarp();
  }

  // store() in two halves, for results that fill the boxes exactly.
  __device__ __forceinline__ void fill_all(const Sums (&results)[BOXES * BOX_COLS / 8]) {
    ptx::tma_store_wait<0>();
#pragma unroll
    for (int number = 0; number < BOXES; ++number) fill(number, results);
  }

  __device__ __forceinline__ void store_box(int number, const CUtensorMap& map, int row,
                                            int first_col) {
    if (ptx::elect_one()) {
      ptx::tma_store(map, row, first_col + number * BOX_COLS, &boxes[number]);
      ptx::tma_store_commit();
    }
    __syncwarp();
  }

  // TMA writes only whole, aligned 16-byte chunks. To any other output the warp stores by itself.
  template <int BLOCKS>
  __device__ __forceinline__ void store_direct(const Sums (&results)[BLOCKS], const Matrix<T>& out,
                                               int rows, int cols, int row, int first_col) {
#pragma unroll
    for (int number = 0; number * BOX_COLS < 8 * BLOCKS; ++number) {
      const int col = first_col + start_of<BLOCKS>(number);
      store_elements(fill(number, results), out, rows, cols, row, col);
    }
  }

 private:
  // Where the results are no whole number of boxes, the last one repeats some of the one before.
  template <int BLOCKS>
  static __device__ __forceinline__ int start_of(int number) {
    constexpr int LAST = 8 * BLOCKS - BOX_COLS;
    return number * BOX_COLS < LAST ? number * BOX_COLS : LAST;
  }

  template <int BLOCKS>
  __device__ __forceinline__ Box<T>& fill(int number, const Sums (&results)[BLOCKS]) {
    Box<T>& box = boxes[number % BOXES];
    __syncwarp();
    fill_box(box, &results[start_of<BLOCKS>(number) / 8]);
    ptx::fence_for_async();
    __syncwarp();
    return box;
  }
};
