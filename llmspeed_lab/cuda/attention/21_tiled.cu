// attention/tiled: both products in shared-memory tiles, with the softmax folded into them.
//
// A tile of scores cannot know its rows' maxima, only its own. So the first kernel stores
// exp(score - the tile row's maximum), and notes that maximum and the sum. These weights lie
// between 0 and 1, which is safe in the input's dtype: half the bytes, for FP16 and BF16. The
// second kernel corrects each tile by exp(its maximum - the row's) as it reads it back.
// The workspace is still q_len x kv_len for every head.
//
// Tunables: BLOCK_Q, BLOCK_KV. Shared memory: two FP32 tiles, 37 KB at 64x64 with HEAD_DIM 64.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 21_tiled.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DHEAD_DIM=128 -DBLOCK_Q=32 -DBLOCK_KV=64
*/
#include "softmax.cuh"
#include "tile_products.cuh"

using Shape = TileShape<BLOCK_Q, BLOCK_KV, HEAD_DIM>;
constexpr int THREADS = TILE_THREADS, ROWS = Shape::ROWS, KEYS = Shape::KEYS;

struct alignas(8) Summary {
  float max, sum;
};

// The workspace is an array of these: [head][tile of queries][tile of keys].
struct StoredTile {
  Element weights[BLOCK_Q][BLOCK_KV];
  Summary rows[BLOCK_Q];
};

struct ScoreShared {
  Shape::Queries queries;
  Shape::Keys keys;
};

struct ValueShared {
  Shape::Weights weights;
  Shape::Keys values;
};

// One block per tile of scores.
__global__ void __launch_bounds__(THREADS, 1) store_weights(const AttentionParams p) {
  ScoreShared& shared = shared_memory<ScoreShared>();
  const int q_tiles = ceil_div(p.q_len, BLOCK_Q), kv_tiles = ceil_div(p.kv_len, BLOCK_KV);
  const Head head = find_head(p, blockIdx.x / kv_tiles / q_tiles);
  const int first_query = blockIdx.x / kv_tiles % q_tiles * BLOCK_Q;
  const int first_key = head.first_key + blockIdx.x % kv_tiles * BLOCK_KV;
  StoredTile& stored = static_cast<StoredTile*>(p.workspace)[blockIdx.x];

  load_tile(shared.queries, head.q, first_query, p.q_len, p.head_dim);
  load_tile(shared.keys, head.k, first_key, head.end_key, p.head_dim);
  __syncthreads();
  Shape::Scores scores;
  multiply_keys(scores, shared.queries, shared.keys, p.head_dim);

#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const float tile_max = max_over_lanes<ROW_LANES>(
        scale_and_mask(scores[i], head, first_query + row_of(i), first_key, p.scale));
    float sum = 0;
#pragma unroll
    for (int j = 0; j < KEYS; ++j) {
      const Element weight = from_float<Element>(expf(scores[i][j] - shift_for(tile_max)));
      stored.weights[row_of(i)][key_of(j)] = weight;
      sum += to_float(weight);
    }
    const Summary summary = {tile_max, sum_over_lanes<ROW_LANES>(sum)};
    if (leads_row()) stored.rows[row_of(i)] = summary;
  }
}

// The maximum and the sum of a whole row, from those of its tiles.
__device__ __forceinline__ Summary summarize_row(const StoredTile* tiles, int count, int row) {
  float row_max = -INFINITY;
  for (int t = threadIdx.x % ROW_LANES; t < count; t += ROW_LANES) {
    row_max = fmaxf(row_max, tiles[t].rows[row].max);
  }
  const float shift = shift_for(max_over_lanes<ROW_LANES>(row_max));
  float row_sum = 0;
  for (int t = threadIdx.x % ROW_LANES; t < count; t += ROW_LANES) {
    const Summary tile = tiles[t].rows[row];
    row_sum += tile.sum * expf(tile.max - shift);
  }
  return {shift, sum_over_lanes<ROW_LANES>(row_sum)};
}

// One block per tile of queries.
__global__ void __launch_bounds__(THREADS, 1) weigh_values(const AttentionParams p) {
  ValueShared& shared = shared_memory<ValueShared>();
  const int q_tiles = ceil_div(p.q_len, BLOCK_Q), kv_tiles = ceil_div(p.kv_len, BLOCK_KV);
  const Head head = find_head(p, blockIdx.x / q_tiles);
  const int first_query = blockIdx.x % q_tiles * BLOCK_Q;
  const StoredTile* tiles = static_cast<StoredTile*>(p.workspace) + int64_t(blockIdx.x) * kv_tiles;

  Summary rows[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) rows[i] = summarize_row(tiles, kv_tiles, row_of(i));

  Shape::Outputs outputs = {};
  for (int t = 0; t < kv_tiles; ++t) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const float correction = expf(tiles[t].rows[row_of(i)].max - rows[i].max);
#pragma unroll
      for (int j = 0; j < KEYS; ++j) {
        const float weight = to_float(tiles[t].weights[row_of(i)][key_of(j)]);
        shared.weights.at[row_of(i)][key_of(j)] = weight * correction;
      }
    }
    load_tile(shared.values, head.v, head.first_key + t * BLOCK_KV, head.end_key, p.head_dim);
    __syncthreads();
    multiply_values(outputs, shared.weights, shared.values);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    scale_row(outputs[i], normalizer_for(rows[i].sum));
    store_row(p, head, first_query + row_of(i), outputs[i]);
  }
}

EXPORT int launch(const AttentionParams* p, cudaStream_t stream) {
  const int q_tiles = p->batch * p->heads * ceil_div(p->q_len, BLOCK_Q);
  if (p->kv_len > 0) {
    const int tiles = q_tiles * ceil_div(p->kv_len, BLOCK_KV);
    const int error = launch_with_shared<ScoreShared>(store_weights, tiles, THREADS, stream, *p);
    if (error) return error;
  }
  return launch_with_shared<ValueShared>(weigh_values, q_tiles, THREADS, stream, *p);
}
