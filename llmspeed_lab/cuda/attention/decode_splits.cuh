// How decoding shares out the keys among blocks, and how it puts their results together again.
#pragma once
#include "../common/dependent_launch.cuh"
#include "decode_warp.cuh"
#if ARCH >= 90
#include "../hopper/cluster_launch.cuh"
#endif

// families/attention/decode/call.py packs the same fields. FP8 rows are described as half as many
// Elements.
struct DecodeParams {
  AttentionParams attention;  // its workspace is a Partial for each query and split
  Heads<const float> k_factors, v_factors;
  int splits;
  int is_causal;  // the query stands at causal_offset, and not at its sequence's last key
};

// There is a block for each split of the keys, and each Shape::QUERIES heads that share them.
struct Work {
  int sequence, kv_head, split;
  int first_head, heads;  // of the queries
};

template <class Shape>
__device__ __forceinline__ Work find_work(const DecodeParams& decode) {
  const AttentionParams& p = decode.attention;
  const unsigned group = p.heads / p.kv_heads, tiles = ceil_div(group, Shape::QUERIES);
  const unsigned tile = blockIdx.x % tiles, kv_index = blockIdx.x / tiles / decode.splits;
  const int kv_head = kv_index % p.kv_heads, in_group = tile * Shape::QUERIES;
  return {int(kv_index / p.kv_heads), kv_head, int(blockIdx.x / tiles % decode.splits),
          int(kv_head * group + in_group), min(Shape::QUERIES, int(group) - in_group)};
}

// A block's keys. Its steps begin at `start`, which only a paged cache puts before `first`.
template <bool MAY_START_EARLY>
struct Keys {
  int start, first, end;

  __device__ __forceinline__ bool has(int key) const {
    return key < end && (!MAY_START_EARLY || key >= first);
  }

  // What a lane loads in place of a key that is not the block's: padding may hold NaN.
  __device__ __forceinline__ int nearest(int key) const {
    return min(MAY_START_EARLY ? max(key, first) : key, end - 1);
  }
};

// Each sequence splits the keys that its query really sees, in whole steps.
template <class Shape, int ALIGNMENT = 1>
__device__ __forceinline__ Keys<(ALIGNMENT > 1)> split_keys(const DecodeParams& decode,
                                                            const Work& work) {
  const AttentionParams& p = decode.attention;
  const int length = p.kv_lens ? clamp_key(p.kv_lens[work.sequence], p.kv_len) : p.kv_len;
  const int own = decode.is_causal ? p.causal_offset : length - 1, end = min(length, own + 1);
  int first = p.kv_starts ? clamp_key(p.kv_starts[work.sequence], p.kv_len) : 0;
  if constexpr (HAS_WINDOW) first = max(first, own + 1 - p.window);

  const int origin = first / ALIGNMENT * ALIGNMENT;
  const int steps = first < end ? ceil_div(end - origin, Shape::KEYS) : 0;
  const int keys_per_split = ceil_div(steps, decode.splits) * Shape::KEYS;
  const int start = origin + work.split * keys_per_split;
  return {start, first, min(start + keys_per_split, end)};
}

// Such short kernels gain much by starting while the one before them ends, as they can from sm_90.
// ptxas moves the wait above all the arithmetic that it can, divisions and all, which then no
// longer overlaps that kernel. A branch on their result keeps the wait in its place.
__device__ __forceinline__ void follow_previous_kernel() {
  wait_for_inputs();
  let_dependents_start();
}

// A thread's heads are first, first + gap, and so on. Those from `end` on do not exist.
struct OwnHeads {
  int first, gap, end;

  __device__ __forceinline__ int operator[](int i) const { return first + i * gap; }
  __device__ __forceinline__ bool has(int i) const { return (*this)[i] < end; }
};

// This runs once for each query, however many splits it has. So it is where a sink joins in.
// Each part is a loop of its own, so that the heads' latencies overlap.
template <class Shape, int COUNT>
__device__ __forceinline__ void write_results(const AttentionParams& p, int sequence,
                                              OwnHeads heads, Merged (&merged)[COUNT], int quad) {
  Vector<Element, 4> results[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    if constexpr (HAS_SINKS) merged[i].add_sink(p.sinks[min(heads[i], heads.end - 1)] * LOG2_E);
    const float sum = merged[i].sum, normalizer = sum == 0 ? 0 : __fdividef(1, sum);  // else >= 1
#pragma unroll
    for (float& output : merged[i].outputs.at) output *= normalizer;
    results[i] = from_float<Element>(merged[i].outputs);
  }
  const Matrix<Element> out = {p.out.matrix(sequence, 0).data, p.out.head_stride, p.out.col_stride};
  const int col = Shape::ValuePart::column_of(quad % 8, quad / 8 * 4);
  if (out.has_vectors<4>()) {  // asked once, and not for each head
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (heads.has(i)) vector_at<4>(&out(heads[i], col)) = results[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      store_vector(out, heads[i], col, heads.end, Shape::DIM, results[i]);
  }
  if (!p.lse || quad != 0) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    if (heads.has(i))
      p.lse[sequence * p.heads + heads[i]] = merged[i].max * LN_2 + logf(merged[i].sum);
  }
}

template <class Shape>
using TeamResults = Partial<Shape::DIM>[Shape::TEAMS][Shape::TEAM_WARPS * Shape::TILES * 8];

// The block's teams merge in shared memory. What comes of it is a result, or one split's part.
template <class Shape>
__device__ __forceinline__ void merge_teams(const DecodeParams& decode, const Work& work,
                                            const WarpAttention<Shape>& warp,
                                            TeamResults<Shape>& results) {
  constexpr int QUADS = Shape::DIM / 4;  // threads that merge one query, four outputs each
#pragma unroll
  for (int t = 0; t < Shape::TILES; ++t) {
    warp.running[t].store(&results[Shape::team()][Shape::first_head() + 8 * t]);
  }
  __syncthreads();

  // All the passes first, with no branch between them, so that their latencies overlap.
  constexpr int AT_ONCE = Shape::BLOCK_THREADS / QUADS, PASSES = ceil_div(Shape::QUERIES, AT_ONCE);
  const int row = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
  if (row >= work.heads) return;
  Merged merged[PASSES];
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    merged[pass] = Merged::of(results[0][pass * AT_ONCE + row], quad);
#pragma unroll
    for (int team = 1; team < Shape::TEAMS; ++team) {
      merged[pass].add(Merged::of(results[team][pass * AT_ONCE + row], quad));
    }
  }
  const AttentionParams& p = decode.attention;
  const OwnHeads heads = {work.first_head + row, AT_ONCE, work.first_head + work.heads};
  if (decode.splits == 1) return write_results<Shape>(p, work.sequence, heads, merged, quad);
  auto* parts = static_cast<Partial<Shape::DIM>*>(p.workspace) + work.split;
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    const int64_t query = work.sequence * p.heads + heads[pass];
    if (heads.has(pass)) merged[pass].store(parts[query * decode.splits], quad);
  }
}

// The second kernel's threads merge in rows of DIM / 4. The more splits, the more rows share a
// query.
constexpr int MERGING_THREADS = 256;
constexpr int PARTS_IN_FLIGHT = 4;  // that a thread loads before it waits for any

template <int DIM>
struct Merging {
  static constexpr int QUADS = DIM / 4, MERGERS = MERGING_THREADS / QUADS;
  using Results = Partial<DIM>[MERGERS];
  int per_query = 1;

  __host__ __device__ __forceinline__ explicit Merging(int splits) {
    while (per_query < MERGERS && PARTS_IN_FLIGHT * per_query < splits) per_query *= 2;
  }
  __host__ __device__ __forceinline__ int block_queries() const { return MERGERS / per_query; }
};

// A query's rows take its splits in turn, and the first of them then merges the others.
template <class Shape>
__global__ void __launch_bounds__(MERGING_THREADS, 4) merge_splits(const DecodeParams decode) {
  const AttentionParams& p = decode.attention;
  const Merging<Shape::DIM> merging(decode.splits);
  const int row = threadIdx.x / merging.QUADS, quad = threadIdx.x % merging.QUADS;
  const int turn = row % merging.per_query;
  const int64_t query = int64_t(blockIdx.x) * merging.block_queries() + row / merging.per_query;
  const int sequence = int(query) / p.heads, head = int(query) % p.heads;
  const bool exists = query < p.batch * p.heads;
  const auto* parts = static_cast<Partial<Shape::DIM>*>(p.workspace) + query * decode.splits;
  if (exists) follow_previous_kernel();

  auto& results = shared_memory<typename Merging<Shape::DIM>::Results>();
  Merged merged;
#pragma unroll 1
  for (int split = turn; exists && split < decode.splits;) {
    Merged loaded[PARTS_IN_FLIGHT];
#pragma unroll
    for (Merged& part : loaded) {
      if (split < decode.splits) part = Merged::of(parts[split], quad);
      split += merging.per_query;
    }
#pragma unroll
    for (const Merged& part : loaded) merged.add(part);
  }
  if (turn > 0) merged.store(results[row], quad);
  __syncthreads();
  if (turn > 0 || !exists) return;
#pragma unroll
  for (int other = 1; other < merging.MERGERS; ++other) {
    if (other < merging.per_query) merged.add(Merged::of(results[row + other], quad));
  }
  Merged only[] = {merged};
  write_results<Shape>(p, sequence, {head, 1, head + 1}, only, quad);
}

template <class Shared, class Params>
cudaError_t launch_early(void (*kernel)(Params), int blocks, int threads, cudaStream_t stream,
                         const Params& params) {
#if ARCH >= 90
  return launch_clusters<Shared>(kernel, blocks, 1, threads, true, stream, params);
#else
  return launch_with_shared<Shared>(kernel, blocks, threads, stream, params);
#endif
}

// A stage's kernel, and then merge_splits if there is anything to merge.
template <class Shape, class Shared, class Params>
cudaError_t launch_splits(void (*kernel)(Params), const Params& params, const DecodeParams& decode,
                          cudaStream_t stream) {
  const AttentionParams& p = decode.attention;
  const int tiles = p.batch * p.kv_heads * ceil_div(p.heads / p.kv_heads, Shape::QUERIES);
  const cudaError_t error =
      launch_early<Shared>(kernel, tiles * decode.splits, Shape::BLOCK_THREADS, stream, params);
  if (error || decode.splits == 1) return error;
  const int each = Merging<Shape::DIM>(decode.splits).block_queries();
  return launch_early<typename Merging<Shape::DIM>::Results>(
      merge_splits<Shape>, (p.batch * p.heads - 1) / each + 1, MERGING_THREADS, stream, decode);
}
