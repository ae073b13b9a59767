// What every attention stage is asked to do: out = softmax(scale * q @ k^T) @ v, head by head.
#pragma once
#include <math.h>

#include "../common/launch.cuh"
#include "../common/matrix.cuh"

// A [batch, heads, length, head_dim] tensor: one matrix per sequence and head.
template <class T>
struct Heads {
  T* data;
  int64_t batch_stride, head_stride, row_stride, col_stride;

  __device__ __forceinline__ Matrix<T> matrix(int sequence, int head) const {
    return {data + sequence * batch_stride + head * head_stride, row_stride, col_stride};
  }
};

// Sequences that lie end to end, in a batch of one: see packing.cuh.
struct Packing {
  const void *q_offsets, *k_offsets;
  void* tiles;
  int sequences, are_64_bit;
};

// families/attention/forward/params.py packs the same fields.
struct AttentionParams {
  Heads<const Element> q, k, v;
  Heads<Element> out;
  const int64_t *kv_starts, *kv_lens;  // one per sequence, or null
  float* lse;                          // [batch, heads, q_len], or null
  void* workspace;                     // for the stages that store their scores
  int batch, heads, kv_heads, q_len, kv_len, head_dim;
  int causal_offset;  // query i sees keys j <= i + causal_offset; kv_len when there is no such mask
  float scale;
  // These are for the switches of variants.cuh.
  int window;  // query i sees keys j > i + causal_offset - window
  float softcap;
  const float* sinks;  // one per head
  Packing packing;
};

// One head of one sequence: its four matrices, and which keys its queries see.
struct Head {
  Matrix<const Element> q, k, v;
  Matrix<Element> out;
  int first_key, end_key;  // the keys outside are padding, which may hold NaN: never read them
  int causal_offset;

  // Query `query` sees the keys from first_key up to, but not including, this one.
  __device__ __forceinline__ int end_key_of(int query) const {
    return min(end_key, query + causal_offset + 1);
  }

  __device__ __forceinline__ bool sees(int query, int key) const {
    return first_key <= key && key < end_key_of(query);
  }
};

__device__ __forceinline__ int clamp_key(int64_t key, int kv_len) {
  return key < 0 ? 0 : key > kv_len ? kv_len : int(key);
}

// Heads are numbered through the whole batch, so that one grid dimension can cover them all.
__device__ __forceinline__ Head find_head(const AttentionParams& p, int index) {
  const int sequence = index / p.heads, head = index % p.heads;
  const int kv_head = head / (p.heads / p.kv_heads);  // a group of query heads shares k and v
  return {p.q.matrix(sequence, head),
          p.k.matrix(sequence, kv_head),
          p.v.matrix(sequence, kv_head),
          p.out.matrix(sequence, head),
          p.kv_starts ? clamp_key(p.kv_starts[sequence], p.kv_len) : 0,
          p.kv_lens ? clamp_key(p.kv_lens[sequence], p.kv_len) : p.kv_len,
          p.causal_offset};
}
