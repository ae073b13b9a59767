// What attention/backward is asked to do, and one block's part of it.
//
// The two passes are mirror images. A block owns some rows of two matrices, and steps through the
// rows of two others:
//
//                owns      steps through   own @ step^T gives   and then
//   by queries   q, dout   k, v            S,   dP              dq += dS @ k
//   by keys      k, v      q, dout         S^T, dP^T            dk += dS^T @ q, dv += P^T @ dout
//
// So one kernel serves both, and knows its operands only as `qk` (q or k) and `vo` (v or dout).
// The single pass of backward_one_pass.cuh is by keys too.
#pragma once
#include "../common/ptx.cuh"
#include "mask.cuh"
#include "scores.cuh"
#include "tile_scheduler.cuh"

// What turns a query's scores into P, and its dP into dS.
struct alignas(8) RowTerms {
  float lse, delta;  // lse is in units of log 2

  // For a query that sees no key, or lies beyond the last: all its weights come out as 0.
  static __device__ __forceinline__ RowTerms weightless() { return {INFINITY, 0}; }

  // Beyond 2^20, the rounding of lse alone could make a weight overflow, so it errs upwards.
  static __device__ __forceinline__ RowTerms of(float natural_lse, float delta) {
    if (natural_lse == -INFINITY) return weightless();
    const float lse = natural_lse * LOG2_E;
    return {lse + fmaxf(fabsf(lse) * 0x1p-20f - 1, 0), delta};
  }
};

__device__ __forceinline__ float weight_of(float score, float scale, float lse) {
  return ptx::exp2(fmaf(score, scale * LOG2_E, -lse));
}

// The derivative of tanh, from its result: a soft cap's share of dS. A hidden score, -inf, gets 0.
__device__ __forceinline__ float slope_of_cap(float capped) {
  return HAS_SOFTCAP ? __saturatef(fmaf(-capped, capped, 1)) : 1;
}

// families/attention/backward/call.py packs the same fields.
struct BackwardParams {
  AttentionParams forward;  // with its out and lse, which are only read
  Heads<const Element> grad_out;
  Heads<Element> grad_q, grad_k, grad_v;
  const float* grad_lse;  // laid out like lse, or null
  float* grad_sinks;      // if there are sinks

  __device__ __forceinline__ RowTerms* row_terms() const {
    return static_cast<RowTerms*>(forward.workspace);
  }
};

template <class T>
struct Operands {
  T qk, vo;
};

// A tile of the rows that a block steps through.
struct Step {
  int head, first;
};

// Where a row's hidden pairs begin, on either side.
struct Edges {
  int diagonal, window;
};

constexpr int DQ = 1, DK = 2, DV = 4;

// One block's part in the pass that makes these GRADIENTS. It owns OWN_ROWS rows, and has up to
// STEPS_HELD steps of STEP_ROWS in shared memory. WIDTH is the head dimension, rounded up.
template <int GRADIENTS, int OWN_ROWS, int STEP_ROWS, int STEPS_HELD, int WIDTH>
struct Pass {
  static constexpr bool BY_KEYS = GRADIENTS != DQ, MAKES_ALL = GRADIENTS == (DQ | DK | DV);
  static constexpr bool MAKES_QK = (GRADIENTS & (DQ | DK)) != 0, MAKES_V = (GRADIENTS & DV) != 0;
  static constexpr int OWN = OWN_ROWS, STEP = STEP_ROWS, SLOTS = STEPS_HELD, DIM = WIDTH;
  static constexpr HeadRows OWN_SIDE = BY_KEYS ? HeadRows::KEYS : HeadRows::QUERIES;

  const BackwardParams& p;
  MaskedHead mask;  // for its bounds, which all heads share
  int sequence, own_head, first_own;
  int first_live, end_live;  // no pair has an own row outside these, and their sums may be NaN
  int first_head, heads;     // to step through: a key head meets every query head of its group
  int first_other, end_other;

  static __host__ __device__ __forceinline__ int own_heads(const AttentionParams& a) {
    return BY_KEYS ? a.kv_heads : a.heads;
  }
  static __host__ __device__ __forceinline__ int own_length(const AttentionParams& a) {
    return BY_KEYS ? a.kv_len : a.q_len;
  }
  static unsigned blocks(const AttentionParams& a) {
    return a.batch * own_heads(a) * count_tiles<OWN_SIDE>(a, OWN);
  }

  // For a kernel with a block for each tile.
  __device__ __forceinline__ explicit Pass(const BackwardParams& p)
      : Pass(p, longest_first<OWN_SIDE>(p.forward, blockIdx.x, OWN)) {}

  __device__ __forceinline__ Pass(const BackwardParams& p, NumberedTile tile) : p(p) {
    const AttentionParams& a = p.forward;
    sequence = unsigned(tile.head_index) / own_heads(a);
    own_head = unsigned(tile.head_index) % own_heads(a);
    const HeadTile found = find_tile<OWN_SIDE>(a, sequence * a.heads, tile.tile, OWN);
    mask = found.head;
    first_own = found.first_row;
    const int group = a.heads / a.kv_heads;
    if constexpr (BY_KEYS) {
      first_live = max(first_own, mask.first_key_of(mask.first_query));
      end_live = min(first_own + OWN, end_of_keys());
      first_head = own_head * group;
      heads = group;
      first_other = mask.first_query_of(first_live);
      end_other = first_live < end_live ? mask.end_query_of(end_live - 1) : first_other;
      // Blocks that add to the same dq must cut the queries into the same steps.
      if (MAKES_ALL && first_other < end_other) first_other -= first_other % STEP;
    } else {
      first_live = first_own;
      end_live = min(first_own + OWN, mask.end_query);
      first_head = own_head / group;
      heads = 1;
      first_other = mask.first_key_of(first_own);
      end_other = max(mask.end_key_of(end_live - 1), first_other);
    }
  }

  // No query of the sequence sees a key from here on.
  __device__ __forceinline__ int end_of_keys() const { return mask.end_key_of(mask.end_query - 1); }

  // The block writes its own rows up to here: those of padding too, but not the next sequence's.
  __device__ __forceinline__ int end_own() const {
    if (!IS_PACKED) return own_length(p.forward);
    return BY_KEYS ? mask.end_key : mask.end_query;
  }

  __device__ __forceinline__ int steps_per_head() const {
    return ceil_div(end_other - first_other, STEP);
  }
  __device__ __forceinline__ int steps() const { return heads * steps_per_head(); }
  __device__ __forceinline__ Step first_step() const { return {first_head, first_other}; }
  __device__ __forceinline__ Step after(Step step) const {
    if (BY_KEYS && step.first + STEP >= end_other) return {step.head + 1, first_other};
    return {step.head, step.first + STEP};
  }

  __device__ __forceinline__ bool is_live(int own) const {
    return first_live <= own && own < end_live;
  }

  // A key is seen by the queries from the diagonal on, and a query sees the keys before it. A
  // window gives each a second edge.
  __device__ __forceinline__ Edges edges_of(int own) const {
    if (MAKES_ALL && own >= end_live) return {end_other + STEP};  // or it would reach dq
    const int diagonal = BY_KEYS ? own - mask.causal_offset : own + mask.causal_offset + 1;
    if (BY_KEYS) return {diagonal, diagonal + mask.window};
    return {min(end_other, diagonal), diagonal - mask.window};
  }
  static __device__ __forceinline__ bool is_future(int other, Edges edges) {
    return BY_KEYS ? other < edges.diagonal : other >= edges.diagonal;
  }
  static __device__ __forceinline__ bool is_expired(int other, Edges edges) {
    return HAS_WINDOW && (BY_KEYS ? other >= edges.window : other < edges.window);
  }
  static __device__ __forceinline__ bool is_hidden(int other, Edges edges) {
    return is_future(other, edges) || is_expired(other, edges);
  }

  // Whether the mask cuts through this step, for any of `count` own rows.
  __device__ __forceinline__ bool is_masked(int own, int count, Step step) const {
    const Edges top = edges_of(own), bottom = edges_of(own + count - 1);
    const int left = step.first, right = step.first + STEP - 1;
    return BY_KEYS ? is_future(left, bottom) || is_expired(right, top)
                   : is_future(right, top) || is_expired(left, bottom);
  }

  __device__ __forceinline__ RowTerms terms_of(int head, int query) const {
    const AttentionParams& a = p.forward;
    if (query >= mask.end_query) return RowTerms::weightless();
    return p.row_terms()[(sequence * a.heads + head) * a.q_len + query];
  }

  __device__ __forceinline__ auto own_rows() const { return matrices(BY_KEYS, own_head); }
  __device__ __forceinline__ auto rows_of(Step step) const { return matrices(!BY_KEYS, step.head); }
  __device__ __forceinline__ Matrix<Element> grad_qk() const {
    return (BY_KEYS ? p.grad_k : p.grad_q).matrix(sequence, own_head);
  }
  __device__ __forceinline__ Matrix<Element> grad_v() const {
    return p.grad_v.matrix(sequence, own_head);
  }

 private:
  __device__ __forceinline__ Operands<Matrix<const Element>> matrices(bool keys, int head) const {
    const AttentionParams& a = p.forward;
    if (keys) return {a.k.matrix(sequence, head), a.v.matrix(sequence, head)};
    return {a.q.matrix(sequence, head), p.grad_out.matrix(sequence, head)};
  }
};
