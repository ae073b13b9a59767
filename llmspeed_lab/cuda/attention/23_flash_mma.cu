// attention/flash_mma: flash attention with both products on tensor cores.
//
// Each warp owns whole rows of the scores, so the softmax needs no other warp, and the scores never
// leave their registers: the sums of q @ k^T, rounded to 16 bits, already are the left operand of
// weights @ v. The values arrive by cp.async during the first product, and the next keys during
// the softmax and the second. This is the design of FlashAttention-2.
//
// Tunables: BLOCK_Q, BLOCK_KV, WARPS. HEAD_DIM is the head dimension rounded up to a multiple of
// 32; the tiles' spare columns are zero. Rows of q, k and v must be whole, aligned chunks.
// Shared memory: a tile each of q, k and v, 64 KB at 128x64 with HEAD_DIM 128.
// Registers: at that size, with four warps, 64 scores and 128 outputs per thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 23_flash_mma.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DHEAD_DIM=128 -DBLOCK_Q=64 -DBLOCK_KV=64 -DWARPS=4
*/
#include "../common/fragment.cuh"
#include "../common/swizzled_tile.cuh"
#include "mask.cuh"
#include "scores.cuh"
#include "tile_scheduler.cuh"

constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int WARP_Q = BLOCK_Q / WARPS;  // queries per warp
constexpr int STRIPS = WARP_Q / 16;      // in strips of one fragment's height
constexpr int ROW_LANES = 4;             // lanes that share a row of a fragment
static_assert(WARP_Q % 16 == 0, "each warp needs a multiple of 16 queries");

using QueryTile = SwizzledTile<BLOCK_Q, HEAD_DIM>;
using KeyTile = SwizzledTile<BLOCK_KV, HEAD_DIM>;

struct Shared {
  QueryTile queries;  // and, at the end, the output on its way out
  KeyTile keys, values;
};

// A lane's share of 16 rows: parts of two of them, the upper (0) and, 8 below it, the lower (1).
struct Strip {
  Sums scores[BLOCK_KV / 8];
  Sums outputs[HEAD_DIM / 8] = {};
  float max[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};  // over this lane's keys only, until the very end
};

// Where a lane's values lie: the row in the block's tile, and the first column in a fragment.
__device__ __forceinline__ int warp_row() { return threadIdx.x / WARP_SIZE * WARP_Q; }
__device__ __forceinline__ int row_of(int strip, int lower) {
  return warp_row() + 16 * strip + 8 * lower + threadIdx.x % WARP_SIZE / ROW_LANES;
}
__device__ __forceinline__ int first_column() { return threadIdx.x % ROW_LANES * 2; }

template <class Tile>
__device__ __forceinline__ TileReader<THREADS, Tile> read_rows(const Matrix<const Element>& matrix,
                                                               int first, int end, int head_dim) {
  return {&matrix(first, 0), matrix.row_stride, end - first, head_dim};
}

template <class Tile>
__device__ __forceinline__ void start_next(TileReader<THREADS, Tile>& reader, Tile& tile) {
  reader.start_copying(tile);
  reader.move_down();
  commit_copies();
}

// scores = queries @ keys^T
__device__ __forceinline__ void multiply_keys(Strip (&strips)[STRIPS], Shared& shared) {
#pragma unroll
  for (int s = 0; s < STRIPS; ++s) {
#pragma unroll
    for (int j = 0; j < BLOCK_KV / 8; ++j) strips[s].scores[j] = {};
  }
#pragma unroll
  for (int d = 0; d < HEAD_DIM; d += 16) {
    FragmentA q[STRIPS];
#pragma unroll
    for (int s = 0; s < STRIPS; ++s) {
      q[s] = load_fragment_a<true>(shared.queries, warp_row(), 16 * s, d);
    }
#pragma unroll
    for (int j = 0; j < BLOCK_KV / 8; j += 2) {
      const FragmentB k = load_fragment_b<true>(shared.keys, 0, 8 * j, d);
#pragma unroll
      for (int s = 0; s < STRIPS; ++s) {
        multiply_add(strips[s].scores[j], strips[s].scores[j + 1], q[s], k);
      }
    }
  }
}

// __fmul_rn keeps the compiler from fusing this product into the later `score - max`. The maximum
// is a rounded product, and beside an unrounded one a huge score would not cancel itself.
__device__ __forceinline__ void scale_scores(Strip& strip, const AttentionParams& p) {
  cap(strip.scores, p);
#pragma unroll
  for (Sums& scores : strip.scores) {
#pragma unroll
    for (float& score : scores.at) score = __fmul_rn(score, score_scale(p) * LOG2_E);
  }
}

// One of a lane's rows sees only the tile's keys from `first`, under a window, up to `end`.
__device__ __forceinline__ void mask_row(Strip& strip, int lower, int first, int end) {
#pragma unroll
  for (int i = 0; i < BLOCK_KV / 4; ++i) {
    const int key = i / 2 * 8 + i % 2;  // counted from the lane's first
    if (key >= end - first_column() || (HAS_WINDOW && key < first - first_column())) {
      strip.scores[i / 2].at[2 * lower + i % 2] = -INFINITY;
    }
  }
}

__device__ __forceinline__ void scale_outputs(Strip& strip, int lower, float factor) {
#pragma unroll
  for (int j = 0; j < HEAD_DIM / 8; ++j) {
    strip.outputs[j].at[2 * lower] *= factor;
    strip.outputs[j].at[2 * lower + 1] *= factor;
  }
}

// The online softmax of attention/flash, for one of a lane's rows: scores become weights.
__device__ __forceinline__ void advance(Strip& strip, int lower) {
  float new_max = strip.max[lower];
#pragma unroll
  for (const Sums& scores : strip.scores) {
    new_max = fmaxf(new_max, fmaxf(scores.at[2 * lower], scores.at[2 * lower + 1]));
  }
  new_max = max_over_lanes<ROW_LANES>(new_max);

  const float shift = shift_for(new_max);
  const float correction = ptx::exp2(strip.max[lower] - shift);
  strip.max[lower] = new_max;
  strip.sum[lower] *= correction;
  scale_outputs(strip, lower, correction);
#pragma unroll
  for (Sums& scores : strip.scores) {
#pragma unroll
    for (int e = 2 * lower; e < 2 * lower + 2; ++e) {
      scores.at[e] = ptx::exp2(scores.at[e] - shift);
      strip.sum[lower] += scores.at[e];
    }
  }
}

// outputs += weights @ values
__device__ __forceinline__ void multiply_values(Strip (&strips)[STRIPS], Shared& shared) {
#pragma unroll
  for (int key = 0; key < BLOCK_KV; key += 16) {
    FragmentA weights[STRIPS];
#pragma unroll
    for (int s = 0; s < STRIPS; ++s) {
      weights[s] = as_fragment_a(strips[s].scores[key / 8], strips[s].scores[key / 8 + 1]);
    }
#pragma unroll
    for (int j = 0; j < HEAD_DIM / 8; j += 2) {
      const FragmentB v = load_fragment_b<false>(shared.values, 0, 8 * j, key);
#pragma unroll
      for (int s = 0; s < STRIPS; ++s) {
        multiply_add(strips[s].outputs[j], strips[s].outputs[j + 1], weights[s], v);
      }
    }
  }
}

// A warp gathers its outputs where its queries were, and writes them 16 bytes per lane.
__device__ __forceinline__ void store_outputs(const AttentionParams& p, const MaskedHead& head,
                                              const Strip (&strips)[STRIPS], QueryTile& tile,
                                              int first_query) {
#pragma unroll
  for (int i = 0; i < 2 * STRIPS; ++i) {
    const int s = i / 2, lower = i % 2;
#pragma unroll
    for (int j = 0; j < HEAD_DIM / 8; ++j) {
      const float* pair = &strips[s].outputs[j].at[2 * lower];
      Element* place = tile.chunk(row_of(0, 0), 0, 8 * i, 8 * j) + first_column();
      *reinterpret_cast<uint32_t*>(place) = pack_pair(pair[0], pair[1]);
    }
  }
  __syncwarp();
#pragma unroll 4
  for (int i = threadIdx.x % WARP_SIZE * CHUNK; i < WARP_Q * HEAD_DIM; i += WARP_SIZE * CHUNK) {
    const int row = warp_row() + i / HEAD_DIM, col = i % HEAD_DIM;
    store_vector(head.out, first_query + row, col, head.end_query, p.head_dim,
                 vector_at<CHUNK>(tile.chunk(row, col)));
  }
}

// One block per tile of queries.
__global__ void __launch_bounds__(THREADS, 1) attention_flash_mma(const AttentionParams p) {
  Shared& shared = shared_memory<Shared>();
  const auto [head_index, tile] = longest_first(p, blockIdx.x, BLOCK_Q);
  const auto [head, first_query] = find_tile(p, head_index, tile, BLOCK_Q);
  const int start_key = head.first_key_of(first_query);
  const int end_key = head.end_key_of(min(first_query + BLOCK_Q, head.end_query) - 1);

  auto queries = read_rows<QueryTile>(head.q, first_query, head.end_query, p.head_dim);
  auto keys = read_rows<KeyTile>(head.k, start_key, end_key, p.head_dim);
  auto values = read_rows<KeyTile>(head.v, start_key, end_key, p.head_dim);
  start_next(queries, shared.queries);
  start_next(keys, shared.keys);
  wait_for_copies<0>();
  __syncthreads();

  Strip strips[STRIPS];
  for (int first_key = start_key; first_key < end_key; first_key += BLOCK_KV) {
    start_next(values, shared.values);
    multiply_keys(strips, shared);
    wait_for_copies<0>();
    __syncthreads();  // the values are here, and everyone is done with the keys
    start_next(keys, shared.keys);

#pragma unroll
    for (Strip& strip : strips) scale_scores(strip, p);
    if (head.cuts(first_query, BLOCK_Q, first_key, BLOCK_KV)) {  // only a tile on the boundary
      const int diagonal = first_query + head.causal_offset + 1 - first_key;
#pragma unroll
      for (int i = 0; i < 2 * STRIPS; ++i) {
        const int edge = diagonal + row_of(i / 2, i % 2);
        mask_row(strips[i / 2], i % 2, edge - head.window, min(end_key - first_key, edge));
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; ++i) advance(strips[i / 2], i % 2);

    multiply_values(strips, shared);
    wait_for_copies<0>();
    __syncthreads();  // the next keys are here, and everyone is done with the values
  }

#pragma unroll
  for (int i = 0; i < 2 * STRIPS; ++i) {
    Strip& strip = strips[i / 2];
    const int lower = i % 2, query = first_query + row_of(i / 2, lower);
    const float sum = sum_over_lanes<ROW_LANES>(strip.sum[lower]);
    const float lse = strip.max[lower] * LN_2 + logf(sum);
    const RowTotal total = with_sink({normalizer_for(sum), lse}, p, head_index);
    scale_outputs(strip, lower, total.normalizer);
    if (p.lse && first_column() == 0 && query < head.end_query) {
      p.lse[head_index * p.q_len + query] = total.lse;
    }
  }
  store_outputs(p, head, strips, shared.queries, first_query);
}

EXPORT int launch(const AttentionParams* p, cudaStream_t stream) {
  list_tiles_if_packed<BLOCK_Q>(*p, stream);
  const int blocks = p->batch * p->heads * count_tiles(*p, BLOCK_Q);
  return launch_with_shared<Shared>(attention_flash_mma, blocks, THREADS, stream, *p);
}
