// Tensor maps of attention's tensors, which have a matrix for each sequence and head.
#pragma once
#include "../hopper/epilogue.cuh"
#include "../hopper/tensor_map.cuh"
#include "packing.cuh"

// A box is `box_rows` rows of one panel.
template <class T>
bool describe(CUtensorMap& map, const Heads<T>& x, HeadRows rows, const AttentionParams& p,
              int box_rows) {
  const bool keys = rows == HeadRows::KEYS;
  const Axis axes[] = {{keys ? p.kv_len : p.q_len, x.row_stride},
                       {keys ? p.kv_heads : p.heads, x.head_stride},
                       {p.batch, x.batch_stride}};
  return encode_tensor_map(map, x.data, p.head_dim, axes, box_rows, 128 / sizeof(T));
}

// TMA clips a box at the end of its matrix, but a packed sequence ends in the midst of one. So this
// map has many matrices that overlap, each one box high, and number i begins at row i. A box that
// is to stop at some row takes the matrix that ends there.
template <class T>
bool describe_clipping(CUtensorMap& map, Heads<T> x, HeadRows rows, AttentionParams p,
                       int box_rows) {
  if (IS_PACKED) {
    int& length = rows == HeadRows::KEYS ? p.kv_len : p.q_len;
    p.batch = max(length - box_rows + 1, 1);
    x.batch_stride = x.row_stride;
    length = box_rows;
  }
  return describe(map, x, rows, p, box_rows);
}

// Where such a map has the box from row `first` on, clipped at `end`. No matrix ends before the
// first box does.
struct BoxPlace {
  int row, matrix;

  __device__ __forceinline__ BoxPlace(int first, int end, int box_rows, int sequence)
      : row(IS_PACKED ? max(first + box_rows - end, 0) : first),
        matrix(IS_PACKED ? first - row : sequence) {}
};

// What lies beyond a sequence may hold NaN, and a weight of 0 does not get rid of that.
struct ClippedRows {
  CUtensorMap by_box, by_row;

  // Only keys have padding.
  template <class T>
  bool describe(const Heads<T>& x, HeadRows rows, const AttentionParams& p, int box_rows) {
    const bool needs_rows = IS_PACKED || rows == HeadRows::KEYS;
    return describe_clipping(by_box, x, rows, p, box_rows) &&
           (!needs_rows || ::describe(by_row, x, rows, p, 1));
  }

  // The tile gets zeros from row `end` on. Where no box can do that, it comes row by row, and the
  // zeros from beyond the tensor's `length`.
  template <class Tile>
  __device__ __forceinline__ void start_load(Tile& tile, int first, int end, int length,
                                             Mbarrier& full, int sequence, int head) const {
    constexpr int ROWS = Tile::BOX_ROWS;
    if (end >= (IS_PACKED ? ROWS : min(first + ROWS, length))) {
      const BoxPlace place(first, end, ROWS, sequence);
      return tile.start_load(by_box, place.row, 0, full, place.matrix, head);
    }
#pragma unroll 1
    for (int row = 0; row < ROWS; ++row) {
#pragma unroll
      for (int panel = 0; panel < Tile::PANELS; ++panel) {
        ptx::tma_load(tile.panels[panel][row], by_row, first + row < end ? first + row : length,
                      panel * Tile::PANEL_COLS, full, sequence, head);
      }
    }
  }
};

// Whether TMA can write to it: only whole, aligned chunks of 16 bytes.
inline bool suits_tma(const Heads<Element>& x, int head_dim) {
  return x.col_stride == 1 && (x.batch_stride | x.head_stride | x.row_stride | head_dim) % 8 == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
}

// A warp stores its 16 rows from `first` on, as far as `end`. The map is describe_clipping()'s, if
// there is one.
template <int BOXES, int BLOCKS>
__device__ __forceinline__ void store_rows(TmaEpilogue<Element, BOXES>& epilogue,
                                           const Sums (&results)[BLOCKS], const Heads<Element>& x,
                                           const CUtensorMap& map, bool has_map, int head_dim,
                                           int first, int end, int sequence, int head) {
  if (!has_map || (IS_PACKED && end < 16)) {
    if (IS_PACKED) ptx::tma_store_wait<0>();  // an earlier tile may have left by TMA
    epilogue.store_direct(results, x.matrix(sequence, head), end, head_dim, first, 0);
  } else if (first < end) {
    const BoxPlace place(first, end, 16, sequence);
    epilogue.store(results, map, place.row, 0, place.matrix, head);
  }
}
