// Tensor maps of attention's tensors, which have a matrix for each sequence and head.
#pragma once
#include "../hopper/tensor_map.cuh"
#include "params.cuh"

enum class HeadRows { QUERIES, KEYS };

// A box is `box_rows` rows of one panel.
template <class T>
bool describe(CUtensorMap& map, const Heads<T>& x, HeadRows rows, const AttentionParams& p,
              int box_rows) {
  const bool keys = rows == HeadRows::KEYS;
  const Axis axes[] = {{keys ? p.kv_len : p.q_len, x.row_stride},
                       {keys ? p.kv_heads : p.heads, x.head_stride},
                       {p.batch, x.batch_stride}};
  return encode_tensor_map(map, x.data, p.head_dim, axes, box_rows, 128 / sizeof(T));
}

// Whether TMA can write to it: only whole, aligned chunks of 16 bytes.
inline bool suits_tma(const Heads<Element>& x, int head_dim) {
  return x.col_stride == 1 && (x.batch_stride | x.head_stride | x.row_stride | head_dim) % 8 == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
}
