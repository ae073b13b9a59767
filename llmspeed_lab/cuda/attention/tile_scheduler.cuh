// The tile scheduler of persistent attention: which tiles of queries a block takes, in what order.
#pragma once
#include "params.cuh"

// One tile of queries, and the keys that it has to go through.
struct QueryWork {
  int sequence, head, first_query;
  int first_key, end_key;        // as in Head
  int steps;                     // at least one, even if it is wholly masked
  int end_query, causal_offset;  // of its sequence
};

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
};
