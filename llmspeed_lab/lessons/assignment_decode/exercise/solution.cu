#ifndef STARTER
// A block takes one split of one KV head's cache, for all four queries that share it. Sixteen
// lanes, a team, read a key together, 16 bytes each. Every team runs an online softmax over its own
// keys. The block merges its teams' results, and a second kernel merges the splits' likewise.
// Shared memory is used only before and after the main loop, so its bank conflicts are left alone.
#include "attention/softmax.cuh"  // sum_over_lanes, shift_for, LOG2_E
#include "common/element.cuh"     // Vector, vector_at, to_float

constexpr int D = 128, GROUP = 4, MOST_SPLITS = 64, FEWEST_KEYS = 128;
constexpr int PER_LANE = 8, TEAM = D / PER_LANE, TEAMS = D / TEAM;  // a block has D threads
constexpr int BATCH = 4;  // keys that a team loads before it uses any, to hide their latency
constexpr float SCALE = LOG2_E * 0.08838835f;  // 1 / sqrt(D), for exp2f

// One query's attention over some of the keys, before the division by `sum`.
template <int WIDTH>
struct Partial {
  float top = -INFINITY, sum = 0, total[WIDTH] = {};

  // What has been added so far was relative to the old top. Returns what to subtract from now on.
  __device__ float raise_top(float candidate) {
    const float new_top = fmaxf(top, candidate), shift = shift_for(new_top);
    const float correction = exp2f(top - shift);
    top = new_top;
    sum *= correction;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) total[i] *= correction;
    return shift;
  }
};

// The same in memory, with all D values: 130 floats.
struct Stored {
  float top, sum, total[D];
};

// Thread d merges dimension d.
__device__ Partial<1> merge(const Stored* parts, int count) {
  Partial<1> merged;
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float top = parts[i].top, weight = exp2f(top - merged.raise_top(top));
    merged.sum += weight * parts[i].sum;
    merged.total[0] += weight * parts[i].total[threadIdx.x];
  }
  return merged;
}

template <int WIDTH>
__device__ void store(const Partial<WIDTH>& partial, int first, Stored& stored) {
  if (first == 0) stored.top = partial.top, stored.sum = partial.sum;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) stored.total[first + i] = partial.total[i];
}

// Thread d gets dimension d of the head after RoPE.
__device__ float rotated(const half* head, float cos, float sin) {
  const int d = threadIdx.x;
  return to_float(head[d]) * cos + to_float(head[d ^ D / 2]) * (d < D / 2 ? -sin : sin);
}

// Adds the keys from `first` on, BATCH for each team, to the lane's part of the four results.
__device__ void attend(const float (&queries)[GROUP][PER_LANE], const half* keys,
                       const half* values, int first, int end, Partial<PER_LANE> (&own)[GROUP]) {
  const int team = threadIdx.x / TEAM, col = threadIdx.x % TEAM * PER_LANE;
  const auto row = [=](int b) { return first + b * TEAMS + team; };
  Vector<half, PER_LANE> k[BATCH] = {}, v[BATCH] = {};
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
    if (row(b) >= end) continue;
    k[b] = vector_at<PER_LANE>(keys + row(b) * D + col);
    v[b] = vector_at<PER_LANE>(values + row(b) * D + col);
  }

#pragma unroll
  for (int h = 0; h < GROUP; ++h) {
    float scores[BATCH], top = -INFINITY;
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      float dot = 0;
#pragma unroll
      for (int i = 0; i < PER_LANE; ++i) dot += queries[h][i] * to_float(k[b].at[i]);
      dot = sum_over_lanes<TEAM>(dot);  // by every lane, with a key or without
      scores[b] = row(b) < end ? dot : -INFINITY;
      top = fmaxf(top, scores[b]);
    }
    const float shift = own[h].raise_top(top);
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const float p = exp2f(scores[b] - shift);
      own[h].sum += p;
#pragma unroll
      for (int i = 0; i < PER_LANE; ++i) own[h].total[i] += p * to_float(v[b].at[i]);
    }
  }
}

__global__ void __launch_bounds__(D)
    split_kernel(const half* q, const half* k, const half* v, const float* angles, half* k_cache,
                 half* v_cache, Stored* of_splits, int capacity, int position, int keys_per_split) {
  __shared__ float rotated_q[GROUP][D];
  __shared__ Stored of_teams[GROUP][TEAMS];
  const int split = blockIdx.x, kv_head = blockIdx.y, d = threadIdx.x;
  const int begin = split * keys_per_split, end = min(begin + keys_per_split, position + 1);
  half* keys = k_cache + int64_t(kv_head) * capacity * D;
  half* values = v_cache + int64_t(kv_head) * capacity * D;

  const float cos = angles[d % (D / 2)], sin = angles[d % (D / 2) + D / 2];
  for (int h = 0; h < GROUP; ++h) {
    rotated_q[h][d] = SCALE * rotated(q + (kv_head * GROUP + h) * D, cos, sin);
  }
  if (position < end) {  // only the block that will read the new token writes it, so none races
    keys[position * D + d] = __float2half(rotated(k + kv_head * D, cos, sin));
    values[position * D + d] = v[kv_head * D + d];
  }
  __syncthreads();

  const int team = threadIdx.x / TEAM, col = threadIdx.x % TEAM * PER_LANE;
  float queries[GROUP][PER_LANE];
#pragma unroll
  for (int i = 0; i < GROUP * PER_LANE; ++i) {
    queries[i / PER_LANE][i % PER_LANE] = rotated_q[i / PER_LANE][col + i % PER_LANE];
  }
  Partial<PER_LANE> own[GROUP];
  for (int first = begin; first < end; first += BATCH * TEAMS) {
    attend(queries, keys, values, first, end, own);
  }

#pragma unroll
  for (int h = 0; h < GROUP; ++h) store(own[h], col, of_teams[h][team]);
  __syncthreads();
  for (int h = 0; h < GROUP; ++h) {
    store(merge(of_teams[h], TEAMS), d, of_splits[(kv_head * GROUP + h) * gridDim.x + split]);
  }
}

__global__ void merge_kernel(const Stored* of_splits, half* out, int splits) {
  const Partial<1> whole = merge(of_splits + blockIdx.x * splits, splits);
  out[blockIdx.x * D + threadIdx.x] = __float2half(whole.total[0] / whole.sum);
}

#else
#include <cuda_fp16.h>

#endif
// Rotates q and k, appends k and v to the caches at `position`, and attends to all keys up to it.
//   q, out: 4 kv_heads x 128      k, v: kv_heads x 128      angles: 64 cosines, then 64 sines
//   k_cache, v_cache: kv_heads x capacity x 128             scratch: 4 kv_heads x 64 x 130
extern "C" void decode_step(const half* q, const half* k, const half* v, const float* angles,
                            half* k_cache, half* v_cache, float* scratch, half* out, int kv_heads,
                            int capacity, int position, cudaStream_t stream) {
#ifdef STARTER
  // TODO: write your kernels above, and launch them here: kernel<<<grid, block, 0, stream>>>(...).
#else
  const int keys_per_split = max(FEWEST_KEYS, ceil_div(position + 1, MOST_SPLITS));
  const int splits = ceil_div(position + 1, keys_per_split);
  Stored* of_splits = reinterpret_cast<Stored*>(scratch);
  split_kernel<<<dim3(splits, kv_heads), D, 0, stream>>>(
      q, k, v, angles, k_cache, v_cache, of_splits, capacity, position, keys_per_split);
  merge_kernel<<<kv_heads * GROUP, D, 0, stream>>>(of_splits, out, splits);
#endif
}
