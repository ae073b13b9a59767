// Packed sequences lie end to end, and only the GPU knows where each begins. So one block first
// cuts every sequence into tiles of its own, and lists them with the most work first.
#pragma once
#include "params.cuh"
#include "variants.cuh"

// Which of a head's rows are cut into tiles.
enum class HeadRows { QUERIES, KEYS };

// A tile, and the bounds of its sequence.
struct PackedTile {
  int first_row, first_query, end_query, first_key, end_key;
};

// families/attention/forward/packing.py allocates it, with room for count_tiles().
struct TileList {
  unsigned count;  // the tiles after these are empty
  unsigned drawn;  // for a persistent kernel to count with

  static __device__ __forceinline__ TileList& of(const AttentionParams& p) {
    return *static_cast<TileList*>(p.packing.tiles);
  }
  __device__ __forceinline__ PackedTile& operator[](unsigned rank) {
    return reinterpret_cast<PackedTile*>(this + 1)[rank];
  }
};

// The tiles of a head, or with packing the most that there can be: each sequence may end in a
// partial one, and so may the rows before the first sequence and those after the last.
template <HeadRows SIDE = HeadRows::QUERIES>
__host__ __device__ __forceinline__ int count_tiles(const AttentionParams& p, int tile_rows) {
  const int rows = SIDE == HeadRows::QUERIES ? p.q_len : p.kv_len;
  if (!IS_PACKED) return ceil_div(rows, tile_rows);
  return min(rows, rows / tile_rows + p.packing.sequences + 2);
}

// Where one sequence ends and the next begins. The greatest so far puts any offsets in order.
struct Border {
  int query, key;

  static __device__ __forceinline__ Border at(const AttentionParams& p, int index) {
    if (index > p.packing.sequences) return {p.q_len, p.kv_len};
    const auto read = [&](const void* offsets) -> int64_t {
      return p.packing.are_64_bit ? static_cast<const int64_t*>(offsets)[index]
                                  : static_cast<const int*>(offsets)[index];
    };
    return {clamp_key(read(p.packing.q_offsets), p.q_len),
            clamp_key(read(p.packing.k_offsets), p.kv_len)};
  }
  __device__ __forceinline__ Border at_least(Border other) const {
    return {max(query, other.query), max(key, other.key)};
  }
};

constexpr int LISTING_THREADS = 256;

// A counting sort of the sequences, by the highest bit of their length. The tiles of one sequence
// stay together, so that they find each other's rows in L2.
template <HeadRows SIDE, int ROWS>
__global__ void __launch_bounds__(LISTING_THREADS) list_packed_tiles(const AttentionParams p) {
  constexpr bool OF_QUERIES = SIDE == HeadRows::QUERIES;
  constexpr int SIZE_CLASSES = 33;
  __shared__ Border furthest[LISTING_THREADS];
  __shared__ unsigned places[SIZE_CLASSES];
  TileList& list = TileList::of(p);

  // Part i ends at border i. The first and the last part belong to no sequence, and see nothing.
  const int parts = p.packing.sequences + 2, share = ceil_div(parts, LISTING_THREADS);
  const int first_part = min(int(threadIdx.x) * share, parts);
  const int end_part = min(first_part + share, parts);
  Border own = {}, start = {};
  for (int i = first_part; i < end_part; ++i) own = own.at_least(Border::at(p, i));
  furthest[threadIdx.x] = own;
  if (threadIdx.x < SIZE_CLASSES) places[threadIdx.x] = 0;
  __syncthreads();
  for (int i = 0; first_part < parts && i < threadIdx.x; ++i) start = start.at_least(furthest[i]);

  // Takes room for each of this thread's parts, in its size class, and fills it if `writes`.
  const auto place_parts = [&](bool writes) {
    Border from = start;
    for (int i = first_part; i < end_part; ++i) {
      const Border to = from.at_least(Border::at(p, i));
      PackedTile tile = {0, from.query, to.query, from.key, to.key};
      const bool sees_nothing = i == 0 || i == parts - 1;
      if (sees_nothing && OF_QUERIES) tile.first_key = to.key;
      if (sees_nothing && !OF_QUERIES) tile.first_query = to.query;
      const int queries = tile.end_query - tile.first_query, keys = tile.end_key - tile.first_key;
      const int tiles = ceil_div(OF_QUERIES ? queries : keys, ROWS);
      const unsigned place = atomicAdd(&places[__clz(OF_QUERIES ? keys : queries)], tiles);
      for (int j = 0; writes && j < tiles; ++j) {
        tile.first_row = OF_QUERIES ? from.query + (tiles - 1 - j) * ROWS : from.key + j * ROWS;
        list[place + j] = tile;
      }
      from = to;
    }
  };

  place_parts(false);
  __syncthreads();
  unsigned count = 0, before = 0;
#pragma unroll
  for (int i = 0; i < SIZE_CLASSES; ++i) {
    if (i == threadIdx.x) before = count;
    count += places[i];
  }
  __syncthreads();
  if (threadIdx.x < SIZE_CLASSES) places[threadIdx.x] = before;
  __syncthreads();
  place_parts(true);

  if (threadIdx.x == 0) list = {count, 0};
  for (unsigned i = count + threadIdx.x; i < count_tiles<SIDE>(p, ROWS); i += LISTING_THREADS) {
    list[i] = {};
  }
}

// A launch that follows on the stream reports this one's failure too.
template <int ROWS, HeadRows SIDE = HeadRows::QUERIES>
void list_tiles_if_packed(const AttentionParams& p, cudaStream_t stream) {
  if constexpr (IS_PACKED) list_packed_tiles<SIDE, ROWS><<<1, LISTING_THREADS, 0, stream>>>(p);
}
