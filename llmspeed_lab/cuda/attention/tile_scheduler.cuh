// Attention's tile schedulers: which tiles a block takes, and in what order.
#pragma once
#include "packing.cuh"

// A head, numbered through the whole batch, and one of its count_tiles().
struct NumberedTile {
  int head_index, tile;
};

// Under a causal mask the last queries and the first keys have the most work, so they start first:
// those of several heads, or the last head's longest tiles would still be running when all else is
// done. A packed head may have fewer tiles in use than count_tiles() allows for.
template <HeadRows SIDE = HeadRows::QUERIES>
__device__ __forceinline__ NumberedTile longest_first(const AttentionParams& p, unsigned number,
                                                      int tile_rows, unsigned in_use = 0) {
  const unsigned heads = p.batch * (SIDE == HeadRows::KEYS ? p.kv_heads : p.heads);
  const unsigned tiles = count_tiles<SIDE>(p, tile_rows), taken = in_use ? in_use : tiles;
  const unsigned together = IS_PACKED || p.causal_offset < p.kv_len ? 8 : 1;
  const unsigned first_head = number / taken & -together;
  const unsigned width = min(together, heads - first_head), place = number - first_head * taken;
  const unsigned rank = place / width;
  return {int(first_head + place % width), int(SIDE == HeadRows::KEYS ? rank : tiles - 1 - rank)};
}

// One tile of queries, and the keys that it has to go through.
struct QueryWork {
  int sequence, head, first_query;
  int first_key, end_key;        // as in Head
  int steps;                     // at least one, even if it is wholly masked
  int end_query, causal_offset;  // of its sequence
};

// For persistent kernels, whose blocks are workers that take tile after tile.
//
// The heads are cut into groups whose keys and values stay in L2, and the tiles are numbered group
// by group. Under a causal mask a tile's work grows with its place in the sequence, so the groups
// run from short tiles to long and from long to short in turn, the last ending on its shortest.
// The workers take one tile each, left to right and then right to left, which evens out a slope.
struct AttentionScheduler {
  unsigned heads, tiles_per_head, group_heads, groups;

  static AttentionScheduler covering(int heads, int tiles_per_head, int workers, bool causal) {
    const auto rounded_ratio = [](int64_t a, int b) { return max(int((a + b / 2) / b), 1); };
    // With two tiles for each worker, a group's long and short ones cancel.
    const int wanted = causal ? rounded_ratio(2 * workers, tiles_per_head) : 1;
    const unsigned group_heads = ceil_div(unsigned(heads), rounded_ratio(heads, wanted));
    return {unsigned(heads), unsigned(tiles_per_head), group_heads,
            ceil_div(unsigned(heads), group_heads)};
  }

  __host__ __device__ __forceinline__ unsigned count() const { return heads * tiles_per_head; }

  // The number of a worker's tile in this round. It is count() or more when the worker is done.
  static __device__ __forceinline__ unsigned number(unsigned round, unsigned worker,
                                                    unsigned workers) {
    return round * workers + (round % 2 ? workers - 1 - worker : worker);
  }

  // Heads are numbered through the whole batch, as for find_head().
  __device__ __forceinline__ void locate(unsigned number, int& head, int& tile) const {
    const unsigned group = number / (group_heads * tiles_per_head);
    const unsigned index = number % (group_heads * tiles_per_head);
    const unsigned width = min(group_heads, heads - group * group_heads);
    head = group * group_heads + index % width;
    tile = (groups - group) % 2 ? tiles_per_head - 1 - index / width : index / width;
  }

  // The same three for any variant. Packed tiles are of any lengths, so no order fixed in advance
  // would be even: whichever worker is running out of work draws the longest that is left.
  __device__ __forceinline__ unsigned count_of(const AttentionParams& p) const {
    return IS_PACKED ? heads * TileList::of(p).count : count();
  }

  // One thread of a block asks, once per round. Round 0 has the block's own number.
  static __device__ __forceinline__ unsigned next(const AttentionParams& p, unsigned round) {
    if constexpr (IS_PACKED) return gridDim.x + atomicAdd(&TileList::of(p).drawn, 1);
    return number(round + 1, blockIdx.x, gridDim.x);
  }

  template <HeadRows SIDE = HeadRows::QUERIES>
  __device__ __forceinline__ NumberedTile find(const AttentionParams& p, unsigned number,
                                               int tile_rows) const {
    if constexpr (IS_PACKED)
      return longest_first<SIDE>(p, number, tile_rows, TileList::of(p).count);
    int head, tile;
    locate(number, head, tile);
    return {head, SIDE == HeadRows::KEYS ? int(tiles_per_head) - 1 - tile : tile};
  }
};
