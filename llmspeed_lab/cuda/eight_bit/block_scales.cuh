// The scales of a block-scaled FP8 product: their way through a slot, and their use on CUDA cores.
#pragma once
#include "../common/fragment.cuh"
#include "../common/matrix.cuh"

// A step's tiles with their scales. B_ROWS is how many rows of b share one: 128 or 1.
template <class Tiles, int TILE_M, int TILE_N, int B_ROWS>
struct ScaledSlot {
  static constexpr int B_SCALES = ceil_div(TILE_N, B_ROWS);

  Tiles tiles;
  float a_scales[TILE_M], b_scales[B_SCALES];
};

// A warp's copy of the scales of up to COUNT rows. All the loads start before the first store.
template <int COUNT>
struct ScaleColumn {
  static constexpr int PER_LANE = ceil_div(COUNT, WARP_SIZE);
  float own[PER_LANE];

  __device__ __forceinline__ ScaleColumn(const Matrix<const float>& scales, int first, int end,
                                         int step) {
    const int row = first + threadIdx.x % WARP_SIZE;
    const float* scale = &scales(row, step);
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i, scale += WARP_SIZE * scales.row_stride) {
      own[i] = row + i * WARP_SIZE < min(end, first + COUNT) ? *scale : 0;
    }
  }

  __device__ __forceinline__ void store(float (&shared)[COUNT]) const {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      if (lane + i * WARP_SIZE < COUNT) shared[lane + i * WARP_SIZE] = own[i];
    }
  }
};

// For each of a tile's PARTS, the scales of a lane's two rows. Where b has one scale for the whole
// part, times that.
template <int PARTS>
struct RowScales {
  float of_part[PARTS][2];

  template <class Tiles, int TILE_M, int TILE_N, int B_ROWS>
  __device__ __forceinline__ RowScales(const ScaledSlot<Tiles, TILE_M, TILE_N, B_ROWS>& slot,
                                       int warp) {
    const int row = 16 * warp + threadIdx.x % WARP_SIZE / 4;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const float of_block = B_ROWS == 1 ? 1 : slot.b_scales[part];
      of_part[part][0] = slot.a_scales[row] * of_block;
      of_part[part][1] = slot.a_scales[row + 8] * of_block;
    }
  }
};

// Promotion: totals += partial * a's scale * b's scale, in FP32 on CUDA cores. A lane has two
// rows, and in each two columns out of every eight. It goes row by row, because a scale that the
// instruction before has used need not be read from its register again.
template <int BLOCKS>
__device__ __forceinline__ void add_scaled(Sums* totals, const Sums (&partial)[BLOCKS],
                                           const float (&of_rows)[2]) {
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) {
    const int row = i / (2 * BLOCKS), j = i % (2 * BLOCKS) / 2, e = 2 * row + i % 2;
    totals[j].at[e] = fmaf(partial[j].at[e], of_rows[row], totals[j].at[e]);
  }
}

// The same where every column has a scale of its own, which takes twice the instructions.
template <int BLOCKS>
__device__ __forceinline__ void add_scaled(Sums* totals, const Sums (&partial)[BLOCKS],
                                           const float (&of_rows)[2], const float* of_columns) {
#pragma unroll
  for (int j = 0; j < BLOCKS; ++j) {
    const Vector<float, 2> of_pair = vector_at<2>(of_columns + 8 * j + threadIdx.x % 4 * 2);
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      totals[j].at[e] = fmaf(partial[j].at[e] * of_rows[e / 2], of_pair.at[e % 2], totals[j].at[e]);
    }
  }
}
