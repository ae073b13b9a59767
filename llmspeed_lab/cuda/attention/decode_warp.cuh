// One warp's part in decoding: the online softmax of 8 or 16 query heads, a step of keys at a time.
#pragma once
#include <float.h>

#include "cache_reader.cuh"
#include "partial_attention.cuh"
#include "scores.cuh"

// A block takes QUERIES query heads that share a key head, and a warp up to 16 of them. The warps
// that it takes to cover them all are a team. They go through the same keys, and the block's teams
// through different ones.
template <int DIM_, int FACTORS_, int QUERIES_, int WARPS_, int KEYS_, int SLOTS_>
struct DecodeShape {
  static constexpr int DIM = DIM_, QUERIES = QUERIES_;
  static constexpr int KEYS = KEYS_;    // of a step
  static constexpr int SLOTS = SLOTS_;  // of the pipeline in shared memory; 0 for none
  // 0 for keys and values in Element, and otherwise the floats that an FP8 token has: 1 for a
  // scale, 2 for a scale and a shift.
  static constexpr int FACTORS = FACTORS_;
  static constexpr bool IS_FP8 = FACTORS > 0;

  static constexpr int TILES = QUERIES > 8 && DIM < 256 ? 2 : 1;  // of 8 heads, in a warp
  static constexpr int TEAM_WARPS = ceil_div(QUERIES, 8 * TILES), TEAMS = WARPS_ / TEAM_WARPS;
  static constexpr int BLOCK_THREADS = WARPS_ * WARP_SIZE;
  static_assert(TEAMS > 0, "so many heads need more warps");

  using Operand = typename OperandOf<IS_FP8>::Type;
  using KeyPart = RowPart<DIM, 4, IS_FP8>;    // lane l has key l / 4 of every 8
  using ValuePart = RowPart<DIM, 8, IS_FP8>;  // and the two neighbours from key 2 (l % 4) on
  using Factors = Vector<float, IS_FP8 ? FACTORS : 1>;

  static __device__ __forceinline__ int team() { return threadIdx.x / (TEAM_WARPS * WARP_SIZE); }
  static __device__ __forceinline__ int first_head() {  // of this warp, within the block
    return threadIdx.x / WARP_SIZE % TEAM_WARPS * 8 * TILES;
  }
};

__device__ __forceinline__ int lane_row() { return threadIdx.x % WARP_SIZE / 4; }
__device__ __forceinline__ int lane_pair() { return threadIdx.x % 4; }

// Scores have a head in each row, and outputs have one in each column.
__device__ __forceinline__ float from_row_to_column(float value, int e) {
  return __shfl_sync(ALL_LANES, value, 4 * (2 * lane_pair() + e));
}

// The lane's part of one head's query, in the order in which it will have the keys.
template <class Shape>
struct Query {
  using KeyPart = typename Shape::KeyPart;
  uint32_t pairs[KeyPart::VALUES / 2];
  float unit = 1, total = 0;  // for FP8: what `pairs` are in units of, and the sum of the row

  __device__ __forceinline__ void load(const Element* row) {
#pragma unroll
    for (int i = 0; i < KeyPart::VALUES; i += 8) {
      const Element* first = row + KeyPart::column_of(lane_pair(), i);
      const Vector<uint32_t, 4> words = vector_at<4>(reinterpret_cast<const uint32_t*>(first));
#pragma unroll
      for (int n = 0; n < 4; ++n) pairs[i / 2 + n] = words.at[n];
    }
    if constexpr (Shape::IS_FP8) convert_to_fp16();
  }

 private:
  __device__ __forceinline__ void convert_to_fp16() {
    Vector<float, 2> x[KeyPart::VALUES / 2];
    float largest = 0;
#pragma unroll
    for (int i = 0; i < KeyPart::VALUES / 2; ++i) {
      x[i] = to_float(same_bits_as<Vector<Element, 2>>(pairs[i]));
      largest = fmaxf(largest, fmaxf(fabsf(x[i].at[0]), fabsf(x[i].at[1])));
      total += x[i].at[0] + x[i].at[1];
    }
    // A power of two, which brings a BF16 query into FP16's range and changes none of its bits.
    const uint32_t bits = same_bits_as<uint32_t>(fmaxf(max_over_lanes<4>(largest), 0x1p-100f));
    unit = same_bits_as<float>(bits & 0x7f800000) * 0x1p-14f;
    total = sum_over_lanes<4>(total);
    const float inverse = 1 / unit;
#pragma unroll
    for (int i = 0; i < KeyPart::VALUES / 2; ++i) {
      pairs[i] = pack_pair<fp16>(x[i].at[0] * inverse, x[i].at[1] * inverse);
    }
  }
};

// A lane's share of one step's keys and values.
template <class Shape>
struct KvStep {
  static constexpr int OWN = Shape::KEYS / 4;  // the keys whose scores and values this lane has

  typename Shape::KeyPart keys[Shape::KEYS / 8];
  typename Shape::ValuePart values[OWN];
  typename Shape::Factors k_factors[OWN], v_factors[OWN];

  static __device__ __forceinline__ int own_key(int i) {
    return i / 2 * 8 + 2 * lane_pair() + i % 2;
  }
};

template <int COUNT>
__device__ __forceinline__ float scale_of(const Vector<float, COUNT>& factors) {
  return factors.at[0];
}

template <int COUNT>
__device__ __forceinline__ float shift_of(const Vector<float, COUNT>& factors) {
  return COUNT == 2 ? factors.at[COUNT - 1] : 0;
}

// The attention of 8 heads over the warp's keys so far.
template <class Shape>
struct Running {
  static constexpr int OWN = KvStep<Shape>::OWN;
  Sums outputs[Shape::DIM / 16] = {};  // transposed, so that 8 heads fill a fragment
  float max = -INFINITY, sum = 0;
  // For FP8. A weight carries its value's scale, as a share of the largest so far, and the values'
  // shifts are added up by themselves.
  float largest_scale = FLT_MIN, shifts = 0;
  static constexpr float HEADROOM = 0x1p14f;  // which keeps small weights out of FP16's subnormals

  __device__ __forceinline__ void make_weights(float (&scores)[OWN], const KvStep<Shape>& step) {
    float new_max = max, new_scale = largest_scale;
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      new_max = fmaxf(new_max, scores[i]);
      if constexpr (Shape::IS_FP8) new_scale = fmaxf(new_scale, scale_of(step.v_factors[i]));
    }
    new_max = max_over_lanes<4>(new_max);
    float correction = ptx::exp2(max - shift_for(new_max));
    max = new_max;
    sum *= correction;
    if constexpr (Shape::IS_FP8) {
      new_scale = max_over_lanes<4>(new_scale);
      shifts *= correction;
      correction *= __fdividef(largest_scale, new_scale);
      largest_scale = new_scale;
    }
    const float by_column[2] = {from_row_to_column(correction, 0),
                                from_row_to_column(correction, 1)};
#pragma unroll
    for (int i = 0; i < Shape::DIM / 4; ++i) outputs[i / 4].at[i % 4] *= by_column[i % 2];

#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      scores[i] = ptx::exp2(scores[i] - shift_for(max));
      sum += scores[i];
      if constexpr (Shape::IS_FP8) {
        shifts += scores[i] * shift_of(step.v_factors[i]);
        scores[i] *= __fdividef(scale_of(step.v_factors[i]), largest_scale) * HEADROOM;
      }
    }
  }

  __device__ __forceinline__ void store(Partial<Shape::DIM>* partials) const {
    const float all_sum = sum_over_lanes<4>(sum), all_shifts = sum_over_lanes<4>(shifts);
    const float unit = Shape::IS_FP8 ? largest_scale / HEADROOM : 1;
    if (lane_pair() == 0) partials[lane_row()].max = max, partials[lane_row()].sum = all_sum;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const float shift = from_row_to_column(all_shifts, e);
#pragma unroll
      for (int i = 0; i < Shape::ValuePart::VALUES; i += 4) {
        Vector<float, 4> four;
#pragma unroll
        for (int n = 0; n < 4; ++n)
          four.at[n] = outputs[(i + n) / 2].at[n % 2 * 2 + e] * unit + shift;
        // In the lanes' order, which has no bank conflicts. write_results() undoes it.
        vector_at<4>(&partials[2 * lane_pair() + e].outputs[8 * i + 4 * lane_row()]) = four;
      }
    }
  }
};

template <class Shape>
struct WarpAttention {
  using Operand = typename Shape::Operand;
  static constexpr int TILES = Shape::TILES, OWN = KvStep<Shape>::OWN;
  Query<Shape> q[TILES];
  Running<Shape> running[TILES];

  // Rows past the block's last query repeat that one.
  __device__ __forceinline__ WarpAttention(const AttentionParams& p, int sequence, int first_head,
                                           int heads) {
#pragma unroll
    for (int t = 0; t < TILES; ++t) {
      const int head = min(Shape::first_head() + 8 * t + lane_row(), heads - 1);
      q[t].load(p.q.matrix(sequence, first_head + head).data);
    }
  }

  // The step begins at key `first`. What it has besides the block's `keys` is masked.
  template <class BlockKeys>
  __device__ __forceinline__ void take(const AttentionParams& p, const KvStep<Shape>& step,
                                       int first, const BlockKeys& keys) {
    float scores[TILES][OWN];
    multiply_keys(scores, step);
#pragma unroll
    for (int t = 0; t < TILES; ++t) {
#pragma unroll
      for (int i = 0; i < OWN; ++i) {
        float dot = scores[t][i];
        if constexpr (Shape::IS_FP8) {
          // q . (scale * key + shift) = scale * (q . key) + shift * sum(q)
          const auto& key = step.k_factors[i];
          dot = dot * q[t].unit * scale_of(key) + shift_of(key) * q[t].total;
        }
        const float score = __fmul_rn(cap(dot, p), score_scale(p) * LOG2_E);
        scores[t][i] = keys.has(first + step.own_key(i)) ? score : -INFINITY;
      }
      running[t].make_weights(scores[t], step);
    }
    add_values(scores, step);
  }

 private:
  // The heads are the rows of the left operand. With one tile, its lower 8 rows are zeros.
  __device__ __forceinline__ void multiply_keys(float (&scores)[TILES][OWN],
                                                const KvStep<Shape>& step) const {
    const auto lower = [&](int i) { return TILES == 2 ? q[TILES - 1].pairs[i] : 0; };
#pragma unroll
    for (int j = 0; j < Shape::KEYS / 8; ++j) {
      Sums dots = {};
#pragma unroll
      for (int i = 0; i < Shape::KeyPart::VALUES / 2; i += 2) {
        const FragmentA queries = {{q[0].pairs[i], lower(i), q[0].pairs[i + 1], lower(i + 1)}};
        multiply_add<Operand>(dots, queries, step.keys[j].pair(2 * i),
                              step.keys[j].pair(2 * i + 2));
      }
#pragma unroll
      for (int e = 0; e < 2 * TILES; ++e) scores[e / 2][2 * j + e % 2] = dots.at[e];
    }
  }

  // outputs^T += values^T @ weights^T. A register of values^T holds one column of two keys.
  __device__ __forceinline__ void add_values(const float (&weights)[TILES][OWN],
                                             const KvStep<Shape>& step) {
#pragma unroll
    for (int key = 0; key < OWN; key += 4) {
#pragma unroll
      for (int i = 0; i < Shape::ValuePart::VALUES; i += 2) {
        FragmentA values;
#pragma unroll
        for (int n = 0; n < 4; n += 2) {
          const uint32_t even = step.values[key + n].pair(i),
                         odd = step.values[key + n + 1].pair(i);
          values.regs[n] = __byte_perm(even, odd, 0x5410);      // the two low halves
          values.regs[n + 1] = __byte_perm(even, odd, 0x7632);  // and the two high ones
        }
#pragma unroll
        for (int t = 0; t < TILES; ++t) {
          const float* four = &weights[t][key];
          multiply_add<Operand>(running[t].outputs[i / 2], values,
                                pack_pair<Operand>(four[0], four[1]),
                                pack_pair<Operand>(four[2], four[3]));
        }
      }
    }
  }
};
