// The schedule of the single pass: which tiles of keys a block takes, the order in which it steps
// through the queries, and when it is its turn to add to their dq.
//
// The blocks are persistent, and take the tiles in rounds. If those that share a head all began at
// its first query, they would stand in a queue. So they keep two steps or so apart:
//
//   no mask:  each starts further down,    causal:  each starts at the diagonal,    or ends there
//             and wraps round
//             1 5 3                                 1 . .                           6 . .
//             2 6 4     A column is a tile          2 . .                           5 . .
//             3 1 5     of keys, a row is a         3 1 .                           4 6 .
//             4 2 6     step of queries, and        4 2 .                           3 5 .
//             5 3 1     a figure is when the        5 3 1                           2 4 6
//             6 4 2     block gets there.           6 4 2                           1 3 5
//
// The blocks add to a row in the order of its figures, after any of earlier rounds. So each waits
// only for what is due before it, and as long as all are resident, none waits for ever.
//
// Causal tiles differ in length. There a job is two of them, a short one and a long one, from an
// even head and the next. The odd head is walked backwards, since its tiles start at other times.
#pragma once
#include "backward_pass.cuh"

template <class Pass>
class Walk {
 public:
  const Pass pass;

  static unsigned jobs(const AttentionParams& a) {
    const unsigned heads = a.batch * a.kv_heads;
    return (is_causal(a) ? ceil_div(heads, 2) : heads) * tiles(a);
  }

  // The block's tile in this round. After its last, that is of a head that does not exist.
  static __device__ __forceinline__ NumberedTile tile_of(const AttentionParams& a, unsigned round) {
    const unsigned job = blockIdx.x + (round >> is_causal(a)) * gridDim.x;
    const int head = job / tiles(a), tile = job % tiles(a);
    if (!is_causal(a)) return {head, tile};
    return round % 2 ? NumberedTile{2 * head + 1, tile}
                     : NumberedTile{2 * head, int(tiles(a)) - 1 - tile};
  }

  static __device__ __forceinline__ bool exists(const AttentionParams& a, NumberedTile tile) {
    return tile.head_index < a.batch * a.kv_heads;
  }

  __device__ __forceinline__ Walk(const BackwardParams& p, NumberedTile tile)
      : pass(p, tile), tile_(tile.tile), backwards_(is_causal(p.forward) && tile.head_index % 2) {
    const int steps = pass.steps_per_head();
    earlier_ = max(tile_ - int(blockIdx.x), 0);
    together_ = min(tile_ + gridDim.x - blockIdx.x, tiles(p.forward)) - earlier_;
    spacing_ = max(steps / together_, 1);
    const int lead = is_causal(p.forward) ? 0 : (tile_ - earlier_) * spacing_;
    start_ = pass.first_other + (backwards_ ? steps - 1 : lead < steps ? lead : 0) * STEP;
  }

  __device__ __forceinline__ Step first_step() const { return {pass.first_head, start_}; }

  // Back at its start, it goes on to the next query head of the group.
  __device__ __forceinline__ Step after(Step step) const {
    int first = step.first + (backwards_ ? -STEP : STEP);
    if (first < pass.first_other) first = start_;
    if (first >= pass.end_other) first = pass.first_other;
    return {step.head + (first == start_), first};
  }

  // How many tiles of keys add to this step's dq before this one does.
  __device__ __forceinline__ int turn_at(Step step) const {
    if (backwards_) return tile_;
    if (is_causal(pass.p.forward)) {
      const int last_query = min(step.first + STEP, pass.mask.end_query) - 1;
      return (pass.mask.end_key_of(last_query) - 1) / Pass::OWN - tile_;
    }
    const int opener = earlier_ + min(step.first / STEP / spacing_, together_ - 1);
    return earlier_ + opener - tile_ + (opener < tile_ ? together_ : 0);
  }

 private:
  static constexpr int STEP = Pass::STEP;

  static __host__ __device__ __forceinline__ bool is_causal(const AttentionParams& a) {
    return a.causal_offset < a.kv_len - 1;
  }
  static __host__ __device__ __forceinline__ unsigned tiles(const AttentionParams& a) {
    return count_tiles<HeadRows::KEYS>(a, Pass::OWN);
  }

  int tile_, start_;
  bool backwards_;
  int earlier_, together_;  // with no mask: the head's tiles in earlier rounds, and in this one
  int spacing_;             // and the steps between their starts
};
