// attention/backward: the gradients of q, k and v, and still no score reaches global memory.
//
// The forward pass kept one number per query, its log-sum-exp. From that any tile of weights can be
// made again, with no maximum to look for. With dX for the gradient of X:
//
//   P  = exp(scale * q @ k^T - lse)      dv = P^T @ dout
//   dP = dout @ v^T                      dq = scale * dS @ k
//   dS = P * (dP - delta)                dk = scale * dS^T @ q
//
// delta is a row's sum of P * dP, which is also the much shorter sum of out * dout.
//
// dq adds up over keys, but dk and dv over queries. So there are two passes: in one a block owns
// queries and walks through the keys, and in the other it owns keys and walks through the queries
// (backward_pass.cuh). Making P and dP twice costs seven products for five. In return every sum
// stays in one thread's registers: no atomics, no FP32 copy of dq, and the same bits on every run.
//
// The kernel here is Hopper's, in the frame of attention/flash_hopper. Its blocks are persistent: a
// producer warp fills a ring with steps, tile after tile, and each consumer warpgroup owns 64 rows.
// A consumer issues S behind the previous step's last products, and makes P while dP is still
// running. While it makes dS, the tensor cores have the other consumers' products to work on. Rows
// of q, k, v and dout must be whole, aligned chunks. Other GPUs get the same pass from
// backward_mma.cuh, and FP32 from backward_cores.cuh. variants.cuh has the switches of lesson 26.
// For long sequences Hopper also has a single pass, with the same promise: backward_one_pass.cuh.
//
// Tunables: UNITS, which picks one of those three kernels; PASSES; OWN_QUERIES and STEP_KEYS for
// the first pass; OWN_KEYS and STEP_QUERIES for the second; STAGES. Workspace: two floats per
// query. Shared memory: two own tiles, a box per warp, and two tiles for each of up to STAGES
// steps. Registers: by keys, with steps of 64 at HEAD_DIM 128, 128 sums of dk and dv and 64 of P
// and dS.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     25_backward.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DUNITS=2 -DPASSES=1 \
     -DOWN_QUERIES=128 -DSTEP_KEYS=128 -DOWN_KEYS=128 -DSTEP_QUERIES=64 -DSTAGES=4 -DHEAD_DIM=128
*/
#define CUDA_CORES 0
#define MMA 1
#define WGMMA 2

#include "backward_pass.cuh"
#include "backward_sinks.cuh"
#if UNITS == CUDA_CORES
#include "backward_cores.cuh"
#elif UNITS == MMA
#include "backward_mma.cuh"
#elif PASSES == 1
#include "backward_one_pass.cuh"
#else
#include "../hopper/cluster_launch.cuh"
#include "../hopper/epilogue.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/warp_roles.cuh"
#include "backward_products.cuh"
#include "backward_warp_tile.cuh"
#include "head_maps.cuh"
#endif

template <int GRADIENTS>
using PassFor = Pass<GRADIENTS, GRADIENTS == DQ ? OWN_QUERIES : OWN_KEYS,
                     GRADIENTS == DQ ? STEP_KEYS : STEP_QUERIES, STAGES, HEAD_DIM>;

constexpr int TERMS_THREADS = 256;
constexpr int TERMS_LANES = 8;  // that share a query

// Works out every query's RowTerms, before the passes.
__global__ void __launch_bounds__(TERMS_THREADS) attention_row_terms(const BackwardParams p) {
  constexpr int VECTOR = 16 / sizeof(Element);
  const AttentionParams& a = p.forward;
  const unsigned rows = a.batch * a.heads * a.q_len;
  const unsigned place = blockIdx.x * (TERMS_THREADS / TERMS_LANES) + threadIdx.x / TERMS_LANES;
  const int row = min(place, rows - 1);  // spare lanes have to take part in the shuffles
  const int query = row % a.q_len, head = row / a.q_len % a.heads;
  const int sequence = row / a.q_len / a.heads;
  const Matrix<Element> stored = a.out.matrix(sequence, head);
  const Matrix<const Element> out = {stored.data, stored.row_stride, stored.col_stride};
  const Matrix<const Element> grad_out = p.grad_out.matrix(sequence, head);

  float delta = 0;
  for (int col = threadIdx.x % TERMS_LANES * VECTOR; col < a.head_dim;
       col += TERMS_LANES * VECTOR) {
    const auto x = to_float(load_vector<VECTOR>(out, query, col, a.q_len, a.head_dim));
    const auto dx = to_float(load_vector<VECTOR>(grad_out, query, col, a.q_len, a.head_dim));
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) delta += x.at[i] * dx.at[i];
  }
  delta = sum_over_lanes<TERMS_LANES>(delta);
  if (place >= rows || threadIdx.x % TERMS_LANES != 0) return;

  // The derivative of lse by a score is that score's weight, so its gradient adds P * dlse to dS.
  if (p.grad_lse) delta -= p.grad_lse[row];
  p.row_terms()[row] = RowTerms::of(a.lse[row], delta);
}

#if UNITS == WGMMA && PASSES == 2
template <class Pass>
using Roles = WarpRoles<Pass::OWN / WARPGROUP_M>;

template <class Pass>
struct Shared {
  static_assert(Pass::OWN % WARPGROUP_M == 0, "a warpgroup owns 64 rows");
  using OwnTiles = Operands<TmaTile<Element, Pass::OWN, HEAD_DIM>>;
  struct Slot {
    Operands<TmaTile<Element, Pass::STEP, HEAD_DIM>> tiles;
    StepTerms<Pass::STEP> terms;
  };
  static constexpr int WARPS = Roles<Pass>::CONSUMER_WARPS;
  static constexpr int ROOM =  // each ring's barriers take 1 KB, and so does `tile`
      MAX_SHARED_BYTES - sizeof(OwnTiles) - WARPS * sizeof(Box<Element>) - 3 * 1024;
  static constexpr int SLOTS = ROOM / sizeof(Slot) < STAGES ? ROOM / sizeof(Slot) : STAGES;
  static_assert(SLOTS >= 2, "a consumer holds two slots at a time");

  Ring<OwnTiles, 1> own;
  Ring<Slot, SLOTS> steps;
  TmaEpilogue<Element, 1> epilogues[WARPS];
  NumberedTile tile;  // that `own` holds
};

constexpr int NO_MORE_TILES = -1;

struct Params {
  Operands<CUtensorMap> own, gradients;
  Operands<ClippedRows> step;
  BackwardParams backward;
  AttentionScheduler order;
  bool has_gradient_maps;
};

// The whole warp copies a step's terms, and one lane starts its tiles.
template <class Pass, class State>
__device__ __forceinline__ void start_step(const State& state, const Params& p, const Pass& pass,
                                           Step step) {
  auto& [tiles, terms] = state.producer_acquire();
  if constexpr (Pass::BY_KEYS) {
    state.wait_for_readers(Roles<Pass>::CONSUMER_THREADS);
#pragma unroll
    for (int first = 0; first < Pass::STEP; first += WARP_SIZE) {
      const int column = first + threadIdx.x % WARP_SIZE;
      if (column < Pass::STEP) terms.set(column, pass.terms_of(step.head, step.first + column));
    }
  }
  Mbarrier& full = state.producer_expect(sizeof tiles / WARP_SIZE);  // each lane with its share
  if (!ptx::elect_one()) return;
  const int end = Pass::BY_KEYS ? pass.mask.end_query : pass.end_of_keys();
  const int length = Pass::BY_KEYS ? p.backward.forward.q_len : p.backward.forward.kv_len;
  p.step.qk.start_load(tiles.qk, step.first, end, length, full, pass.sequence, step.head);
  p.step.vo.start_load(tiles.vo, step.first, end, length, full, pass.sequence, step.head);
}

template <class Pass>
__device__ __forceinline__ void produce(Shared<Pass>& shared, const Params& p) {
  const AttentionParams& a = p.backward.forward;
  PipelineState state(shared.steps);
  unsigned round = 0;
  for (unsigned number = blockIdx.x; number < p.order.count_of(a); ++round) {
    const NumberedTile tile = p.order.template find<Pass::OWN_SIDE>(a, number, Pass::OWN);
    const Pass pass(p.backward, tile);
    const auto start_own = [&] {
      if (!ptx::elect_one()) return;
      const PipelineState own(shared.own, round);
      auto& [qk, vo] = own.producer_acquire();
      shared.tile = tile;
      Mbarrier& full = own.producer_expect();
      qk.start_load(p.own.qk, pass.first_own, 0, full, pass.sequence, pass.own_head);
      vo.start_load(p.own.vo, pass.first_own, 0, full, pass.sequence, pass.own_head);
    };

    const int steps = pass.steps();
    Step step = pass.first_step();
#pragma unroll 1
    for (int done = 0; done < max(steps, 1); ++done, step = pass.after(step)) {
      if (steps > 0) {
        start_step(state, p, pass, step);
        state.advance();
      }
      __syncwarp();
      if (done == 0) start_own();  // after the first step, whose slot is free sooner
      __syncwarp();
    }
    if (threadIdx.x % WARP_SIZE == 0) number = p.order.next(a, round);
    number = uniform(number);
  }

  if (ptx::elect_one()) {
    const PipelineState own(shared.own, round);
    own.producer_acquire();
    shared.tile = {NO_MORE_TILES};
    own.producer_expect(0);
  }
  __syncwarp();
  // No named barrier is left half full.
  for (int i = 0; Pass::BY_KEYS && i < Shared<Pass>::SLOTS; ++i, state.advance()) {
    state.wait_for_readers(Roles<Pass>::CONSUMER_THREADS);
  }
}

template <class Pass, class State>
__device__ __forceinline__ void consume_tile(Shared<Pass>& shared, const Params& p,
                                             const Pass& pass, State& state, int warp) {
  WarpTile<Pass> warp_tile(pass, warp);
  const auto& own = shared.own.slots[0];
  const int row = warp / 4 * WARPGROUP_M;

  State previous = state;
  Step step = pass.first_step();
  ptx::wgmma_fence(warp_tile.grad_qk);  // or the compiler may zero them in the midst of it all
  if constexpr (Pass::MAKES_V) ptx::pin(warp_tile.grad_v);
#pragma unroll 1
  for (int done = 0; done < pass.steps(); ++done, step = pass.after(step), state.advance()) {
    const auto& [tiles, terms] = state.consumer_wait();
    start_rows<false, HEAD_DIM>(warp_tile.weights, own.qk, row, tiles.qk);
    ptx::wgmma_wait<1>(warp_tile.grad_qk);  // the step before's, which leave registers to dP
    if (done > 0) previous.consumer_release();
    previous = state;
    warp_tile.preset_grads(terms);
    start_rows<true, HEAD_DIM>(warp_tile.grads, own.vo, row, tiles.vo);
    ptx::wgmma_wait<1>(warp_tile.weights);
    // There are no registers to hold both P and the slope of a soft cap until dP is done.
    constexpr bool P_WAITS = HAS_SOFTCAP && Pass::MAKES_V;
    warp_tile.cap_scores(step);
    if constexpr (!P_WAITS) warp_tile.exponentiate(step, terms);
    ptx::wgmma_wait<0>(warp_tile.grads);
    if constexpr (P_WAITS) warp_tile.exponentiate(step, terms);
    warp_tile.weigh_grads();
    if constexpr (Pass::BY_KEYS) state.finish_reading(Roles<Pass>::CONSUMER_THREADS);

    FragmentA weights[Pass::STEP / 16], grads[Pass::STEP / 16];
    round_to(grads, warp_tile.grads);
    if constexpr (Pass::MAKES_V) round_to(weights, warp_tile.weights);
    start_accumulating(warp_tile.grad_qk, grads, tiles.qk);
    if constexpr (Pass::MAKES_V) start_accumulating(warp_tile.grad_v, weights, tiles.vo);
  }
  // The next tile's rows come during the epilogue. Every thread has read `tile`, so each arrives.
  ptx::mbarrier_arrive(shared.own.barriers[0].empty);
  ptx::wgmma_wait<0>(warp_tile.grad_qk);
  if constexpr (Pass::MAKES_V) ptx::pin(warp_tile.grad_v);
  if (pass.steps() > 0) previous.consumer_release();

  const auto store = [&](const auto& sums, const Heads<Element>& gradient, const CUtensorMap& map) {
    store_rows(shared.epilogues[warp], sums, gradient, map, p.has_gradient_maps,
               p.backward.forward.head_dim, warp_tile.first_row, pass.end_own(), pass.sequence,
               pass.own_head);
  };
  warp_tile.finish();
  store(warp_tile.grad_qk, Pass::BY_KEYS ? p.backward.grad_k : p.backward.grad_q, p.gradients.qk);
  if constexpr (Pass::MAKES_V) store(warp_tile.grad_v, p.backward.grad_v, p.gradients.vo);
}

template <class Pass>
__device__ __forceinline__ void consume(Shared<Pass>& shared, const Params& p, int warp) {
  PipelineState state(shared.steps);
  for (unsigned round = 0;; ++round) {
    PipelineState(shared.own, round).consumer_wait();
    const NumberedTile tile = {uniform(shared.tile.head_index), uniform(shared.tile.tile)};
    if (tile.head_index == NO_MORE_TILES) break;
    consume_tile(shared, p, Pass(p.backward, tile), state, warp);
  }
  ptx::tma_store_wait<0>();
}

template <class Pass>
__global__ void __launch_bounds__(Roles<Pass>::THREADS, 1)
    attention_backward_hopper(const __grid_constant__ Params p) {
  using Warps = Roles<Pass>;
  Shared<Pass>& shared = tma_shared_memory<Shared<Pass>>();
  const int warp = warp_index();
  if (warp == 0 && ptx::elect_one()) {
    shared.own.init(Warps::CONSUMER_THREADS);
    shared.steps.init(Warps::CONSUMER_WARPS, WARP_SIZE);
  }
  __syncthreads();
  if constexpr (!Pass::BY_KEYS) ptx::let_next_kernel_start();

  if (warp >= Warps::CONSUMER_WARPS) {
    if constexpr (Warps::MOVES_REGISTERS) ptx::give_up_registers<Warps::PRODUCER_REGISTERS>();
    if (warp == Warps::CONSUMER_WARPS) produce(shared, p);
  } else {
    if constexpr (Warps::MOVES_REGISTERS) ptx::claim_registers<Warps::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
    if constexpr (Pass::BY_KEYS) ptx::wait_for_previous_kernel();  // what follows may need dq
  }
}

template <class Pass>
cudaError_t launch_pass(const BackwardParams& backward, cudaStream_t stream) {
  constexpr bool BY_KEYS = Pass::BY_KEYS;
  constexpr HeadRows OWN_ROWS = Pass::OWN_SIDE;
  constexpr HeadRows STEP_ROWS = BY_KEYS ? HeadRows::QUERIES : HeadRows::KEYS;
  const AttentionParams& a = backward.forward;
  const Operands<Heads<const Element>> queries = {a.q, backward.grad_out}, keys = {a.k, a.v};
  const Operands<Heads<Element>> gradients = {BY_KEYS ? backward.grad_k : backward.grad_q,
                                              BY_KEYS ? backward.grad_v : backward.grad_q};
  const int workers = count_multiprocessors();
  Params p = {.backward = backward};
  p.order = AttentionScheduler::covering(a.batch * Pass::own_heads(a),
                                         count_tiles<OWN_ROWS>(a, Pass::OWN), workers,
                                         a.causal_offset < a.kv_len - 1);
  p.has_gradient_maps = suits_tma(gradients.qk, a.head_dim) && suits_tma(gradients.vo, a.head_dim);
  const auto &own = BY_KEYS ? keys : queries, &step = BY_KEYS ? queries : keys;
  if (!describe(p.own.qk, own.qk, OWN_ROWS, a, Pass::OWN) ||
      !describe(p.own.vo, own.vo, OWN_ROWS, a, Pass::OWN) ||
      !p.step.qk.describe(step.qk, STEP_ROWS, a, Pass::STEP) ||
      !p.step.vo.describe(step.vo, STEP_ROWS, a, Pass::STEP) ||
      (p.has_gradient_maps &&
       !(describe_clipping(p.gradients.qk, gradients.qk, OWN_ROWS, a, 16) &&
         describe_clipping(p.gradients.vo, gradients.vo, OWN_ROWS, a, 16)))) {
    return cudaErrorInvalidValue;
  }
  // A fixed order cannot allow for padding, so there the GPU deals out the tiles, one to a block.
  const bool persistent = !a.kv_starts && !a.kv_lens;
  const unsigned blocks = persistent ? min(p.order.count(), unsigned(workers)) : p.order.count();
  // The pass by keys needs nothing of the other, so it takes each multiprocessor as it falls idle.
  const bool early = BY_KEYS && !IS_PACKED;
  return launch_clusters<Shared<Pass>>(attention_backward_hopper<Pass>, blocks, 1,
                                       Roles<Pass>::THREADS, early, stream, p);
}

#elif UNITS == MMA
template <class Pass>
constexpr auto launch_pass = launch_mma_pass<Pass>;

#elif UNITS == CUDA_CORES
template <class Pass>
constexpr auto launch_pass = launch_cores_pass<Pass>;
#endif

#if PASSES == 2
template <int GRADIENTS>
cudaError_t make(const BackwardParams& p, cudaStream_t stream) {
  using Pass = PassFor<GRADIENTS>;
  list_tiles_if_packed<Pass::OWN, Pass::OWN_SIDE>(p.forward, stream);
  return launch_pass<Pass>(p, stream);
}

cudaError_t launch_two_passes(const BackwardParams& p, cudaStream_t stream) {
  if (const cudaError_t error = make<DQ>(p, stream)) return error;
#if UNITS == MMA && HEAD_DIM > 128  // dk and dv together would take all of a thread's registers
  if (const cudaError_t error = make<DK>(p, stream)) return error;
  return make<DV>(p, stream);
#else
  return make<DK | DV>(p, stream);
#endif
}
#endif

EXPORT int launch(const BackwardParams* p, cudaStream_t stream) {
  const AttentionParams& a = p->forward;
  const unsigned rows = a.batch * a.heads * a.q_len;
  const unsigned blocks = ceil_div(rows, TERMS_THREADS / TERMS_LANES);
  attention_row_terms<<<blocks, TERMS_THREADS, 0, stream>>>(*p);
#if HAS_SINKS
  launch_sink_gradients(*p, stream);
#endif
  if (const int error = cudaGetLastError(); error || a.kv_len == 0) return error;
#if PASSES == 1
  return launch_one_pass<PassFor<DQ | DK | DV>>(*p, stream);
#else
  return launch_two_passes(*p, stream);
#endif
}
