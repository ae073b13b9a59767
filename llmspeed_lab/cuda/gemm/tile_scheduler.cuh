// The tile scheduler of a persistent GEMM: which tiles of the output a block takes, in what order.
#pragma once
#include "../common/launch.cuh"

struct TileCoord {
  int row, col;  // of a tile's first element
};

// TMA takes three times as long to fill a row with zeros as to load a real one. So a tile that
// would reach past the edge starts here instead, and writes some of its neighbour's rows again.
// It never moves forwards to be aligned, which would leave a gap.
__host__ __device__ __forceinline__ int last_start(int length, int tile, int multiple_of) {
  if (length <= tile) return 0;
  return min(ceil_div(length - tile, multiple_of) * multiple_of, (length - 1) / tile * tile);
}

// The fewest workers that need no more waves than `most` would. The rest would only draw power.
__host__ __device__ __forceinline__ int fewest_workers(int tiles, int most) {
  return tiles > most ? ceil_div(tiles, ceil_div(tiles, most)) : tiles;
}

// Tiles that are computed at the same time should share rows of a and columns of b, so that most
// of their loads hit L2. They are numbered down bands of BAND_HEIGHT tiles, column by column.
// Every other band runs backwards, so that it starts on the columns that were used last.
template <int TILE_M, int TILE_N, int BAND_HEIGHT>
struct TileOrder {
  unsigned down, across;

  static TileOrder covering(int rows, int cols) {
    return {unsigned(ceil_div(rows, TILE_M)), unsigned(ceil_div(cols, TILE_N))};
  }

  __host__ __device__ __forceinline__ int count() const { return down * across; }

  __device__ __forceinline__ TileCoord operator[](unsigned tile) const {
    const unsigned band = tile / (BAND_HEIGHT * across), index = tile % (BAND_HEIGHT * across);
    const unsigned height = min(unsigned(BAND_HEIGHT), down - band * BAND_HEIGHT);
    const unsigned row = band * BAND_HEIGHT + index % height, col = index / height;
    return {int(row * TILE_M), int((band % 2 ? across - 1 - col : col) * TILE_N)};
  }
};

// What one block does for one tile of the output.
struct WorkTile {
  int a_row, b_row, first_step, steps;  // where its operands lie
  int row, col, end_row;                // where it goes; rows from end_row on are not its own
};

// A worker is a cluster, and takes tiles first, first + stride, and so on, before `end`. Its blocks
// lie SHARERS high, one above the other, and K_PARTS of them have a part of k each.
template <int TILE_M, int TILE_N, int SHARERS, int BAND_HEIGHT, int K_PARTS = 1>
struct TileScheduler {
  using Order = TileOrder<SHARERS * TILE_M, TILE_N, BAND_HEIGHT>;
  static constexpr int CLUSTER_BLOCKS = SHARERS * K_PARTS;

  // One whole product, as the host describes it.
  struct Problem {
    Order order;
    int rows, steps;
    TileCoord last = {INT32_MAX, INT32_MAX};  // no tile starts beyond this
  };

  int first, stride, end;

  __device__ __forceinline__ explicit TileScheduler(int tiles)
      : first(blockIdx.x / CLUSTER_BLOCKS), stride(gridDim.x / CLUSTER_BLOCKS), end(tiles) {}

  // This block's part of its cluster's tile.
  static __device__ __forceinline__ TileCoord own_coord(const Order& order, int tile) {
    const TileCoord cluster = order[tile];
    return {cluster.row + int(blockIdx.x % SHARERS) * TILE_M, cluster.col};
  }

  static __device__ __forceinline__ WorkTile work_for(const Problem& problem, int tile) {
    const TileCoord coord = own_coord(problem.order, tile);
    const int row = min(coord.row, problem.last.row), col = min(coord.col, problem.last.col);
    const unsigned steps = problem.steps, part = blockIdx.x % CLUSTER_BLOCKS / SHARERS;
    const int first_step = steps * part / K_PARTS, end_step = steps * (part + 1) / K_PARTS;
    return {row, col, first_step, end_step - first_step, row, col, problem.rows};
  }

  // On the host: the clusters to launch, if `resident` blocks fit on the GPU at once.
  static int count_workers(int tiles, int resident) {
    return fewest_workers(tiles, max(resident / CLUSTER_BLOCKS, 1));
  }
};
