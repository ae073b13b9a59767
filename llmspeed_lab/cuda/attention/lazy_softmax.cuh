// The online softmax of attention/flash_mma, with as few instructions as can be on its usual path.
//
// The shift need not be a row's maximum. Any number will do that keeps the weights in range, so it
// stays where it is until a score passes it by SLACK, and until then nothing has to be rescaled.
#pragma once
#include "../common/fragment.cuh"
#include "softmax.cuh"

// A lane has parts of two rows: the upper (0) and, 8 below it, the lower (1).
template <int BLOCKS>
__device__ __forceinline__ void scale_rows(Sums (&sums)[BLOCKS], float upper, float lower) {
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) {
    sums[i / 4].at[i % 4] = __fmul_rn(sums[i / 4].at[i % 4], i % 4 < 2 ? upper : lower);
  }
}

// The state of a lane's two rows.
struct LazySoftmax {
  float max[2] = {-INFINITY, -INFINITY};  // scaled, and up to SLACK below the true one
  float sum[2] = {};                      // over this lane's keys only, until the very end
  float correction[2];  // what the outputs have yet to be multiplied by, if `has_moved`
  bool has_moved = false, is_huge = false;

  // Turns scores into weights. If `masked`, the rows see only their first `seen` keys, less the
  // first `expired` if WINDOWED. Unless LAZY, the shift follows the maximum at every step.
  template <bool LAZY = true, bool WINDOWED = false, int BLOCKS>
  __device__ __forceinline__ void advance(Sums (&scores)[BLOCKS], float scale, bool masked,
                                          const int (&seen)[2], const int (&expired)[2] = {}) {
    // Usually the scale is left to the multiply-add that subtracts the shift.
    if (masked || is_huge || scale <= 0) {
      scale_rows(scores, scale, scale);
      scale = 1;
      mask<WINDOWED>(scores, seen, expired);
    }
    const float upper = largest(scores, 0), lower = largest(scores, 1);
    const float top[2] = {__fmul_rn(upper, scale), __fmul_rn(lower, scale)};
    has_moved = !LAZY || __any_sync(ALL_LANES, top[0] > max[0] + SLACK || top[1] > max[1] + SLACK);
    if (has_moved) {
      move_up(top);
      if (is_huge) {
        scale_rows(scores, scale, scale);
        scale = 1;
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; ++i) {
      float& score = scores[i / 4].at[i % 4];
      score = ptx::exp2(fmaf(score, scale, -shift_for(max[i % 4 / 2])));
      sum[i % 4 / 2] += score;
    }
  }

  template <int BLOCKS>
  __device__ __forceinline__ void correct(Sums (&outputs)[BLOCKS]) const {
    if (has_moved) scale_rows(outputs, correction[0], correction[1]);
  }

 private:
  static constexpr float SLACK = 6;  // so a weight is at most 64
  // The shift is a rounded product. Beyond this, an unrounded one would no longer cancel it.
  static constexpr float HUGE_SHIFT = 128;
  static constexpr int ROW_LANES = 4;

  template <bool WINDOWED, int BLOCKS>
  static __device__ __forceinline__ void mask(Sums (&scores)[BLOCKS], const int (&seen)[2],
                                              const int (&expired)[2]) {
    const int first_column = threadIdx.x % ROW_LANES * 2;
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; ++i) {
      const int key = i / 4 * 8 + i % 2, row = i % 4 / 2;
      const bool hidden =
          key >= seen[row] - first_column || (WINDOWED && key < expired[row] - first_column);
      if (hidden) scores[i / 4].at[i % 4] = -INFINITY;
    }
  }

  // In two chains, so that one's instructions can be issued while the other's are under way.
  template <int BLOCKS>
  static __device__ __forceinline__ float largest(const Sums (&scores)[BLOCKS], int lower) {
    float even = scores[0].at[2 * lower], odd = scores[0].at[2 * lower + 1];
#pragma unroll
    for (int j = 1; j < BLOCKS; ++j) {
      even = fmaxf(even, scores[j].at[2 * lower]);
      odd = fmaxf(odd, scores[j].at[2 * lower + 1]);
    }
    return fmaxf(even, odd);
  }

  __device__ __forceinline__ void move_up(const float (&top)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float new_max = fmaxf(max[row], max_over_lanes<ROW_LANES>(top[row]));
      correction[row] = ptx::exp2(max[row] - shift_for(new_max));
      max[row] = new_max;
      sum[row] *= correction[row];
    }
    is_huge = __any_sync(ALL_LANES,
                         fmaxf(fabsf(shift_for(max[0])), fabsf(shift_for(max[1]))) > HUGE_SHIFT);
  }
};
