// What the Hopper stages load and multiply in one step: 64 values of k, of each operand.
#pragma once
#include "../hopper/tma_tile.cuh"
#include "../hopper/wgmma_ptx.cuh"

// WIDTH is the operand's other dimension, `outer`: m for a, n for b. The tile keeps the orientation
// that the operand has in global memory, because wgmma can read either.
template <int WIDTH, bool K_MAJOR, int SHARERS = 1>
struct OperandTile {
  static constexpr int DEPTH = 64;  // one panel
  using Tile = TmaTile<Element, K_MAJOR ? WIDTH : DEPTH, K_MAJOR ? DEPTH : WIDTH, SHARERS>;
  static constexpr bool ALONG_K = K_MAJOR;
  static constexpr int ALIGNMENT = K_MAJOR ? 16 : 64;  // of `outer`, for whole sectors and lines

  Tile tile;

  // On the host. The operand is a matrix either way round: only the stride that is not 1 matters.
  static bool describe(CUtensorMap& map, const Element* data, int64_t outer_stride,
                       int64_t k_stride, int outers, int depth) {
    return K_MAJOR ? Tile::describe(map, data, outer_stride, outers, depth)
                   : Tile::describe(map, data, k_stride, depth, outers);
  }

  __device__ __forceinline__ void start_load(const CUtensorMap& map, int outer, int k,
                                             Mbarrier& barrier) {
    tile.start_load(map, K_MAJOR ? outer : k, K_MAJOR ? k : outer, barrier);
  }

  static __device__ __forceinline__ void prefetch(const CUtensorMap& map, int outer, int k) {
    Tile::prefetch(map, K_MAJOR ? outer : k, K_MAJOR ? k : outer);
  }

  __device__ __forceinline__ uint64_t descriptor(int outer) const {
    return K_MAJOR ? tile.descriptor(outer, 0) : tile.descriptor(0, outer);
  }

  static __device__ __forceinline__ uint32_t distance_to(int outer) {
    return K_MAJOR ? Tile::distance_to(outer, 0) : Tile::distance_to(0, outer);
  }

  static __device__ __forceinline__ uint64_t moved(uint64_t descriptor, int k) {
    return moved_by(descriptor, K_MAJOR ? Tile::distance_to(0, k) : Tile::distance_to(k, 0));
  }
};

// What a warpgroup multiplies in one step: 64 rows of a, and all of b.
template <class TileA, class TileB>
struct Descriptors {
  uint64_t a, b;

  __device__ __forceinline__ Descriptors(const TileA& tile_a, int row, const TileB& tile_b)
      : a(tile_a.descriptor(row)), b(tile_b.descriptor(0)) {}
};

// Starts sums += a @ b, as one group.
template <int BLOCKS, class TileA, class TileB>
__device__ __forceinline__ void start_multiplying(Sums (&sums)[BLOCKS],
                                                  Descriptors<TileA, TileB> x) {
  ptx::wgmma_fence(sums);
#pragma unroll
  for (int k = 0; k < TileA::DEPTH; k += 16) {
    ptx::wgmma<TileA::ALONG_K, TileB::ALONG_K>(sums, TileA::moved(x.a, k), TileB::moved(x.b, k));
  }
  ptx::wgmma_commit();
}
