// The tensor maps of an 8-bit product, in gemm/persistent's frame.
#pragma once
#include "../gemm/persistent.cuh"
#include "params.cuh"

template <class TileA, class TileB>
bool describe(TensorMaps& maps, const Product& p, int out_rows) {
  maps.has_operands = p.a.row_pairs > 0 && p.b.rows > 0;
  maps.has_out = p.n * sizeof(*p.out) % 16 == 0;
  return TileA::describe(maps.a, p.a.pairs, p.a.row_stride, 1, p.a.rows, p.a.row_pairs) &&
         TileB::describe(maps.b, p.b.pairs, p.b.row_stride, 1, p.b.rows, p.b.row_pairs) &&
         (!maps.has_out || Box<Output>::describe(maps.out, p.out, p.n, out_rows, p.n));
}
