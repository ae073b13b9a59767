// Attention's two products on CUDA cores, a tile at a time: gemm/register's idea, cut to shape.
//
// Sixteen neighbouring lanes share some of a block's queries: of those rows, each lane holds every
// sixteenth score and every sixteenth vector of the output.
#pragma once
#include "params.cuh"

constexpr int TILE_THREADS = 128;
constexpr int ROW_LANES = 16;  // lanes that share a row
using Float4 = Vector<float, 4>;

template <int HEIGHT, int WIDTH, int PADDING>
struct alignas(16) Tile {
  float at[HEIGHT][WIDTH + PADDING];
};

// For a block of TILE_Q queries that takes TILE_KV keys at a time. DIM is the head dimension
// rounded up to 64, 128 or 256; the tiles' spare columns are zero.
template <int TILE_Q, int TILE_KV, int DIM>
struct TileShape {
  static constexpr int ROWS = TILE_Q * ROW_LANES / TILE_THREADS;  // per thread
  static constexpr int KEYS = TILE_KV / ROW_LANES;                // scores per thread and row
  static constexpr int OUT_VECTORS = DIM / 4 / ROW_LANES;         // per thread and row
  using Scores = float[ROWS][KEYS];
  using Outputs = Float4[ROWS][OUT_VECTORS];

  // The paddings put rows that a warp touches together into different banks.
  using Queries = Tile<TILE_Q, DIM, 4>;
  using Keys = Tile<TILE_KV, DIM, 4>;  // holds values just as well
  using Weights = Tile<TILE_Q, TILE_KV, 16>;
};

// Where a thread's row i, score j and output vector j lie in the block's tiles.
__device__ __forceinline__ int row_of(int i) {
  return i * (TILE_THREADS / ROW_LANES) + threadIdx.x / ROW_LANES;
}
__device__ __forceinline__ int key_of(int j) { return j * ROW_LANES + threadIdx.x % ROW_LANES; }
__device__ __forceinline__ int column_of(int j) { return key_of(j) * 4; }
__device__ __forceinline__ bool leads_row() { return threadIdx.x % ROW_LANES == 0; }

// Fills a tile with the rows of `matrix` from first_row on, and with zeros from end_row on.
template <int HEIGHT, int DIM, int PADDING>
__device__ __forceinline__ void load_tile(Tile<HEIGHT, DIM, PADDING>& tile,
                                          const Matrix<const Element>& matrix, int first_row,
                                          int end_row, int head_dim) {
  constexpr int ROWS_PER_PASS = TILE_THREADS * 4 / DIM;
  const int row = threadIdx.x * 4 / DIM, col = threadIdx.x * 4 % DIM;
  if (matrix.has_vectors<4>() && first_row + HEIGHT <= end_row && head_dim == DIM) {
    // With no branch between them, the loads are all in flight together.
#pragma unroll 8
    for (int r = 0; r < HEIGHT; r += ROWS_PER_PASS) {
      const Element* source = &matrix(first_row + row + r, 0) + col;
      vector_at<4>(&tile.at[row + r][col]) = to_float(vector_at<4>(source));
    }
    return;
  }
#pragma unroll 2
  for (int r = 0; r < HEIGHT; r += ROWS_PER_PASS) {
    vector_at<4>(&tile.at[row + r][col]) =
        to_float(load_vector<4>(matrix, first_row + row + r, col, end_row, head_dim));
  }
}

// scores = queries @ keys^T
template <int ROWS, int KEYS, class Queries, class Keys>
__device__ __forceinline__ void multiply_keys(float (&scores)[ROWS][KEYS], const Queries& queries,
                                              const Keys& keys, int head_dim) {
#pragma unroll
  for (int i = 0; i < ROWS * KEYS; ++i) scores[i / KEYS][i % KEYS] = 0;
#pragma unroll 4
  for (int d = 0; d < head_dim; d += 4) {
    Float4 k[KEYS];
#pragma unroll
    for (int j = 0; j < KEYS; ++j) k[j] = vector_at<4>(&keys.at[key_of(j)][d]);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const Float4 q = vector_at<4>(&queries.at[row_of(i)][d]);
#pragma unroll
      for (int j = 0; j < KEYS; ++j) {
#pragma unroll
        for (int e = 0; e < 4; ++e) scores[i][j] += q.at[e] * k[j].at[e];
      }
    }
  }
}

// Scales one row of a thread's scores, sets those of unseen keys to -inf, and returns the largest.
template <int KEYS, class AnyHead>
__device__ __forceinline__ float scale_and_mask(float (&scores)[KEYS], const AnyHead& head,
                                                int query, int first_key, float scale) {
  float largest = -INFINITY;
#pragma unroll
  for (int j = 0; j < KEYS; ++j) {
    scores[j] = head.sees(query, first_key + key_of(j)) ? scores[j] * scale : -INFINITY;
    largest = fmaxf(largest, scores[j]);
  }
  return largest;
}

// outputs += weights @ values
template <int ROWS, int OUT_VECTORS, class Weights, int TILE_KV, int DIM, int PADDING>
__device__ __forceinline__ void multiply_values(Float4 (&outputs)[ROWS][OUT_VECTORS],
                                                const Weights& weights,
                                                const Tile<TILE_KV, DIM, PADDING>& values) {
#pragma unroll 4
  for (int key = 0; key < TILE_KV; key += 4) {
    Float4 w[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) w[i] = vector_at<4>(&weights.at[row_of(i)][key]);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
      for (int j = 0; j < OUT_VECTORS; ++j) {
        const Float4 v = vector_at<4>(&values.at[key + step][column_of(j)]);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
#pragma unroll
          for (int e = 0; e < 4; ++e) outputs[i][j].at[e] += w[i].at[step] * v.at[e];
        }
      }
    }
  }
}

template <int OUT_VECTORS>
__device__ __forceinline__ void scale_row(Float4 (&row)[OUT_VECTORS], float factor) {
#pragma unroll
  for (int j = 0; j < OUT_VECTORS * 4; ++j) row[j / 4].at[j % 4] *= factor;
}

template <int OUT_VECTORS>
__device__ __forceinline__ void store_row(const AttentionParams& p, const Head& head, int query,
                                          const Float4 (&row)[OUT_VECTORS]) {
#pragma unroll
  for (int j = 0; j < OUT_VECTORS; ++j) {
    store_vector(head.out, query, column_of(j), p.q_len, p.head_dim, from_float<Element>(row[j]));
  }
}
