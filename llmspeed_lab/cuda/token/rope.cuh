// What a head of q or k goes through before attention: Qwen3's RMSNorm, and the rotation (RoPE).
#pragma once
#include "../attention/softmax.cuh"
#include "../common/packed.cuh"

// engine/kernels/rope.py packs the same fields.
struct Rotation {
  const float* table;              // [positions, 2, head_dim / 2]: the cosines, then the sines
  const Element *q_gain, *k_gain;  // null if the heads have no norm
  float eps;
  int norm_width;  // the model's head_dim, which zeros may have been added to
};

// DIM / 8 neighbouring lanes hold a head, eight values each. Value i turns with value i + DIM / 2.
template <int DIM>
struct Rope {
  static constexpr int LANES = DIM / 8;
  using Values = Vector<float, 8>;

  int col;
  Values cos, sin;

  __device__ __forceinline__ Rope(const Rotation& rotation, int64_t position)
      : col(threadIdx.x % LANES * 8) {
    const float* angles = rotation.table + position * DIM + col % (DIM / 2);
    cos = vector_at<8>(angles);
    sin = vector_at<8>(angles + DIM / 2);
  }

  __device__ __forceinline__ Values normalized(Values x, Packed<Element, 8> gain,
                                               const Rotation& rotation) const {
    float squares = 0;
#pragma unroll
    for (float value : x.at) squares += value * value;
    const float scale = rsqrtf(sum_over_lanes<LANES>(squares) / rotation.norm_width + rotation.eps);
    const Values gains = gain.floats();
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] *= scale * gains.at[i];
    return x;
  }

  __device__ __forceinline__ Vector<Element, 8> rotated(Values x) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float partner = __shfl_xor_sync(ALL_LANES, x.at[i], LANES / 2);
      x.at[i] = x.at[i] * cos.at[i] + (col < DIM / 2 ? -partner : partner) * sin.at[i];
    }
    return from_float<Element>(x);
  }
};

// One layer's keys or values: [sequences, kv_heads, n_ctx, DIM].
struct LayerCache {
  Element *keys, *values;  // null for an FP8 cache, which a kernel of its own fills
  int n_ctx;

  template <int DIM>
  __device__ __forceinline__ int64_t offset(int64_t head, int64_t position) const {
    return (head * n_ctx + position) * DIM;
  }
};
