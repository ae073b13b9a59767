// attention/flash_hopper: flash attention that keeps Hopper's tensor cores busy during the softmax.
//
// The frame is gemm/persistent's: a producer fills rings by TMA, and each consumer warpgroup owns
// 64 queries. A consumer issues the scores of one step together with weights @ values of the step
// before, even where that belongs to its previous tile, and works on the softmax while the second
// product runs. The consumers take turns to issue, so that one's softmax meets another's products.
//
// Tunables: BLOCK_Q, BLOCK_KV, STAGES, and the switches OVERLAP, TAKE_TURNS, LAZY_RESCALE
// (lazy_softmax.cuh) and PERSISTENT. HEAD_DIM is the head dimension rounded up: a multiple of 32.
// Rows of q, k and v must be whole, aligned chunks. variants.cuh has the switches of lesson 26.
// Shared memory: STAGES tiles each of k and v, one or two of q, and results on their way out.
// Registers: at 128x128 with HEAD_DIM 128, 64 scores, 32 of weights and 64 outputs per thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     24_flash_hopper.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128 \
     -DBLOCK_Q=128 -DBLOCK_KV=128 -DSTAGES=2 -DOVERLAP=1 -DTAKE_TURNS=1 -DLAZY_RESCALE=1 \
     -DPERSISTENT=1
*/
#include "../hopper/cluster_launch.cuh"
#include "../hopper/epilogue.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/warp_roles.cuh"
#include "head_maps.cuh"
#include "lazy_softmax.cuh"
#include "mask.cuh"
#include "scores.cuh"
#include "tile_scheduler.cuh"

using Roles = WarpRoles<BLOCK_Q / WARPGROUP_M>;
constexpr int CONSUMERS = Roles::CONSUMERS, CONSUMER_WARPS = Roles::CONSUMER_WARPS;

using QueryTile = TmaTile<Element, BLOCK_Q, HEAD_DIM>;
using KeyTile = TmaTile<Element, BLOCK_KV, HEAD_DIM>;

// What is left beside the keys, the values and 4 KB of barriers goes first to a second tile of q.
constexpr int ROOM = MAX_SHARED_BYTES - 2 * STAGES * sizeof(KeyTile) - 4 * 1024;
constexpr int LEAST_BOX_BYTES = CONSUMER_WARPS * sizeof(Box<Element>);
constexpr int Q_STAGES = 2 * int(sizeof(QueryTile)) + LEAST_BOX_BYTES <= ROOM ? 2 : 1;
constexpr int EPILOGUE_BYTES = (ROOM - Q_STAGES * int(sizeof(QueryTile))) / CONSUMER_WARPS;

struct Shared {
  Ring<KeyTile, STAGES> keys, values;
  TmaEpilogue<Element, boxes_within<Element>(EPILOGUE_BYTES, HEAD_DIM)> epilogues[CONSUMER_WARPS];
  Ring<QueryTile, Q_STAGES> queries;
  QueryWork works[Q_STAGES];  // what each tile of queries is
};

struct Params {
  ClippedRows q, v;
  CUtensorMap k, out;
  AttentionParams attention;
  AttentionScheduler order;
  bool has_out_map;
};

// One thread's state in each of the three pipelines, and how far its block has come through the
// work.
struct PipelineStates {
  Shared& shared;
  unsigned round = 0, step = 0;  // counts, because three states would cost a dozen registers

  __device__ __forceinline__ auto queries() const { return PipelineState(shared.queries, round); }
  __device__ __forceinline__ auto keys(int ahead = 0) const {
    return PipelineState(shared.keys, step + ahead);
  }
  __device__ __forceinline__ auto values(int ahead = 0) const {
    return PipelineState(shared.values, step + ahead);
  }
};

__device__ __forceinline__ QueryWork find_work(const Params& p, unsigned number) {
  const AttentionParams& a = p.attention;
  const auto [index, tile] = p.order.find(a, number, BLOCK_Q);
  const auto [head, first_query] = find_tile(a, index, tile, BLOCK_Q);
  const int first_key = head.first_key_of(first_query);
  const int keys = head.end_key_of(min(first_query + BLOCK_Q, head.end_query) - 1) - first_key;
  return {.sequence = IS_PACKED ? 0 : index / a.heads,
          .head = IS_PACKED ? index : index % a.heads,
          .first_query = first_query,
          .first_key = first_key,
          .end_key = head.end_key_of(head.end_query - 1),
          .steps = ceil_div(max(keys, 1), BLOCK_KV),
          .end_query = head.end_query,
          .causal_offset = head.causal_offset};
}

__device__ __forceinline__ void produce(Shared& shared, const Params& p) {
  const AttentionParams& a = p.attention;
  PipelineStates at = {shared};
  for (unsigned number = blockIdx.x; number < p.order.count_of(a); ++at.round) {
    const QueryWork work = find_work(p, number);
    const int kv_head = work.head / (a.heads / a.kv_heads);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, ++at.step) {
      if (step == work.steps - 1) number = p.order.next(a, at.round);
      const int key = work.first_key + step * BLOCK_KV;
      KeyTile& keys = at.keys().producer_acquire();
      keys.start_load(p.k, key, 0, at.keys().producer_expect(), work.sequence, kv_head);

      if (step == 0) {  // after the first keys, whose slot is free sooner
        QueryTile& queries = at.queries().producer_acquire();
        shared.works[at.round % Q_STAGES] = work;
        p.q.start_load(queries, work.first_query, work.end_query, a.q_len,
                       at.queries().producer_expect(), work.sequence, work.head);
      }

      KeyTile& values = at.values().producer_acquire();
      p.v.start_load(values, key, work.end_key, a.kv_len, at.values().producer_expect(),
                     work.sequence, kv_head);
    }
  }
  at.keys().producer_acquire();
  at.keys().producer_expect(0);  // consumers always wait for the next keys, even after the last
  if constexpr (IS_PACKED) {     // and only the producer knows which tile is the last
    at.queries().producer_acquire();
    shared.works[at.round % Q_STAGES].steps = 0;
    at.queries().producer_expect(0);
  }
}

class Consumer {
 public:
  __device__ __forceinline__ Consumer(Shared& shared, const Params& p, int warp)
      : shared(shared), p(p), at{shared}, warp(warp) {}

  __device__ __forceinline__ void run() {
    if (warp / 4 == CONSUMERS - 1) pass_turn();  // to the first
    take_work();
    at.keys().consumer_wait();
    wait_for_turn();
    start_scores();
    pass_turn();
    make_weights<0>();
    round_weights();

    while (true) {
#pragma unroll 1
      while (work.steps > 0) {
        overlap();
        softmax.correct(outputs);
        round_weights();
      }
      ++at.round;
      if (!has_more_work()) break;

      const Result result = result_so_far();
      take_work();
      overlap();
      round_weights();
      store(result);
    }

    start_outputs();
    finish_outputs();
    store(result_so_far());
    if (warp / 4 == 0) wait_for_turn();  // so that no barrier is left half full
    ptx::tma_store_wait<0>();
  }

 private:
  // What a tile's outputs need in order to leave, once the next tile has taken its place.
  struct Result {
    int sequence, head, first_query, end_query;
    float normalizer[2];
  };

  // Named barrier 1 + c is where consumer c waits for the one before it.
  __device__ __forceinline__ void wait_for_turn() const {
    if (TAKE_TURNS && CONSUMERS > 1) ptx::named_barrier_sync(1 + warp / 4, 2 * WARPGROUP_SIZE);
  }

  __device__ __forceinline__ void pass_turn() const {
    const int next = warp / 4 == CONSUMERS - 1 ? 0 : warp / 4 + 1;
    if (TAKE_TURNS && CONSUMERS > 1) ptx::named_barrier_arrive(1 + next, 2 * WARPGROUP_SIZE);
  }

  __device__ __forceinline__ int query_of(int lower) const {
    return work.first_query + 16 * warp + 8 * lower + threadIdx.x % WARP_SIZE / 4;
  }

  __device__ __forceinline__ bool has_more_work() const {
    if (!IS_PACKED) return p.order.next(p.attention, at.round - 1) < p.order.count();
    at.queries().consumer_wait();
    return uniform(shared.works[at.round % Q_STAGES].steps) > 0;
  }

  __device__ __forceinline__ void take_work() {
    at.queries().consumer_wait();
    const QueryWork& next = shared.works[at.round % Q_STAGES];  // the same in every lane: say so
    work = {uniform(next.sequence),  uniform(next.head),    uniform(next.first_query),
            uniform(next.first_key), uniform(next.end_key), uniform(next.steps)};
    work.end_query = IS_PACKED ? uniform(next.end_query) : p.attention.q_len;
    work.causal_offset = IS_PACKED ? uniform(next.causal_offset) : p.attention.causal_offset;
    softmax = {};
  }

  // scores = queries @ keys^T
  __device__ __forceinline__ void start_scores() {
    const uint64_t queries = at.queries().slot->descriptor(warp / 4 * WARPGROUP_M, 0);
    const uint64_t keys = at.keys().slot->descriptor(0, 0);
    ptx::wgmma_fence(scores);
    ptx::wgmma<true, true, false>(scores, queries, keys);
#pragma unroll
    for (int d = 16; d < HEAD_DIM; d += 16) {
      ptx::wgmma<true, true>(scores, moved_by(queries, QueryTile::distance_to(0, d)),
                             moved_by(keys, KeyTile::distance_to(0, d)));
    }
    ptx::wgmma_commit();
  }

  // outputs += weights @ values, of the step before
  __device__ __forceinline__ void start_outputs() {
    const uint64_t values = at.values(-1).consumer_wait().descriptor(0, 0);
    ptx::wgmma_fence(outputs);
#pragma unroll
    for (int key = 0; key < BLOCK_KV; key += 16) {
      ptx::wgmma<false>(outputs, weights[key / 16], moved_by(values, KeyTile::distance_to(key, 0)));
    }
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void finish_outputs() {
    ptx::wgmma_wait<0>(outputs);
    at.values(-1).consumer_release();
  }

  // PENDING products may go on meanwhile.
  template <int PENDING>
  __device__ __forceinline__ void make_weights() {
    ptx::wgmma_wait<PENDING>(scores);
    at.keys().consumer_release();
    if (--work.steps == 0) at.queries().consumer_release();

    const auto seen_by = [&](int query) {
      return min(work.end_key, query + work.causal_offset + 1) - work.first_key;
    };
    const auto expired_for = [&](int query) {
      return query + work.causal_offset + 1 - p.attention.window - work.first_key;
    };
    const int top = work.first_query + 16 * warp;
    const bool masked = seen_by(top) < BLOCK_KV || (HAS_WINDOW && expired_for(top + 15) > 0);
    cap(scores, p.attention);
    softmax.advance<LAZY_RESCALE, HAS_WINDOW>(scores, score_scale(p.attention) * LOG2_E, masked,
                                              {seen_by(query_of(0)), seen_by(query_of(1))},
                                              {expired_for(query_of(0)), expired_for(query_of(1))});
    work.first_key += BLOCK_KV;
    // Here, this wait's loop keeps ptxas from awaiting the outputs at the start of the softmax.
    ptx::pin(scores);
    at.keys(1).consumer_wait();
  }

  // The end of a step.
  __device__ __forceinline__ void round_weights() {
#pragma unroll
    for (int j = 0; j < BLOCK_KV / 16; ++j) {
      weights[j] = as_fragment_a(scores[2 * j], scores[2 * j + 1]);
    }
    ++at.step;
  }

  // This step's scores and softmax, beside the previous step's weights @ values.
  __device__ __forceinline__ void overlap() {
    wait_for_turn();
    start_scores();
    start_outputs();
    pass_turn();
    if (!OVERLAP) finish_outputs();
    make_weights<OVERLAP>();
    if (OVERLAP) finish_outputs();
  }

  __device__ __forceinline__ Result result_so_far() const {
    Result result = {work.sequence, work.head, work.first_query + 16 * warp, work.end_query};
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const AttentionParams& a = p.attention;
      const float sum = sum_over_lanes<4>(softmax.sum[lower]);
      const float lse = (softmax.max[lower] + __log2f(sum)) * LN_2;
      const RowTotal total = with_sink({sum == 0 ? 0 : __fdividef(1, sum), lse}, a, work.head);
      result.normalizer[lower] = total.normalizer;
      if (a.lse && threadIdx.x % 4 == 0 && query_of(lower) < work.end_query) {
        a.lse[(work.sequence * a.heads + work.head) * a.q_len + query_of(lower)] = total.lse;
      }
    }
    return result;
  }

  __device__ __forceinline__ void store(const Result& result) {
    const AttentionParams& a = p.attention;
    const auto& [sequence, head, row, end, normalizer] = result;
    scale_rows(outputs, normalizer[0], normalizer[1]);
    store_rows(shared.epilogues[warp], outputs, a.out, p.out, p.has_out_map, a.head_dim, row, end,
               sequence, head);
#pragma unroll
    for (int j = 0; j < HEAD_DIM / 8; ++j) outputs[j] = {};
  }

  Shared& shared;
  const Params& p;
  PipelineStates at;
  const int warp;
  QueryWork work;  // what is left of it
  LazySoftmax softmax;
  Sums scores[BLOCK_KV / 8], outputs[HEAD_DIM / 8] = {};
  FragmentA weights[BLOCK_KV / 16];
};

__global__ void __launch_bounds__(Roles::THREADS, 1)
    attention_flash_hopper(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  if (warp == 0 && ptx::elect_one()) {
    shared.queries.init(CONSUMER_WARPS);
    shared.keys.init(CONSUMER_WARPS);
    shared.values.init(CONSUMER_WARPS);
  }
  if (warp == CONSUMER_WARPS && ptx::elect_one()) {
    ptx::tma_prefetch_map(p.k);
    ptx::tma_prefetch_map(p.q.by_box);
    ptx::tma_prefetch_map(p.v.by_box);
    if (p.has_out_map) ptx::tma_prefetch_map(p.out);
  }
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (IS_PACKED && blockIdx.x >= p.order.count_of(p.attention)) return;

  if (warp >= CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, p);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    Consumer(shared, p, warp).run();
  }
}

EXPORT int launch(const AttentionParams* attention, cudaStream_t stream) {
  AttentionParams a = *attention;
  list_tiles_if_packed<BLOCK_Q>(a, stream);
  // With no keys there is nothing to make a map of. Any tensor will do, since all of it is masked.
  if (a.kv_len == 0) {
    a.k = a.v = a.q;
    a.kv_len = 1;
    a.causal_offset = -a.q_len;
  }
  const int workers = count_multiprocessors();
  const AttentionScheduler order = AttentionScheduler::covering(
      a.batch * a.heads, count_tiles(a, BLOCK_Q), workers, a.causal_offset < a.kv_len - 1);
  Params p = {.attention = a, .order = order, .has_out_map = suits_tma(a.out, a.head_dim)};
  if (!p.q.describe(a.q, HeadRows::QUERIES, a, BLOCK_Q) ||
      !describe(p.k, a.k, HeadRows::KEYS, a, BLOCK_KV) ||
      !p.v.describe(a.v, HeadRows::KEYS, a, BLOCK_KV) ||
      (p.has_out_map && !describe_clipping(p.out, a.out, HeadRows::QUERIES, a, 16))) {
    return cudaErrorInvalidValue;
  }
  const int blocks = PERSISTENT ? min(order.count(), unsigned(workers)) : order.count();
  return launch_clusters<Shared>(attention_flash_hopper, blocks, 1, Roles::THREADS, true, stream,
                                 p);
}
