// The epilogue of a kernel that computes the transpose of its output. A warp's 16 rows are then 16
// columns, too narrow for a box, so the four warps of a warpgroup fill their boxes together.
#pragma once
#include "epilogue.cuh"
#include "wgmma_ptx.cuh"

namespace ptx {

// stmatrix, with each of the four matrices transposed on the way.
__device__ __forceinline__ void stmatrix_transposed(void* row, const uint32_t (&regs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(regs[0]), "r"(regs[1]), "r"(regs[2]), "r"(regs[3])
               : "memory");
}

}  // namespace ptx

// 16-bit results, whose corner in the output is (row, col). `warps` are the warpgroup's epilogues.
// In each round they hold 64 rows of the output, of which each warp stores its own box.
template <class T, int BOXES, int BLOCKS>
__device__ __forceinline__ void store_transposed(TmaEpilogue<T, BOXES>* warps,
                                                 const Sums (&results)[BLOCKS],
                                                 const CUtensorMap& map, int row, int col,
                                                 int warp) {
  const int lane = threadIdx.x % WARP_SIZE, own = warp % 4, barrier = 1 + warp / 4;
#pragma unroll
  for (int round = 0; 8 * round < BLOCKS; ++round) {
    ptx::tma_store_wait<BOXES - 1>();
    ptx::named_barrier_sync(barrier, WARPGROUP_SIZE);  // the four boxes' last contents have left
#pragma unroll
    for (int j = 8 * round; j < 8 * round + 8 && j < BLOCKS; j += 2) {
      uint32_t regs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &results[j + i / 2].at[i % 2 * 2];
        regs[i] = pack_pair<T>(pair[0], pair[1]);
      }
      Box<T>& box = warps[j / 2 % 4].boxes[round % BOXES];
      ptx::stmatrix_transposed(box.at(lane / 16 * 8 + lane % 8, 16 * own + lane / 8 % 2 * 8), regs);
    }
    ptx::fence_for_async();
    ptx::named_barrier_sync(barrier, WARPGROUP_SIZE);
    if (ptx::elect_one()) {
      const int down = 64 * round + 16 * own;
      if (down < 8 * BLOCKS) ptx::tma_store(map, row + down, col, &warps[own].boxes[round % BOXES]);
      ptx::tma_store_commit();
    }
    __syncwarp();
  }
}

// A warp's 16 rows, straight from its registers. Eight lanes write neighbours of a transposed
// output.
template <class T, int BLOCKS>
__device__ __forceinline__ void store_from_registers(const Sums (&results)[BLOCKS],
                                                     const Matrix<T>& out, int rows, int cols,
                                                     int first_row, int first_col) {
  const int lane = threadIdx.x % WARP_SIZE, row = first_row + lane / 4,
            col = first_col + lane % 4 * 2;
  T* column = &out(row, col);
#pragma unroll
  for (int i = 0; i < 2 * BLOCKS; ++i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row + 8 * half >= rows || col + i / 2 * 8 + i % 2 >= cols) continue;
      column[8 * half * out.row_stride] = from_float<T>(results[i / 2].at[2 * half + i % 2]);
    }
    column += (i % 2 ? 7 : 1) * out.col_stride;
  }
}
