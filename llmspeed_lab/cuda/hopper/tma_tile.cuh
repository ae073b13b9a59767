// A tile in shared memory, in the layout that TMA writes and wgmma reads.
#pragma once
#include "../common/matrix.cuh"
#include "async_ptx.cuh"
#include "tensor_map.cuh"

// The tile is cut into panels 128 bytes wide, each swizzled as SwizzledTile is: 16-byte chunk c of
// row r lives at position c XOR (r % 8). The hardware takes r from the address, hence the
// alignment. The last panel is whole too, even if the tile needs only a part of it.
//
// SHARERS neighbours in a cluster may want the same tile. Then each loads its share of the rows,
// for all of them.
template <class T, int ROWS, int COLS, int SHARERS = 1>
struct alignas(1024) TmaTile {
  static constexpr int PANEL_COLS = 128 / sizeof(T), PANELS = ceil_div(COLS, PANEL_COLS);
  static constexpr int BOX_ROWS = ROWS / SHARERS;  // what one copy moves of one panel
  static_assert(BOX_ROWS % 8 == 0, "a block's share of a tile must be whole groups of 8 rows");

  T panels[PANELS][ROWS][PANEL_COLS];

  __device__ __forceinline__ T* at(unsigned row, unsigned col) {
    constexpr int CHUNK_COLS = PANEL_COLS / 8;
    return &panels[col / PANEL_COLS][row][col % PANEL_COLS ^ row % 8 * CHUNK_COLS];
  }

  // On the host: the map with which such tiles are copied from, or to, a matrix.
  static bool describe(CUtensorMap& map, const T* data, int64_t row_stride, int rows, int cols) {
    return encode_tensor_map(map, data, cols, {{rows, row_stride}}, BOX_ROWS, PANEL_COLS);
  }

  // One thread calls this, in every sharer. Each one's `barrier` gets the whole tile's bytes.
  // `matrix` is a sequence and a head, if the map has them.
  template <class... Indices>
  __device__ __forceinline__ void start_load(const CUtensorMap& map, int row, int col,
                                             Mbarrier& barrier, Indices... matrix) {
    const int share = own_share();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      T* box = panels[panel][share * BOX_ROWS];
      const int box_row = row + share * BOX_ROWS, box_col = col + panel * PANEL_COLS;
      if constexpr (SHARERS == 1) {
        ptx::tma_load(box, map, box_row, box_col, barrier, matrix...);
      } else {
        const int sharers = ((1 << SHARERS) - 1) << (ptx::cluster_rank() - share);  // a bit each
        ptx::tma_multicast(box, map, box_row, box_col, barrier, sharers);
      }
    }
  }

  static __device__ __forceinline__ void prefetch(const CUtensorMap& map, int row, int col) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      ptx::tma_prefetch(map, row + own_share() * BOX_ROWS, col + panel * PANEL_COLS);
    }
  }

  // Tells wgmma where the part of the tile that starts at (row, col) is; row is a multiple of 8.
  // Distances go in units of 16 bytes.
  __device__ __forceinline__ uint64_t descriptor(unsigned row, unsigned col) const {
    constexpr uint64_t TO_NEXT_PANEL = sizeof(panels[0]) / 16, TO_NEXT_8_ROWS = 8 * 128 / 16;
    constexpr uint64_t SWIZZLE_128_BYTES = 1;
    const uint32_t tile = ptx::shared_address(this) % (256 * 1024) / 16;
    const uint32_t low = tile + distance_to(row, col) + (TO_NEXT_PANEL << 16);
    return low | TO_NEXT_8_ROWS << 32 | SWIZZLE_128_BYTES << 62;
  }

  // What to add to a descriptor to move it that far.
  static __device__ __forceinline__ uint32_t distance_to(unsigned row, unsigned col) {
    return (col / PANEL_COLS * ROWS + row) * 8 + col % PANEL_COLS / (PANEL_COLS / 8);
  }

 private:
  static __device__ __forceinline__ int own_share() {
    return SHARERS == 1 ? 0 : unsigned(ptx::cluster_rank()) % SHARERS;
  }
};
