// Two changes to a row of scores: the soft cap, and the sink. Without them, all this is nothing.
#pragma once
#include "../common/ptx.cuh"
#include "params.cuh"
#include "softmax.cuh"
#include "variants.cuh"

// A capped score is softcap * tanh(scale * q.k / softcap). cap() takes q.k as far as the tanh, and
// from there on the cap stands where the scale would.
__device__ __forceinline__ float score_scale(const AttentionParams& p) {
  return HAS_SOFTCAP ? p.softcap : p.scale;
}

// The hardware's tanh is good to 11 bits, so under a cap of 50 a score could be off by 0.02, and
// its weight by 2%. This polynomial is good to 20 bits, and leaves the special function units to
// the softmax. Most scores are within its reach.
constexpr float TANH_POLYNOMIAL_REACH = 0.5f;

__device__ __forceinline__ float tanh_near_zero(float x) {
  const float square = x * x;
  return x * fmaf(fmaf(fmaf(-0.044750263f, square, 0.13205349f), square, -0.33328159f), square, 1);
}

// 1 - 2 / (e^2x + 1), but for where that would cancel.
__device__ __forceinline__ float tanh_anywhere(float x) {
  const float far = 1 - __fdividef(2, ptx::exp2(2 * LOG2_E * x) + 1);
  return fabsf(x) <= TANH_POLYNOMIAL_REACH ? tanh_near_zero(x) : far;
}

// On CUDA cores, whose results may be FP32.
__device__ __forceinline__ float cap(float product, const AttentionParams& p) {
  return HAS_SOFTCAP ? tanhf(product * (p.scale / p.softcap)) : product;
}

template <int ROWS, int KEYS>
__device__ __forceinline__ void cap(float (&products)[ROWS][KEYS], const AttentionParams& p) {
#pragma unroll
  for (int i = 0; i < ROWS * KEYS; ++i) {
    products[i / KEYS][i % KEYS] = cap(products[i / KEYS][i % KEYS], p);
  }
}

// A warp's products, on tensor cores. All its lanes call this.
template <class Sums, int BLOCKS>
__device__ __forceinline__ void cap(Sums (&products)[BLOCKS], const AttentionParams& p) {
  if constexpr (HAS_SOFTCAP) {
    const float factor = __fdividef(p.scale, p.softcap);
    float largest[2] = {};  // two chains, so that neither waits for itself
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; ++i) {
      float& x = products[i / 4].at[i % 4];
      x *= factor;
      largest[i % 2] = fmaxf(largest[i % 2], fabsf(x));
    }
    const auto apply = [&](auto function) {
#pragma unroll
      for (int i = 0; i < 4 * BLOCKS; ++i) {
        products[i / 4].at[i % 4] = function(products[i / 4].at[i % 4]);
      }
    };
    if (__any_sync(ALL_LANES, fmaxf(largest[0], largest[1]) > TANH_POLYNOMIAL_REACH)) {
      apply([](float x) { return tanh_anywhere(x); });
    } else {
      apply([](float x) { return tanh_near_zero(x); });
    }
  }
}

// What a row's softmax comes to: the factor for its outputs, and its natural log-sum-exp.
struct RowTotal {
  float normalizer, lse;
};

// The sink has no value, so it can join when the keys are done: it only takes its share of the
// weight. Joining first, a high sink would push every weight below what 16 bits can hold.
// The head may be numbered through the whole batch.
__device__ __forceinline__ RowTotal with_sink(RowTotal keys, const AttentionParams& p, int head) {
  if constexpr (!HAS_SINKS) return keys;
  const float sink = p.sinks[head % p.heads], shift = shift_for(fmaxf(keys.lse, sink));
  const float of_keys = expf(keys.lse - shift), sum = of_keys + expf(sink - shift);
  return {sum == 0 ? 0 : keys.normalizer * __fdividef(of_keys, sum), shift + logf(sum)};
}
