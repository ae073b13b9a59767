// The geometry of attention's masks. Each is a band along the diagonal of one sequence's scores:
//
//             first_key      end_key
//   first_query  # # # . . . . . |       causal_offset sets the band's right edge,
//                # # # # . . . . |       window its width,
//                . # # # # . . . |       and padding or packing the box that it lies in
//                . . # # # # . . |
//     end_query  ----------------+
//
// Both edges only move right on the way down. So a tile of queries needs the keys from its first
// row's first to its last row's last, and a loop over just those never meets a hidden tile.
#pragma once
#include "packing.cuh"

struct MaskedHead : Head {
  int first_query, end_query, window;

  // With end_key_of(), the keys that a query sees.
  __device__ __forceinline__ int first_key_of(int query) const {
    return HAS_WINDOW ? max(first_key, query + causal_offset + 1 - window) : first_key;
  }

  // The queries that see a key.
  __device__ __forceinline__ int first_query_of(int key) const {
    return max(first_query, key - causal_offset);
  }
  __device__ __forceinline__ int end_query_of(int key) const {
    return HAS_WINDOW ? min(end_query, key - causal_offset + window) : end_query;
  }

  __device__ __forceinline__ bool sees(int query, int key) const {
    return first_key_of(query) <= key && key < end_key_of(query);
  }

  // Whether the tile with this corner, which starts at first_key or later, has a hidden score.
  __device__ __forceinline__ bool cuts(int query, int queries, int key, int keys) const {
    return key + keys > end_key_of(query) ||
           (HAS_WINDOW && key < first_key_of(query + queries - 1));
  }
};

struct HeadTile {
  MaskedHead head;
  int first_row;
};

// One of a head's count_tiles(). As under a causal mask, the last tiles of queries and the first
// tiles of keys have the most work.
template <HeadRows SIDE = HeadRows::QUERIES>
__device__ __forceinline__ HeadTile find_tile(const AttentionParams& p, int head_index, int tile,
                                              int tile_rows) {
  Head head = find_head(p, head_index);
  if (!IS_PACKED) return {{head, 0, p.q_len, p.window}, tile * tile_rows};

  const int rank = SIDE == HeadRows::KEYS ? tile : count_tiles(p, tile_rows) - 1 - tile;
  const PackedTile packed = TileList::of(p)[rank];
  head.first_key = packed.first_key;
  head.end_key = packed.end_key;
  head.causal_offset += packed.end_key - packed.end_query;  // the last query meets the last key
  return {{head, packed.first_query, packed.end_query, p.window}, packed.first_row};
}
