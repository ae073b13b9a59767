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
#pragma once
#include "../common/ptx.cuh"
#include "params.cuh"
#include "softmax.cuh"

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

// families/attention/backward/call.py packs the same fields.
struct BackwardParams {
  AttentionParams forward;  // with its out and lse, which are only read
  Heads<const Element> grad_out;
  Heads<Element> grad_q, grad_k, grad_v;
  const float* grad_lse;  // laid out like lse, or null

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

constexpr int DQ = 1, DK = 2, DV = 4;

// One block's part in the pass that makes these GRADIENTS. It owns OWN_ROWS rows, and has up to
// STEPS_HELD steps of STEP_ROWS in shared memory. WIDTH is the head dimension, rounded up.
template <int GRADIENTS, int OWN_ROWS, int STEP_ROWS, int STEPS_HELD, int WIDTH>
struct Pass {
  static constexpr bool BY_KEYS = GRADIENTS != DQ;
  static constexpr bool MAKES_QK = (GRADIENTS & (DQ | DK)) != 0, MAKES_V = (GRADIENTS & DV) != 0;
  static constexpr int OWN = OWN_ROWS, STEP = STEP_ROWS, SLOTS = STEPS_HELD, DIM = WIDTH;

  const BackwardParams& p;
  int sequence, own_head, first_own;
  int first_live, end_live;  // own rows outside these are padding: their sums may be NaN
  int first_head, heads;     // to step through: a key head meets every query head of its group
  int first_other, end_other;

  static __host__ __device__ __forceinline__ int own_heads(const AttentionParams& a) {
    return BY_KEYS ? a.kv_heads : a.heads;
  }
  static __host__ __device__ __forceinline__ int own_length(const AttentionParams& a) {
    return BY_KEYS ? a.kv_len : a.q_len;
  }
  static unsigned blocks(const AttentionParams& a) {
    return a.batch * own_heads(a) * ceil_div(own_length(a), OWN);
  }

  __device__ __forceinline__ explicit Pass(const BackwardParams& p) : p(p) {
    const AttentionParams& a = p.forward;
    take_tile(a);
    const int group = a.heads / a.kv_heads;
    const Head head = find_head(a, sequence * a.heads);  // for its bounds, which all heads share
    if constexpr (BY_KEYS) {
      first_live = max(first_own, head.first_key);
      end_live = min(first_own + OWN, head.end_key_of(a.q_len - 1));
      first_head = own_head * group;
      heads = group;
      first_other = max(first_live - a.causal_offset, 0);
      end_other = first_live < end_live ? a.q_len : first_other;
    } else {
      first_live = first_own;
      end_live = min(first_own + OWN, a.q_len);
      first_head = own_head / group;
      heads = 1;
      first_other = head.first_key;
      end_other = max(head.end_key_of(end_live - 1), first_other);
    }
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

  // A key is seen by the queries from its edge on. A query sees the keys before its edge.
  __device__ __forceinline__ int edge_of(int own) const {
    const int offset = p.forward.causal_offset;
    return BY_KEYS ? own - offset : min(end_other, own + offset + 1);
  }
  static __device__ __forceinline__ bool is_hidden(int other, int edge) {
    return BY_KEYS ? other < edge : other >= edge;
  }

  // Whether the mask cuts through this step, for any of `count` own rows.
  __device__ __forceinline__ bool is_masked(int own, int count, Step step) const {
    return BY_KEYS ? is_hidden(step.first, edge_of(own + count - 1))
                   : is_hidden(step.first + STEP - 1, edge_of(own));
  }

  __device__ __forceinline__ RowTerms terms_of(int head, int query) const {
    const AttentionParams& a = p.forward;
    if (query >= a.q_len) return RowTerms::weightless();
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
  // Under a causal mask the first keys and the last queries have the most work, so they start
  // first: those of several heads together, as in attention/flash_mma.
  __device__ __forceinline__ void take_tile(const AttentionParams& a) {
    const unsigned tiles = ceil_div(own_length(a), OWN);
    const unsigned together = a.causal_offset < a.kv_len ? 8 : 1;
    const unsigned first = blockIdx.x / tiles & -together;
    const unsigned width = min(together, a.batch * own_heads(a) - first);
    const unsigned place = blockIdx.x - first * tiles;
    const unsigned index = first + place % width;
    sequence = index / own_heads(a);
    own_head = index % own_heads(a);
    first_own = (BY_KEYS ? place / width : tiles - 1 - place / width) * OWN;
  }

  __device__ __forceinline__ Operands<Matrix<const Element>> matrices(bool keys, int head) const {
    const AttentionParams& a = p.forward;
    if (keys) return {a.k.matrix(sequence, head), a.v.matrix(sequence, head)};
    return {a.q.matrix(sequence, head), p.grad_out.matrix(sequence, head)};
  }
};
