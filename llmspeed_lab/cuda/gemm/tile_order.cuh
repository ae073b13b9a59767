// The order in which a persistent kernel takes the output's tiles.
#pragma once
#include "../common/launch.cuh"

struct Corner {
  int row, col;
};

// TMA takes three times as long to make up a row of zeros as to load a real one. So a tile that
// would reach past the edge starts here instead, and writes some of its neighbour's bits again.
__host__ __device__ __forceinline__ int last_start(int length, int tile, int multiple_of) {
  return length > tile ? ceil_div(length - tile, multiple_of) * multiple_of : 0;
}

// The fewest workers that need no more rounds than `most` would. The rest would only draw power.
__host__ __device__ __forceinline__ int fewest_workers(int tiles, int most) {
  return tiles > most ? ceil_div(tiles, ceil_div(tiles, most)) : tiles;
}

// Tiles that are worked on at the same time should share rows of a and columns of b, so that L2
// serves most of their reads. They are numbered down bands of BAND_HEIGHT tiles, column by column.
// Every other band runs backwards, so that it starts on the columns that were used last.
template <int TILE_M, int TILE_N, int BAND_HEIGHT>
struct TileOrder {
  unsigned down, across;

  static TileOrder covering(int rows, int cols) {
    return {unsigned(ceil_div(rows, TILE_M)), unsigned(ceil_div(cols, TILE_N))};
  }

  __host__ __device__ __forceinline__ int count() const { return down * across; }

  __device__ __forceinline__ Corner operator[](unsigned tile) const {
    const unsigned band = tile / (BAND_HEIGHT * across), index = tile % (BAND_HEIGHT * across);
    const unsigned height = min(unsigned(BAND_HEIGHT), down - band * BAND_HEIGHT);
    const unsigned row = band * BAND_HEIGHT + index % height, col = index / height;
    return {int(row * TILE_M), int((band % 2 ? across - 1 - col : col) * TILE_N)};
  }
};
