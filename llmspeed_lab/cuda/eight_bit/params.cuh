// What every 8-bit stage is asked to do. families/gemm/eight_bit/operands.py packs the same fields.
//
// Copies, swizzles and ldmatrix do not care what their bytes mean. So to all of those, a matrix of
// bytes is one of 16-bit Elements, half as wide, and the earlier stages' code moves it unchanged.
#pragma once
#include "../gemm/params.cuh"

static_assert(sizeof(Element) == 2, "an Element stands for a pair of bytes");

// Its rows are contiguous, and made of whole, aligned 16-byte chunks.
struct ByteMatrix {
  Element* pairs;
  int64_t row_stride;  // in pairs
  int rows, row_pairs;
};

// out (m x n, contiguous) = a @ the transpose of b. The rows of both run along k.
struct Product {
  ByteMatrix a, b;
  Output* out;
  int m, n;

  __device__ __forceinline__ Matrix<Output> out_matrix() const { return {out, n, 1}; }
};

// FP8's values count for value * scale. Each scale is for 128 values of k, of one row or of 128.
struct ScaledProduct {
  Product product;
  Matrix<const float> a_scales, b_scales;
};
