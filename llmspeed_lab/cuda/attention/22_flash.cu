// attention/flash: one kernel, and no score ever reaches global memory.
//
// attention/tiled waits for a row's maximum before it uses any weight. Here a block goes through
// the keys with the maximum so far. When a tile raises it, what has been summed is too large by
// exp(new maximum - old), and one multiplication puts that right: the online softmax. So a tile of
// weights is used at once and forgotten, and tiles that a causal mask hides are never visited.
//
// Tunables: BLOCK_Q, BLOCK_KV. Shared memory: three FP32 tiles, 54 KB at 64x64 with HEAD_DIM 64.
// Registers: a thread's share of the scores and of the output, and two numbers per row.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 22_flash.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DHEAD_DIM=128 -DBLOCK_Q=32 -DBLOCK_KV=64
*/
#include "mask.cuh"
#include "scores.cuh"
#include "tile_products.cuh"

using Shape = TileShape<BLOCK_Q, BLOCK_KV, HEAD_DIM>;
constexpr int THREADS = TILE_THREADS, ROWS = Shape::ROWS, KEYS = Shape::KEYS;

struct Shared {
  Shape::Queries queries;
  Shape::Keys keys_then_values;
  Shape::Weights weights;
};

// All that a row has to remember of the scores that it has seen.
struct RunningRow {
  float max = -INFINITY;
  float sum = 0;  // of exp(score - max), over this lane's keys only
};

// Takes in one more tile of a row: turns its scores into weights, and returns the factor by which
// everything summed before it must shrink.
__device__ __forceinline__ float advance(RunningRow& row, float (&scores)[KEYS], float tile_max) {
  const float new_max = fmaxf(row.max, tile_max);
  const float shift = shift_for(new_max);
  const float correction = expf(row.max - shift);
  row.max = new_max;
  row.sum *= correction;
#pragma unroll
  for (int j = 0; j < KEYS; ++j) {
    scores[j] = expf(scores[j] - shift);
    row.sum += scores[j];
  }
  return correction;
}

// One block per tile of queries.
__global__ void __launch_bounds__(THREADS, 1) attention_flash(const AttentionParams p) {
  Shared& shared = shared_memory<Shared>();
  const int q_tiles = count_tiles(p, BLOCK_Q), head_index = blockIdx.x / q_tiles;
  // Under a causal mask the last queries have the most work, so they start first.
  const int tile = q_tiles - 1 - blockIdx.x % q_tiles;
  const auto [head, first_query] = find_tile(p, head_index, tile, BLOCK_Q);
  const int end_key = head.end_key_of(min(first_query + BLOCK_Q, head.end_query) - 1);

  load_tile(shared.queries, head.q, first_query, head.end_query, p.head_dim);
  RunningRow rows[ROWS];
  Shape::Outputs outputs = {};
  for (int first_key = head.first_key_of(first_query); first_key < end_key; first_key += BLOCK_KV) {
    load_tile(shared.keys_then_values, head.k, first_key, end_key, p.head_dim);
    __syncthreads();
    Shape::Scores scores;
    multiply_keys(scores, shared.queries, shared.keys_then_values, p.head_dim);
    __syncthreads();  // the values overwrite the keys
    load_tile(shared.keys_then_values, head.v, first_key, end_key, p.head_dim);
    cap(scores, p);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const float tile_max = max_over_lanes<ROW_LANES>(
          scale_and_mask(scores[i], head, first_query + row_of(i), first_key, score_scale(p)));
      scale_row(outputs[i], advance(rows[i], scores[i], tile_max));
#pragma unroll
      for (int j = 0; j < KEYS; ++j) shared.weights.at[row_of(i)][key_of(j)] = scores[i][j];
    }
    __syncthreads();
    multiply_values(outputs, shared.weights, shared.keys_then_values);
    __syncthreads();  // the next keys overwrite the values
  }

#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const int query = first_query + row_of(i);
    const float sum = sum_over_lanes<ROW_LANES>(rows[i].sum);
    const auto total = with_sink({normalizer_for(sum), rows[i].max + logf(sum)}, p, head_index);
    scale_row(outputs[i], total.normalizer);
    if (query >= head.end_query) continue;
    store_row(p, head, query, outputs[i]);
    if (p.lse && leads_row()) p.lse[head_index * p.q_len + query] = total.lse;
  }
}

EXPORT int launch(const AttentionParams* p, cudaStream_t stream) {
  list_tiles_if_packed<BLOCK_Q>(*p, stream);
  const int blocks = p->batch * p->heads * count_tiles(*p, BLOCK_Q);
  return launch_with_shared<Shared>(attention_flash, blocks, THREADS, stream, *p);
}
