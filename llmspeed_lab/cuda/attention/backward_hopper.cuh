// A pass of attention/backward by TMA and wgmma, in the frame of attention/flash_hopper.
//
// A producer warp fills a ring with steps, and each consumer warpgroup owns 64 rows. A consumer
// issues S behind the previous step's last products, and makes P while dP is still running. While
// it makes dS, the tensor cores have the other consumers' products to work on.
// Rows of q, k, v and dout must be whole, aligned chunks.
// Shared memory: two own tiles, a box per warp, and two tiles for each of up to STAGES steps.
// Registers: by keys, with steps of 64 at HEAD_DIM 128, 128 sums of dk and dv and 64 of P and dS.
#pragma once
#include "../hopper/cluster_launch.cuh"
#include "../hopper/outbox.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/wgmma_ptx.cuh"
#include "backward_strip.cuh"
#include "head_maps.cuh"

template <class Pass>
struct Team {
  static_assert(Pass::OWN % WARPGROUP_M == 0, "a warpgroup owns 64 rows");
  static constexpr int CONSUMERS = Pass::OWN / WARPGROUP_M;  // the producer comes after them
  static constexpr int CONSUMER_WARPS = 4 * CONSUMERS,
                       CONSUMER_THREADS = WARPGROUP_SIZE * CONSUMERS;
  static constexpr bool MOVES_REGISTERS = CONSUMERS > 1;
  static constexpr int THREADS = WARP_SIZE * (CONSUMER_WARPS + (MOVES_REGISTERS ? 4 : 1));
  static constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32;
  static constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 160;
};

template <class Pass>
struct Shared {
  using OwnTiles = Operands<TmaTile<Element, Pass::OWN, HEAD_DIM>>;
  struct Slot {
    Operands<TmaTile<Element, Pass::STEP, HEAD_DIM>> tiles;
    StepTerms<Pass::STEP> terms;
  };
  static constexpr int WARPS = Team<Pass>::CONSUMER_WARPS;
  static constexpr int ROOM =  // each ring's barriers take 1 KB
      MAX_SHARED_BYTES - sizeof(OwnTiles) - WARPS * sizeof(Box<Element>) - 2 * 1024;
  static constexpr int SLOTS = ROOM / sizeof(Slot) < STAGES ? ROOM / sizeof(Slot) : STAGES;
  static_assert(SLOTS >= 2, "a consumer holds two slots at a time");

  Ring<OwnTiles, 1> own;
  Ring<Slot, SLOTS> steps;
  Outbox<Element, 1> outboxes[WARPS];
};

struct Params {
  Operands<CUtensorMap> own, step, step_by_row, gradients;
  BackwardParams backward;
  bool has_gradient_maps;
};

template <class Tile>
__device__ __forceinline__ void start_tiles(Operands<Tile>& tiles,
                                            const Operands<CUtensorMap>& maps, int first,
                                            Mbarrier& full, int sequence, int head) {
  tiles.qk.start_load(maps.qk, first, 0, full, sequence, head);
  tiles.vo.start_load(maps.vo, first, 0, full, sequence, head);
}

// Padding may hold NaN, and a dS of 0 does not get rid of that. So keys and values that reach into
// it come row by row, with rows from beyond the tensor, which are zero, for the rest.
template <class Pass, class Tile>
__device__ __forceinline__ void start_tiles_by_row(Operands<Tile>& tiles,
                                                   const Operands<CUtensorMap>& maps,
                                                   const Pass& pass, Step step, Mbarrier& full) {
#pragma unroll 1
  for (int row = 0; row < Pass::STEP; ++row) {
    const int key = step.first + row < pass.end_other ? step.first + row : pass.p.forward.kv_len;
#pragma unroll
    for (int panel = 0; panel < Tile::PANELS; ++panel) {
      const int col = panel * Tile::PANEL_COLS;
      ptx::tma_load(tiles.qk.panels[panel][row], maps.qk, key, col, full, pass.sequence, step.head);
      ptx::tma_load(tiles.vo.panels[panel][row], maps.vo, key, col, full, pass.sequence, step.head);
    }
  }
}

// The whole warp copies a step's terms, and one lane starts its tiles.
template <class Pass>
__device__ __forceinline__ void produce(Shared<Pass>& shared, const Params& p) {
  const Pass pass(p.backward);
  const AttentionParams& a = p.backward.forward;
  const int end_of_seen = find_head(a, pass.sequence * a.heads).end_key_of(a.q_len - 1);
  if (ptx::elect_one()) {
    const Cursor own(shared.own);
    start_tiles(*own.slot, p.own, pass.first_own, own.expect(), pass.sequence, pass.own_head);
  }

  Cursor at(shared.steps);
  Step step = pass.first_step();
#pragma unroll 1
  for (int left = pass.steps(); left > 0; --left, step = pass.after(step), at.advance()) {
    auto& [tiles, terms] = at.claim();
    if constexpr (Pass::BY_KEYS) {
      at.await_readers(Team<Pass>::CONSUMER_THREADS);
#pragma unroll
      for (int first = 0; first < Pass::STEP; first += WARP_SIZE) {
        const int column = first + threadIdx.x % WARP_SIZE;
        if (column < Pass::STEP) terms.set(column, pass.terms_of(step.head, step.first + column));
      }
    }
    Mbarrier& full = at.expect(sizeof tiles / WARP_SIZE);  // every lane arrives, with its share
    if (!ptx::elect_one()) continue;
    if (!Pass::BY_KEYS && end_of_seen < min(step.first + Pass::STEP, a.kv_len)) {
      start_tiles_by_row(tiles, p.step_by_row, pass, step, full);
    } else {
      start_tiles(tiles, p.step, step.first, full, pass.sequence, step.head);
    }
  }
  // No named barrier is left half full.
  for (int i = 0; Pass::BY_KEYS && i < Shared<Pass>::SLOTS; ++i, at.advance()) {
    at.await_readers(Team<Pass>::CONSUMER_THREADS);
  }
}

// Starts sums = own @ step^T, for the 64 own rows from `row` on.
template <int BLOCKS, class OwnTile, class StepTile>
__device__ __forceinline__ void start_rows(Sums (&sums)[BLOCKS], const OwnTile& own, int row,
                                           const StepTile& step) {
  const uint64_t a = own.descriptor(row, 0), b = step.descriptor(0, 0);
  ptx::wgmma_fence(sums);
  ptx::wgmma<true, true, false>(sums, a, b);
#pragma unroll
  for (int d = 16; d < HEAD_DIM; d += 16) {
    ptx::wgmma<true, true>(sums, moved_by(a, OwnTile::distance_to(0, d)),
                           moved_by(b, StepTile::distance_to(0, d)));
  }
  ptx::wgmma_commit();
}

template <int COUNT>
__device__ __forceinline__ void round_to(FragmentA (&factors)[COUNT],
                                         const Sums (&sums)[2 * COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) factors[i] = as_fragment_a(sums[2 * i], sums[2 * i + 1]);
}

// Starts sums += factors @ step.
template <int COUNT, class StepTile>
__device__ __forceinline__ void start_accumulating(Sums (&sums)[HEAD_DIM / 8],
                                                   const FragmentA (&factors)[COUNT],
                                                   const StepTile& step) {
  const uint64_t b = step.descriptor(0, 0);
  ptx::wgmma_fence(sums);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    ptx::wgmma<false>(sums, factors[i], moved_by(b, StepTile::distance_to(16 * i, 0)));
  }
  ptx::wgmma_commit();
}

template <class Pass>
__device__ __forceinline__ void consume(Shared<Pass>& shared, const Params& p, int warp) {
  const Pass pass(p.backward);
  Strip<Pass> strip(pass, warp);
  const auto& own = Cursor(shared.own).await();
  const int row = warp / 4 * WARPGROUP_M;

  Cursor at(shared.steps), previous = at;
  Step step = pass.first_step();
  ptx::wgmma_fence(strip.grad_qk);  // or the compiler may set them to zero in the midst of it all
  if constexpr (Pass::MAKES_V) ptx::pin(strip.grad_v);
#pragma unroll 1
  for (int done = 0; done < pass.steps(); ++done, step = pass.after(step), at.advance()) {
    const auto& [tiles, terms] = at.await();
    start_rows(strip.weights, own.qk, row, tiles.qk);
    ptx::wgmma_wait<1>(strip.grad_qk);  // the previous step's, which leave their registers to dP
    if (done > 0) previous.release();
    previous = at;
    start_rows(strip.grads, own.vo, row, tiles.vo);
    ptx::wgmma_wait<1>(strip.weights);
    strip.make_weights(step, terms);
    ptx::wgmma_wait<0>(strip.grads);
    strip.make_grads(terms);
    if constexpr (Pass::BY_KEYS) at.finish_reading(Team<Pass>::CONSUMER_THREADS);

    FragmentA weights[Pass::STEP / 16], grads[Pass::STEP / 16];
    round_to(grads, strip.grads);
    if constexpr (Pass::MAKES_V) round_to(weights, strip.weights);
    start_accumulating(strip.grad_qk, grads, tiles.qk);
    if constexpr (Pass::MAKES_V) start_accumulating(strip.grad_v, weights, tiles.vo);
  }
  ptx::wgmma_wait<0>(strip.grad_qk);
  if constexpr (Pass::MAKES_V) ptx::pin(strip.grad_v);

  const AttentionParams& a = p.backward.forward;
  const auto send = [&](const auto& sums, const CUtensorMap& map, const Matrix<Element>& gradient) {
    auto& outbox = shared.outboxes[warp];
    if (!p.has_gradient_maps) {
      outbox.send_by_hand(sums, gradient, Pass::own_length(a), a.head_dim, strip.first_row, 0);
    } else if (strip.first_row < Pass::own_length(a)) {
      outbox.send(sums, map, strip.first_row, 0, pass.sequence, pass.own_head);
    }
  };
  strip.finish();
  send(strip.grad_qk, p.gradients.qk, pass.grad_qk());
  if constexpr (Pass::MAKES_V) send(strip.grad_v, p.gradients.vo, pass.grad_v());
  ptx::tma_store_wait<0>();
}

template <class Pass>
__global__ void __launch_bounds__(Team<Pass>::THREADS, 1)
    attention_backward_hopper(const __grid_constant__ Params p) {
  using Warps = Team<Pass>;
  Shared<Pass>& shared = tma_shared_memory<Shared<Pass>>();
  const int warp = warp_index();
  if (warp == 0 && ptx::elect_one()) {
    shared.own.init(Warps::CONSUMER_WARPS);
    shared.steps.init(Warps::CONSUMER_WARPS, WARP_SIZE);
  }
  __syncthreads();

  if (warp >= Warps::CONSUMER_WARPS) {
    if constexpr (Warps::MOVES_REGISTERS) ptx::give_up_registers<Warps::PRODUCER_REGISTERS>();
    if (warp == Warps::CONSUMER_WARPS) produce(shared, p);
  } else {
    if constexpr (Warps::MOVES_REGISTERS) ptx::claim_registers<Warps::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
  }
}

template <class T>
bool describe(Operands<CUtensorMap>& maps, const Operands<Heads<T>>& tensors, Rows rows,
              const AttentionParams& a, int box_rows) {
  return describe(maps.qk, tensors.qk, rows, a, box_rows) &&
         describe(maps.vo, tensors.vo, rows, a, box_rows);
}

template <class Pass>
cudaError_t launch_pass(const BackwardParams& backward, cudaStream_t stream) {
  constexpr bool BY_KEYS = Pass::BY_KEYS;
  constexpr Rows OWN_ROWS = BY_KEYS ? Rows::KEYS : Rows::QUERIES;
  constexpr Rows STEP_ROWS = BY_KEYS ? Rows::QUERIES : Rows::KEYS;
  const AttentionParams& a = backward.forward;
  const Operands<Heads<const Element>> queries = {a.q, backward.grad_out}, keys = {a.k, a.v};
  const Operands<Heads<Element>> gradients = {BY_KEYS ? backward.grad_k : backward.grad_q,
                                              BY_KEYS ? backward.grad_v : backward.grad_q};
  Params p = {.backward = backward};
  p.has_gradient_maps = suits_tma(gradients.qk, a.head_dim) && suits_tma(gradients.vo, a.head_dim);
  if (!describe(p.own, BY_KEYS ? keys : queries, OWN_ROWS, a, Pass::OWN) ||
      !describe(p.step, BY_KEYS ? queries : keys, STEP_ROWS, a, Pass::STEP) ||
      (!BY_KEYS && !describe(p.step_by_row, keys, Rows::KEYS, a, 1)) ||
      (p.has_gradient_maps && !describe(p.gradients, gradients, OWN_ROWS, a, 16))) {
    return cudaErrorInvalidValue;
  }
  return launch_clusters<Shared<Pass>>(attention_backward_hopper<Pass>, Pass::blocks(a), 1,
                                       Team<Pass>::THREADS, false, stream, p);
}
