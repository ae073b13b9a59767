// Which page of the pool holds each token of a sequence, and in which of its slots.
#pragma once
#include "../common/matrix.cuh"

// families/attention/kv_cache/pages.py packs the same fields.
template <class Id>
struct BlockTable {
  Matrix<const Id> ids;  // a row for each sequence
  int pages;             // in the pool
  int page_bits;         // a page has 2^page_bits slots

  __device__ __forceinline__ const Id& id_of(int sequence, int token) const {
    return ids(sequence, token >> page_bits);
  }

  __device__ __forceinline__ int slot_of(int token) const { return token & ((1 << page_bits) - 1); }
};
