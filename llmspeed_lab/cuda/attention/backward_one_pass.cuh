// attention/backward in a single pass of five products, for long sequences on Hopper.
//
// It is the pass by keys with one more product: every step also makes its keys' share of dq, which
// is dS @ k. Many blocks have a share in the same rows. They add them in global memory
// (backward_dq_sums.cuh), and in a fixed order (backward_turns.cuh), so every run still gives the
// same bits. A block has three kinds of warp:
//
//   loader --- k, v; q, dout ---> 2 consumer warpgroups --- patches of dq ---> 2 adders
//                                   ^               |
//                                   +---- dS^T -----+
//
// A consumer has 64 of the 128 keys, but dq adds up over them all. So dS^T goes through shared
// memory, and each makes one patch of dq from the whole of it. It does so a step late: then neither
// waits for the other, and one's products can run while the other makes P and dS.
//
// It takes no padding, window, soft cap or packing. Workspace: four more bytes per element of dq.
// Shared memory at HEAD_DIM 128: k and v, 64 KB; three steps, 96; two of dS^T, 32; the patches, 32.
#pragma once
#include "../hopper/cluster_launch.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/warp_roles.cuh"
#include "backward_dq_sums.cuh"
#include "backward_products.cuh"
#include "backward_turns.cuh"
#include "backward_warp_tile.cuh"
#include "head_maps.cuh"

namespace one_pass {

using Warps = WarpRoles<PATCHES>;

// The barriers stand together, since there is no room for the 1 KB that each Ring gives them.
template <class Pass>
struct Shared {
  static_assert(Pass::OWN == Warps::CONSUMERS * WARPGROUP_M && Pass::SLOTS >= 2);
  static constexpr int SLOTS = Pass::SLOTS > 2 && Pass::DIM == 128 ? 3 : 2;

  Operands<TmaTile<Element, Pass::OWN, Pass::DIM>> own;
  Operands<TmaTile<Element, Pass::STEP, Pass::DIM>> steps[SLOTS];
  union {
    TmaTile<Element, Pass::OWN, Pass::STEP> tile;              // dS^T
    TmaEpilogue<Element, 1> epilogues[Warps::CONSUMER_WARPS];  // each in its warp's rows of that
  } grads[2];
  Patch patches[PATCHES];

  NumberedTile tile;  // that `own` holds
  StepTerms<Pass::STEP> terms[SLOTS];
  int first_queries[SLOTS];
  SlotBarriers of_own, of_steps[SLOTS], of_grads[2], of_patches[PATCHES];
};

template <class Pass>
struct Params {
  Operands<CUtensorMap> own, step, gradients;
  CUtensorMap grad_q;
  BackwardParams backward;
  DqSums<Pass> dq;
  bool has_gradient_maps;
};

// The whole warp copies a step's terms, and one lane starts its tiles. `count` came before it.
template <class Pass>
__device__ __forceinline__ void start_step(Shared<Pass>& shared, const Params<Pass>& p,
                                           const Pass& pass, Step step, unsigned count) {
  constexpr int SLOTS = Shared<Pass>::SLOTS;
  const int slot = count % SLOTS, lane = threadIdx.x % WARP_SIZE;
  RowTerms terms[Pass::STEP / WARP_SIZE];
#pragma unroll
  for (int i = 0; i < Pass::STEP; i += WARP_SIZE) {
    terms[i / WARP_SIZE] = pass.terms_of(step.head, step.first + i + lane);
  }
  auto& [full, empty] = shared.of_steps[slot];
  ptx::mbarrier_wait(empty, count / SLOTS - 1);
#pragma unroll
  for (int i = 0; i < Pass::STEP; i += WARP_SIZE) {
    shared.terms[slot].set(i + lane, terms[i / WARP_SIZE]);
  }
  if (lane == 0) shared.first_queries[slot] = step.first;
  ptx::mbarrier_arrive_expecting(full, sizeof shared.steps[0] / WARP_SIZE);
  if (!ptx::elect_one()) return;
  shared.steps[slot].qk.start_load(p.step.qk, step.first, 0, full, pass.sequence, step.head);
  shared.steps[slot].vo.start_load(p.step.vo, step.first, 0, full, pass.sequence, step.head);
}

template <class Pass>
__device__ __forceinline__ void load(Shared<Pass>& shared, const Params<Pass>& p) {
  auto& [full, empty] = shared.of_own;
  for (unsigned round = 0, count = 0;; ++round) {
    const NumberedTile tile = Walk<Pass>::tile_of(p.backward.forward, round);
    if (!Walk<Pass>::exists(p.backward.forward, tile)) {
      if (!ptx::elect_one()) return;
      ptx::mbarrier_wait(empty, round - 1);
      shared.tile = tile;
      return ptx::mbarrier_arrive(full);
    }
    const Walk<Pass> walk(p.backward, tile);
    const Pass& pass = walk.pass;
    Step step = walk.first_step();
#pragma unroll 1
    for (int done = 0; done < max(pass.steps(), 1); ++done, step = walk.after(step)) {
      if (pass.steps() > 0) start_step(shared, p, pass, step, count++);
      __syncwarp();
      if (done == 0 && ptx::elect_one()) {  // after the first step, whose slot is free sooner
        ptx::mbarrier_wait(empty, round - 1);
        shared.tile = tile;
        ptx::mbarrier_arrive_expecting(full, sizeof shared.own);
        shared.own.qk.start_load(p.own.qk, pass.first_own, 0, full, pass.sequence, pass.own_head);
        shared.own.vo.start_load(p.own.vo, pass.first_own, 0, full, pass.sequence, pass.own_head);
      }
      __syncwarp();
    }
  }
}

// One thread takes a consumer's patches to global memory, and does the waiting for other blocks.
template <class Pass>
__device__ __forceinline__ void add_patches(Shared<Pass>& shared, const Params<Pass>& p,
                                            int warpgroup) {
  const AttentionParams& a = p.backward.forward;
  auto& [full, empty] = shared.of_patches[warpgroup];
  for (unsigned round = 0, count = 0;; ++round) {
    const NumberedTile tile = Walk<Pass>::tile_of(a, round);
    if (!Walk<Pass>::exists(a, tile)) return;
    const Walk<Pass> walk(p.backward, tile);
    Step step = walk.first_step();
#pragma unroll 1
    for (int done = 0; done < walk.pass.steps(); ++done, ++count, step = walk.after(step)) {
      const unsigned head = walk.pass.sequence * a.heads + step.head;
      const unsigned patch = p.dq.first_patch(head, step.first) + warpgroup;
      const int turn = walk.turn_at(step);
      p.dq.wait_for_turn(patch, turn);
      ptx::mbarrier_wait(full, count);
      p.dq.add(patch, turn, shared.patches[warpgroup]);
      ptx::mbarrier_arrive(empty);
      p.dq.end_turn(patch, turn);
    }
  }
}

// One warp of a consumer.
template <class Pass>
struct Consumer {
  static constexpr int SLOTS = Shared<Pass>::SLOTS;

  Shared<Pass>& shared;
  const Params<Pass>& p;
  const int warp, warpgroup = warp / 4;
  unsigned count = 0;                    // the block's steps before this one
  unsigned slot = SLOTS - 1, lap = ~0u;  // of shared.steps

  __device__ __forceinline__ void run() {
    for (unsigned round = 0;; ++round) {
      ptx::mbarrier_wait(shared.of_own.full, round);
      if (!Walk<Pass>::exists(p.backward.forward, own_tile())) break;
      const Pass pass(p.backward, own_tile());
      WarpTile<Pass> tile(pass, warp);
      if (const int steps = uniform(pass.steps()); steps > 0) walk(tile, steps);
      store_dk_and_dv(tile);
    }
    round_dq();
    ptx::tma_store_wait<0>();
  }

  __device__ __forceinline__ void walk(WarpTile<Pass>& tile, int steps) {
    FragmentA weights[Pass::STEP / 16];
    ptx::wgmma_fence(tile.grad_qk);  // or the compiler may zero them in the midst of it all
    ptx::pin(tile.grad_v);
    make_weights_and_grads<true>(tile, weights);
    start_dk_and_dv(tile, weights);
#pragma unroll 1
    for (int done = 1; done < steps; ++done) {
      ++count;
      make_weights_and_grads<false>(tile, weights);
      with_dq_of(count - 1, tile, [&](auto& dq) {
        start_dk_and_dv(tile, weights);
        ptx::wgmma_wait<2>(dq);
      });
    }
    with_dq_of(count++, tile, [&](auto& dq) { ptx::wgmma_wait<0>(dq); });
    ptx::pin(tile.grad_qk);
    ptx::pin(tile.grad_v);
    release_step(slot);
  }

  // As in the pass by keys. P^T ends up in `weights`, and dS^T in shared memory.
  template <bool IS_FIRST>
  __device__ __forceinline__ void make_weights_and_grads(WarpTile<Pass>& tile,
                                                         FragmentA (&weights)[Pass::STEP / 16]) {
    const unsigned previous = slot;
    if (++slot == SLOTS) slot = 0, ++lap;
    slot = uniform(slot), count = uniform(count);  // so that descriptors are made once per warp
    const auto& [q, grad_out] = shared.steps[slot];
    ptx::mbarrier_wait(shared.of_steps[slot].full, lap);
    start_rows<false, Pass::DIM>(tile.weights, shared.own.qk, first_key(), q);
    ptx::wgmma_wait<1>(tile.grad_qk);
    if (!IS_FIRST) release_step(previous);
    tile.preset_grads(shared.terms[slot]);
    start_rows<true, Pass::DIM>(tile.grads, shared.own.vo, first_key(), grad_out);
    ptx::wgmma_wait<1>(tile.weights);
    tile.exponentiate({.first = uniform(shared.first_queries[slot])}, shared.terms[slot]);
    ptx::wgmma_wait<0>(tile.grads);
    tile.weigh_grads();
    round_to(weights, tile.weights);

    auto& [full, empty] = shared.of_grads[count % 2];
    ptx::mbarrier_wait(empty, count / 2 - 1);
    if constexpr (IS_FIRST) {  // the last tile's dv left from there
      ptx::tma_store_wait<0>();
      __syncwarp();
    }
    auto& grads = shared.grads[count % 2].tile;
#pragma unroll
    for (int panel = 0; panel < grads.PANELS; ++panel) {
      auto& rows = reinterpret_cast<Box<Element>&>(grads.panels[panel][16 * warp]);
      fill_box(rows, &tile.grads[8 * panel]);
    }
    publish(full);
  }

  // dk takes dS^T from shared memory too, for want of registers to keep it in. A warp reads only
  // the 16 rows that it has just stored, so it need not wait for the others.
  __device__ __forceinline__ void start_dk_and_dv(WarpTile<Pass>& tile,
                                                  const FragmentA (&weights)[Pass::STEP / 16]) {
    const auto& [q, grad_out] = shared.steps[slot];
    const auto& grads = shared.grads[count % 2].tile;
    const uint64_t a = grads.descriptor(warpgroup * WARPGROUP_M, 0), b = q.descriptor(0, 0);
    ptx::wgmma_fence(tile.grad_qk);
#pragma unroll
    for (int query = 0; query < Pass::STEP; query += 16) {
      ptx::wgmma<true, false>(tile.grad_qk, moved_by(a, grads.distance_to(0, query)),
                              moved_by(b, q.distance_to(query, 0)));
    }
    ptx::wgmma_commit();
    start_accumulating(tile.grad_v, weights, grad_out);
  }

  // Starts this warpgroup's patch of dS @ k, and once `finish` has waited for it, hands it over.
  template <class Finish>
  __device__ __forceinline__ void with_dq_of(unsigned step, WarpTile<Pass>& tile, Finish finish) {
    // It takes the registers of P. Where those are of another shape, ptxas needs to see it zeroed.
    constexpr bool REUSES = Pass::STEP == 64;
    Sums zeros[8] = {};
    auto& dq = REUSES ? reinterpret_cast<Sums(&)[8]>(tile.weights) : zeros;
    const auto& grads = shared.grads[step % 2].tile;
    const auto& k = shared.own.qk;
    const uint64_t a = grads.descriptor(0, Pass::DIM == 64 ? first_key() : 0);
    const uint64_t b = k.descriptor(0, Pass::DIM == 64 ? 0 : first_key());
    ptx::mbarrier_wait(shared.of_grads[step % 2].full, step / 2);
    ptx::wgmma_fence(dq);
    ptx::wgmma<false, false, !REUSES>(dq, a, b);
#pragma unroll
    for (int key = 16; key < Pass::OWN; key += 16) {
      ptx::wgmma<false, false>(dq, moved_by(a, grads.distance_to(key, 0)),
                               moved_by(b, k.distance_to(key, 0)));
    }
    ptx::wgmma_commit();
    finish(dq);

    if (threadIdx.x % WARP_SIZE == 0) ptx::mbarrier_arrive(shared.of_grads[step % 2].empty);
    ptx::mbarrier_wait(shared.of_patches[warpgroup].empty, step - 1);
    shared.patches[warpgroup].fill(dq);
    publish(shared.of_patches[warpgroup].full);
  }

  __device__ __forceinline__ void store_dk_and_dv(WarpTile<Pass>& tile) {
    const Pass pass(p.backward, own_tile());  // made again, so that the walk need not keep it
    ptx::mbarrier_arrive(shared.of_own.empty);
    ptx::mbarrier_wait(shared.of_grads[count % 2].empty, count / 2 - 1);
    const auto store = [&](const auto& sums, const Heads<Element>& to, const CUtensorMap& map) {
      store_rows(shared.grads[count % 2].epilogues[warp], sums, to, map, p.has_gradient_maps,
                 p.backward.forward.head_dim, pass.first_own + 16 * warp, pass.end_own(),
                 pass.sequence, pass.own_head);
    };
    tile.finish();
    store(tile.grad_qk, p.backward.grad_k, p.gradients.qk);
    store(tile.grad_v, p.backward.grad_v, p.gradients.vo);
    __syncwarp();
  }

  // A warp with no more tiles draws steps, and rounds their dq. Some blocks have none in the last
  // round, so much of this is done by the time that the others end.
  __device__ __forceinline__ void round_dq() {
    const AttentionParams& a = p.backward.forward;
    for (unsigned step = p.dq.draw_step(); step < p.dq.steps; step = p.dq.draw_step()) {
      const int head = step / p.dq.steps_per_head;
      const int first = step % p.dq.steps_per_head * Pass::STEP;
      const int keys_seen = min(min(first + Pass::STEP, a.q_len) + a.causal_offset, a.kv_len);
      const int turns = ceil_div(max(keys_seen, 0), Pass::OWN);
      p.dq.wait_for_all(step, turns);
#pragma unroll 1
      for (int row = 0; row < Pass::STEP; row += 16) {
        Sums sums[Pass::DIM / 8] = {};
        if (turns > 0) p.dq.read_rows(sums, step, row, a.scale);
        store_rows(shared.grads[count % 2].epilogues[warp], sums, p.backward.grad_q, p.grad_q,
                   p.has_gradient_maps, a.head_dim, first + row, a.q_len, head / a.heads,
                   head % a.heads);
      }
    }
  }

  __device__ __forceinline__ NumberedTile own_tile() const {
    return {uniform(shared.tile.head_index), uniform(shared.tile.tile)};
  }

  // Through uniform(), or ptxas works out every descriptor before the loop, and spills them.
  __device__ __forceinline__ int first_key() const { return uniform(warpgroup * WARPGROUP_M); }

  // Every thread has read the step's terms, so each arrives.
  __device__ __forceinline__ void release_step(unsigned slot) {
    ptx::mbarrier_arrive(shared.of_steps[slot].empty);
  }

  // Shows wgmma and TMA what the warp has stored.
  static __device__ __forceinline__ void publish(Mbarrier& full) {
    ptx::fence_for_async();
    __syncwarp();
    if (threadIdx.x % WARP_SIZE == 0) ptx::mbarrier_arrive(full);
  }
};

}  // namespace one_pass

template <class Pass>
__global__ void __launch_bounds__(one_pass::Warps::THREADS, 1)
    attention_backward_one_pass(const __grid_constant__ one_pass::Params<Pass> p) {
  using namespace one_pass;
  Shared<Pass>& shared = tma_shared_memory<Shared<Pass>>();
  const int warp = warp_index();
  if (warp == 0 && ptx::elect_one()) {
    const auto init = [](SlotBarriers& barriers, int writers, int readers) {
      ptx::mbarrier_init(barriers.full, writers);
      ptx::mbarrier_init(barriers.empty, readers);
    };
    init(shared.of_own, 1, Warps::CONSUMER_THREADS);
    for (auto& each : shared.of_steps) init(each, WARP_SIZE, Warps::CONSUMER_THREADS);
    for (auto& each : shared.of_grads) init(each, Warps::CONSUMER_WARPS, Warps::CONSUMER_WARPS);
    for (auto& each : shared.of_patches) init(each, WARPGROUP_SIZE / WARP_SIZE, 1);
    ptx::fence_for_async();
  }
  __syncthreads();

  if (warp >= Warps::CONSUMER_WARPS) {
    ptx::give_up_registers<Warps::PRODUCER_REGISTERS>();
    const int helper = warp - Warps::CONSUMER_WARPS;
    if (helper == PATCHES) load(shared, p);
    if (helper < PATCHES && ptx::elect_one()) add_patches(shared, p, helper);
  } else {
    ptx::claim_registers<Warps::CONSUMER_REGISTERS>();
    Consumer<Pass>{shared, p, warp}.run();
  }
}

template <class Pass>
cudaError_t launch_one_pass(const BackwardParams& backward, cudaStream_t stream) {
  using namespace one_pass;
  constexpr HeadRows QUERIES = HeadRows::QUERIES, KEYS = HeadRows::KEYS;
  const AttentionParams& a = backward.forward;
  AttentionParams seen = a;  // the keys that no query sees may hold NaN, so they come as zeros
  seen.kv_len = max(min(a.kv_len, a.q_len + a.causal_offset), 1);
  Params<Pass> p = {.backward = backward, .dq = DqSums<Pass>::in_workspace(a)};
  p.has_gradient_maps = suits_tma(backward.grad_q, a.head_dim) &&
                        suits_tma(backward.grad_k, a.head_dim) &&
                        suits_tma(backward.grad_v, a.head_dim);
  if (!describe(p.own.qk, a.k, KEYS, seen, Pass::OWN) ||
      !describe(p.own.vo, a.v, KEYS, seen, Pass::OWN) ||
      !describe(p.step.qk, a.q, QUERIES, a, Pass::STEP) ||
      !describe(p.step.vo, backward.grad_out, QUERIES, a, Pass::STEP) ||
      (p.has_gradient_maps && !(describe(p.grad_q, backward.grad_q, QUERIES, a, 16) &&
                                describe(p.gradients.qk, backward.grad_k, KEYS, a, 16) &&
                                describe(p.gradients.vo, backward.grad_v, KEYS, a, 16)))) {
    return cudaErrorInvalidValue;
  }
  p.dq.clear_counters(stream);

  // The blocks wait for each other, so all must be resident, as a cooperative launch promises.
  const auto kernel = attention_backward_one_pass<Pass>;
  const unsigned blocks = min(Walk<Pass>::jobs(a), unsigned(count_multiprocessors()));
  void* arguments[] = {&p};
  check_shared_bytes<sizeof(Shared<Pass>)>();
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<Pass>));
  cudaLaunchCooperativeKernel(kernel, blocks, Warps::THREADS, arguments, sizeof(Shared<Pass>),
                              stream);
  return cudaGetLastError();
}
