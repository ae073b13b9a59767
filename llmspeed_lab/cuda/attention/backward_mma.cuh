// A pass of attention/backward by mma.sync, with the tiles and copies of attention/flash_mma.
//
// Each warp owns 16 rows. The steps arrive by cp.async, SLOTS - 1 ahead of the one in use.
// Rows of q, k, v and dout must be whole, aligned chunks.
// Shared memory: two own tiles and two per stage, 64 KB for 64 rows and steps of 32 at D = 128.
// Registers: at that size, by keys, 128 sums of dk and dv and 32 of P and dS per thread.
#pragma once
#include "../common/swizzled_tile.cuh"
#include "backward_warp_tile.cuh"

template <class Pass>
constexpr int MMA_THREADS = Pass::OWN / 16 * WARP_SIZE;

template <class Pass>
struct MmaShared {
  Operands<SwizzledTile<Pass::OWN, Pass::DIM>> own;  // and, at the end, the gradients on their way
  Operands<SwizzledTile<Pass::STEP, Pass::DIM>> steps[Pass::SLOTS];
  StepTerms<Pass::STEP> terms;
};

__device__ __forceinline__ int warp_row() { return threadIdx.x / WARP_SIZE * 16; }

template <class Pass, class Tile>
__device__ __forceinline__ void start_copies(Operands<Tile>& tiles,
                                             const Operands<Matrix<const Element>>& matrices,
                                             int first, int end, int head_dim) {
  using Reader = TileReader<MMA_THREADS<Pass>, Tile>;
  const auto& [qk, vo] = matrices;
  Reader(&qk(first, 0), qk.row_stride, end - first, head_dim).start_copying(tiles.qk);
  Reader(&vo(first, 0), vo.row_stride, end - first, head_dim).start_copying(tiles.vo);
}

// sums = own @ step^T
template <int BLOCKS, int OWN, int DIM, class StepTile>
__device__ __forceinline__ void multiply_rows(Sums (&sums)[BLOCKS], SwizzledTile<OWN, DIM>& own,
                                              StepTile& step) {
#pragma unroll
  for (int j = 0; j < BLOCKS; ++j) sums[j] = {};
#pragma unroll
  for (int d = 0; d < DIM; d += 16) {
    const FragmentA a = load_fragment_a<true>(own, warp_row(), 0, d);
#pragma unroll
    for (int j = 0; j < BLOCKS; j += 2) {
      multiply_add(sums[j], sums[j + 1], a, load_fragment_b<true>(step, 0, 8 * j, d));
    }
  }
}

// sums += factors @ step
template <int SUMS, int BLOCKS, class StepTile>
__device__ __forceinline__ void accumulate(Sums (&sums)[SUMS], const Sums (&factors)[BLOCKS],
                                           StepTile& step) {
#pragma unroll
  for (int i = 0; i < BLOCKS; i += 2) {
    const FragmentA a = as_fragment_a(factors[i], factors[i + 1]);
#pragma unroll
    for (int j = 0; j < SUMS; j += 2) {
      multiply_add(sums[j], sums[j + 1], a, load_fragment_b<false>(step, 0, 8 * j, 8 * i));
    }
  }
}

// A warp gathers a gradient where its own rows were, and writes it 16 bytes per lane.
template <class Pass, class OwnTile>
__device__ __forceinline__ void store_gradient(const Pass& pass, const Matrix<Element>& gradient,
                                               const Sums (&sums)[Pass::DIM / 8], OwnTile& tile) {
  const AttentionParams& a = pass.p.forward;
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int i = 0; i < Pass::DIM / 4; ++i) {
    const int j = i / 2, lower = i % 2;
    Element* place = tile.chunk(warp_row() + lane / 4, 0, 8 * lower, 8 * j) + lane % 4 * 2;
    *reinterpret_cast<uint32_t*>(place) =
        pack_pair(sums[j].at[2 * lower], sums[j].at[2 * lower + 1]);
  }
  __syncwarp();
#pragma unroll 2
  for (int i = lane * CHUNK; i < 16 * Pass::DIM; i += WARP_SIZE * CHUNK) {
    const int row = warp_row() + i / Pass::DIM, col = i % Pass::DIM;
    store_vector(gradient, pass.first_own + row, col, pass.end_own(), a.head_dim,
                 vector_at<CHUNK>(tile.chunk(row, col)));
  }
}

template <class Pass>
__global__ void __launch_bounds__(MMA_THREADS<Pass>, 1)
    attention_backward_mma(const BackwardParams p) {
  static_assert(Pass::OWN % 16 == 0, "a warp owns 16 rows");
  static_assert(!Pass::BY_KEYS || Pass::STEP <= MMA_THREADS<Pass>, "a step has too many queries");
  MmaShared<Pass>& shared = shared_memory<MmaShared<Pass>>();
  const Pass pass(p);
  const int steps = pass.steps(), head_dim = p.forward.head_dim;

  Step step = pass.first_step(), ahead = step;
  const auto start_step = [&](int number) {
    if (number < steps) {
      start_copies<Pass>(shared.steps[number % Pass::SLOTS], pass.rows_of(ahead), ahead.first,
                         pass.end_other, head_dim);
    }
    commit_copies();
    ahead = pass.after(ahead);
  };
  // A thread fetches one query's terms a step early, and keeps them in registers until then.
  const bool fetches_terms = Pass::BY_KEYS && threadIdx.x < Pass::STEP;
  RowTerms terms = {};
  const auto fetch_terms = [&](int number, Step coming) {
    if (!fetches_terms || number >= steps) return;
    terms = pass.terms_of(coming.head, coming.first + threadIdx.x);
  };

  if (steps > 0) {
    start_copies<Pass>(shared.own, pass.own_rows(), pass.first_own, pass.end_live, head_dim);
  }
  for (int number = 0; number < Pass::SLOTS - 1; ++number) start_step(number);
  fetch_terms(0, step);
  WarpTile<Pass> warp_tile(pass, threadIdx.x / WARP_SIZE);

  for (int number = 0; number < steps; ++number, step = pass.after(step)) {
    start_step(number + Pass::SLOTS - 1);
    if (fetches_terms) shared.terms.set(threadIdx.x, terms);
    fetch_terms(number + 1, pass.after(step));
    wait_for_copies<Pass::SLOTS - 1>();
    __syncthreads();

    auto& tiles = shared.steps[number % Pass::SLOTS];
    multiply_rows(warp_tile.weights, shared.own.qk, tiles.qk);
    warp_tile.make_weights(step, shared.terms);
    if constexpr (Pass::MAKES_V) accumulate(warp_tile.grad_v, warp_tile.weights, tiles.vo);
    if constexpr (Pass::MAKES_QK) {
      multiply_rows(warp_tile.grads, shared.own.vo, tiles.vo);
      warp_tile.make_grads(shared.terms);
      accumulate(warp_tile.grad_qk, warp_tile.grads, tiles.qk);
    }
    __syncthreads();  // the next copies overwrite this step
  }

  warp_tile.finish();
  if constexpr (Pass::MAKES_QK)
    store_gradient(pass, pass.grad_qk(), warp_tile.grad_qk, shared.own.qk);
  if constexpr (Pass::MAKES_V) store_gradient(pass, pass.grad_v(), warp_tile.grad_v, shared.own.vo);
}

template <class Pass>
cudaError_t launch_mma_pass(const BackwardParams& p, cudaStream_t stream) {
  return launch_with_shared<MmaShared<Pass>>(attention_backward_mma<Pass>, Pass::blocks(p.forward),
                                             MMA_THREADS<Pass>, stream, p);
}
