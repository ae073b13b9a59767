// Attention over some of the keys, and how two such parts merge: it is the online softmax's step.
#pragma once
#include "../common/ptx.cuh"
#include "softmax.cuh"

// One query's part, not yet divided by `sum`. Its log-sum-exp is max + log2(sum); the two are kept
// apart, because beside a huge maximum the other term would be rounded away.
template <int DIM>
struct alignas(16) Partial {
  float outputs[DIM];
  float max, sum;
};

// A quad: four of a Partial's outputs, in one thread.
struct Merged {
  Vector<float, 4> outputs = {};
  float max = -INFINITY, sum = 0;

  template <int DIM>
  static __device__ __forceinline__ Merged of(const Partial<DIM>& part, int quad) {
    return {vector_at<4>(&part.outputs[4 * quad]), part.max, part.sum};
  }

  __device__ __forceinline__ void add(const Merged& theirs) {
    const float new_max = fmaxf(max, theirs.max), shift = shift_for(new_max);
    const float own_factor = ptx::exp2(max - shift), their_factor = ptx::exp2(theirs.max - shift);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      outputs.at[i] = own_factor * outputs.at[i] + their_factor * theirs.outputs.at[i];
    }
    sum = own_factor * sum + their_factor * theirs.sum;
    max = new_max;
  }

  // A sink is a part with one score and no value.
  __device__ __forceinline__ void add_sink(float score) {
    const float new_max = fmaxf(max, score), shift = shift_for(new_max);
    const float correction = ptx::exp2(max - shift);
#pragma unroll
    for (float& output : outputs.at) output *= correction;
    sum = correction * sum + ptx::exp2(score - shift);
    max = new_max;
  }

  template <int DIM>
  __device__ __forceinline__ void store(Partial<DIM>& part, int quad) const {
    vector_at<4>(&part.outputs[4 * quad]) = outputs;
    if (quad == 0) part.max = max, part.sum = sum;
  }
};
