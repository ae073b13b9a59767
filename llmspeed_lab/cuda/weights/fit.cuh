// How scales are chosen when weights are quantised. A thread has one group of them.
#pragma once
#include "../attention/softmax.cuh"
#include "group.cuh"

__device__ __forceinline__ float nearest_code(float weight, Affine affine, int largest) {
  if (affine.scale == 0) return 0;
  return fminf(fmaxf(rintf((weight - affine.offset) / affine.scale), 0), largest);
}

// The weight that is farthest from zero, with its sign.
template <int COUNT>
__device__ __forceinline__ float farthest(const float* weights) {
  float found = 0;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) found = fabsf(weights[i]) > fabsf(found) ? weights[i] : found;
  return found;
}

// Both searches try a few grids, slightly wider and narrower than the weights' range. Each gives
// codes, for which least squares gives the best line. The line with the least error wins.
constexpr int GRIDS = 9;
__device__ __forceinline__ float stretch(int grid) { return (grid - GRIDS / 2) * 0.25f; }

// For weight = scale * (code - middle).
template <int COUNT>
__device__ float best_scale(const float* weights, int middle) {
  const float reach = farthest<COUNT>(weights);
  float best = 0, most_explained = 0;
#pragma unroll 1
  for (int grid = 0; grid < GRIDS; ++grid) {
    const float step = -reach / (middle - 1 + 2 * stretch(grid));
    float products = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const float q = nearest_code(weights[i], {step, -middle * step}, 2 * middle - 1) - middle;
      products += q * weights[i], squares += q * q;
    }
    const float scale = products / squares, explained = scale * products;
    if (explained > most_explained) best = scale, most_explained = explained;
  }
  return best;
}

// For weight = scale * code + offset, with an offset that is not positive.
template <int COUNT>
__device__ Affine best_affine(const float* weights, int largest) {
  float low = 0, high = weights[0], total = 0;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    low = fminf(low, weights[i]), high = fmaxf(high, weights[i]), total += weights[i];
  }
  Affine best = {(high - low) / largest, low};
  float most_explained = 0;
#pragma unroll 1
  for (int grid = 0; grid < GRIDS; ++grid) {
    const float step = (high - low) / (largest + stretch(grid));
    const Affine tried = {step, low + step * stretch(grid) / 2};
    float codes = 0, products = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const float q = nearest_code(weights[i], tried, largest);
      codes += q, products += q * weights[i], squares += q * q;
    }
    const float spread = COUNT * squares - codes * codes;
    if (spread == 0) continue;
    Affine line = {(COUNT * products - codes * total) / spread};
    line.offset = (total - line.scale * codes) / COUNT;
    if (line.offset > 0) line = {products / squares, 0};
    const float explained = line.scale * products + line.offset * total;
    if (explained > most_explained) best = line, most_explained = explained;
  }
  return best;
}

// Eight neighbouring lanes have a block of 256. This FP16 step takes their largest to `steps`.
// It is rounded up, or a tiny block's would be coarse enough to clip them.
__device__ __forceinline__ uint16_t step_of_block(float own, int steps) {
  const float step = max_over_lanes<8>(own) / steps;
  const uint16_t bits = fp16_bits(step);
  return bits + (fp16_at(bits) < step);
}

__device__ __forceinline__ int in_steps(float value, uint16_t step, int least, int most) {
  return fp16_at(step) == 0 ? 0 : fminf(fmaxf(rintf(value / fp16_at(step)), least), most);
}
