// How gemm/stream_k covers its output: with tiles whose width, and clusters whose shape, are known
// only at run time. The grid is one cluster high (x) and wide (y), and z counts the clusters.
#pragma once
#include "tile_scheduler.cuh"

// The output is `rows` by `cols`. If it is TRANSPOSED, its columns are the tokens.
template <int TILE_M, bool TRANSPOSED>
struct ClusterTiling {
  int tile_n;
  int high, wide;            // a cluster, in blocks
  TileOrder<1, 1, 8> order;  // of the clusters: along the tokens first
  TileCoord last;            // the last tiles are moved back to here
  int top_ranks = 0;         // a bit for each block in a cluster's top row

  // On the host. A tile can start only at a multiple of `alignment`.
  static ClusterTiling covering(int rows, int cols, int tile_n, dim3 cluster, TileCoord alignment) {
    const int high = cluster.x, wide = cluster.y;
    const unsigned down = ceil_div(rows, TILE_M * high), across = ceil_div(cols, tile_n * wide);
    ClusterTiling tiling = {tile_n, high, wide};
    tiling.order = {TRANSPOSED ? across : down, TRANSPOSED ? down : across};
    tiling.last = {last_start(rows, TILE_M, alignment.row),
                   last_start(cols, tile_n, alignment.col)};
    for (int i = 0; i < wide; ++i) tiling.top_ranks |= 1 << i * high;
    return tiling;
  }

  __device__ __forceinline__ int tiles_down() const {
    return (TRANSPOSED ? order.across : order.down) * high;
  }

  __device__ __forceinline__ int tiles_across() const {
    return (TRANSPOSED ? order.down : order.across) * wide;
  }

  // This block's tile among those of the n-th cluster, counted in tiles down and across.
  __device__ __forceinline__ TileCoord own_tile(int nth) const {
    const TileCoord cluster = order[nth];
    return {(TRANSPOSED ? cluster.col : cluster.row) * high + int(blockIdx.x),
            (TRANSPOSED ? cluster.row : cluster.col) * wide + int(blockIdx.y)};
  }

  // Its first element.
  __device__ __forceinline__ TileCoord corner_of(TileCoord tile) const {
    return {min(tile.row * TILE_M, last.row), min(tile.col * tile_n, last.col)};
  }

  // A bit for the rank of each block in this one's row of the cluster, and in its column.
  __device__ __forceinline__ int row_ranks() const { return top_ranks << blockIdx.x; }
  __device__ __forceinline__ int column_ranks() const {
    return ((1 << high) - 1) << blockIdx.y * high;
  }
};
