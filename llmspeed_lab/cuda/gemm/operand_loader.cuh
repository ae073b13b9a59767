// Loads an OperandTile whose width, and whose sharers in the cluster, are known only at run time.
// If it is SHARED, they take turns to load a whole step's tile, so it need not divide among them.
#pragma once
#include "operand_tile.cuh"

template <class Tile, bool SHARED = false>
class OperandLoader {
 public:
  static constexpr int DEPTH = Tile::DEPTH, PANEL_COLS = Tile::Tile::PANEL_COLS;

  // On the host: the bytes of a tile. Unless its rows run along k, it takes whole panels.
  static int bytes(int width) {
    const int loaded = Tile::ALONG_K ? width : ceil_div(width, PANEL_COLS) * PANEL_COLS;
    return loaded * DEPTH * sizeof(Element);
  }

  // On the host, for an operand of outers x depth.
  static bool describe(CUtensorMap& map, const Element* data, int64_t outer_stride,
                       int64_t k_stride, int outers, int depth, int width) {
    if (!Tile::ALONG_K) return Tile::describe(map, data, outer_stride, k_stride, outers, depth);
    return encode_tensor_map(map, data, depth, {{outers, outer_stride}}, width, DEPTH);
  }

  // `sharers` has a bit for each one's rank, and this block is number `own` among them.
  __device__ __forceinline__ OperandLoader(const CUtensorMap& map, int width, int sharers, int own)
      : map_(map), width_(width), sharers_(sharers), until_turn_(own) {}

  // One thread of every sharer calls this in every step.
  __device__ __forceinline__ void start_load(Tile& tile, int outer, int step, Mbarrier& full) {
    if (SHARED && until_turn_-- > 0) return;
    until_turn_ = __popc(sharers_) - 1;
    for_each_box(width_, outer, step, [&](int panel, int row, int col) {
      Element* box = tile.tile.panels[panel][0];
      SHARED ? ptx::tma_multicast(box, map_, row, col, full, sharers_)
             : ptx::tma_load(box, map_, row, col, full);
    });
  }

  static __device__ __forceinline__ void prefetch(const CUtensorMap& map, int width, int outer,
                                                  int step) {
    for_each_box(width, outer, step,
                 [&](int, int row, int col) { ptx::tma_prefetch(map, row, col); });
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_each_box(int width, int outer, int step, Visit visit) {
    if constexpr (Tile::ALONG_K) {
      visit(0, outer, step * DEPTH);
    } else {
#pragma unroll 1
      for (int panel = 0; panel * PANEL_COLS < width; ++panel) {
        visit(panel, step * DEPTH, outer + panel * PANEL_COLS);
      }
    }
  }

  const CUtensorMap& map_;
  const int width_, sharers_;
  int until_turn_;
};
