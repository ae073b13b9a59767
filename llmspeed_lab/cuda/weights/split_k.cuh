// What both tensor-core stages do around their main loops: which tile and which part of k a block
// takes, and where its accumulators go.
//
// A layer has too few rows to fill the GPU, so k is split too, and a second kernel adds up.
#pragma once
#include "../common/dependent_launch.cuh"
#include "../common/fragment.cuh"
#include "group.cuh"

// families/weights/split_k.py packs the same fields.
struct SplitKParams {
  QuantizedMatrix weight;
  const Element *x, *bias;     // contiguous; and one for each row of W, or null
  Vector<float, 4>* partials;  // [blocks, FRAGMENTS, THREADS]
  void* out;
  int64_t out_stride;
  int tokens, splits;
};

// A block has WARP_COUNT warps that multiply, each with WARP_TILES times 16 rows of W.
template <class Out, int WARP_COUNT, int WARP_TILES, int TILE_TOKENS>
struct SplitK {
  using Params = SplitKParams;
  static constexpr int THREADS = WARP_COUNT * WARP_SIZE, WARP_ROWS = 16 * WARP_TILES;
  static constexpr int OCTETS = TILE_TOKENS / 8, FRAGMENTS = WARP_TILES * OCTETS;

  int first_row, first_token;  // of this warp
  int split;

  // Blocks with the same rows of W run side by side, so that only one of them reads from DRAM.
  __device__ __forceinline__ SplitK(const Params& p, unsigned block) {
    const unsigned tile = block / p.splits, across = ceil_div(p.tokens, TILE_TOKENS);
    first_row = (tile / across * WARP_COUNT + threadIdx.x / WARP_SIZE) * WARP_ROWS;
    first_token = tile % across * TILE_TOKENS;
    split = block % p.splits;
  }

  static int count_tiles(const Params& p) {
    return ceil_div(p.weight.rows, WARP_COUNT * WARP_ROWS) * ceil_div(p.tokens, TILE_TOKENS);
  }

  // Past the matrix's edges it is the last group again, whose x is zero or whose result is dropped.
  __device__ __forceinline__ uint32_t group_index(const QuantizedMatrix& w, int row,
                                                  int group) const {
    return uint32_t(min(first_row + row, w.rows - 1)) * w.groups + min(group, w.groups - 1);
  }

  __device__ __forceinline__ void finish(const Params& p, const Sums (&sums)[FRAGMENTS]) const {
#pragma unroll
    for (int fragment = 0; fragment < FRAGMENTS; ++fragment) {
      const float (&own)[4] = sums[fragment].at;
      if (p.splits == 1) store(p, fragment, own);
      if (p.splits > 1) partial(p, blockIdx.x, fragment) = {own[0], own[1], own[2], own[3]};
    }
  }

  // The second kernel: a thread for each thread and fragment of a tile. The order is fixed.
  static __device__ __forceinline__ void add_up(const Params& p) {
    const unsigned first_block = blockIdx.x * p.splits, fragment = blockIdx.y;
    const SplitK tile(p, first_block);
    let_dependents_start();
    wait_for_inputs();
    float total[4] = {};
#pragma unroll 8
    for (int split = 0; split < p.splits; ++split) {
      const Vector<float, 4> part = partial(p, first_block + split, fragment);
#pragma unroll
      for (int i = 0; i < 4; ++i) total[i] += part.at[i];
    }
    tile.store(p, fragment, total);
  }

  static cudaError_t launch_adding(void (*kernel)(Params), const Params& p, cudaStream_t stream) {
    if (p.splits == 1) return cudaSuccess;
    return launch_dependent(kernel, {dim3(count_tiles(p), FRAGMENTS), dim3(THREADS)}, stream, p);
  }

 private:
  static __device__ __forceinline__ Vector<float, 4>& partial(const Params& p, int64_t block,
                                                              int fragment) {
    return p.partials[(block * FRAGMENTS + fragment) * THREADS + threadIdx.x];
  }

  // The sums have W's rows down and the tokens across, and the result has them the other way.
  __device__ __forceinline__ void store(const Params& p, int fragment,
                                        const float (&sums)[4]) const {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + fragment / OCTETS * 16 + i / 2 * 8 + lane / 4;
      const int token = first_token + fragment % OCTETS * 8 + lane % 4 * 2 + i % 2;
      if (row >= p.weight.rows || token >= p.tokens) continue;
      const float bias = p.bias ? to_float(p.bias[row]) : 0;
      static_cast<Out*>(p.out)[token * p.out_stride + row] = from_float<Out>(sums[i] + bias);
    }
  }
};
