// gemm/int8: twice the multiply-adds from the same bytes, and not one rounding.
//
// Tiles, rings and fragments are those of gemm/mma and gemm/persistent, which take two INT8 values
// for one Element (eight_bit/params.cuh). Only the instruction in the middle is new. It wants the
// rows of both operands to run along k, so a row-major b is transposed first.
//
// Tunables: WGMMA (1 for Hopper's kernel, 0 for everyone's), BLOCK_M, BLOCK_N, STAGES, and with
// WGMMA also MULTICAST and BAND.
// Shared memory: 192 KB for four stages of 128x256x128; without WGMMA, 16 KB a stage of 128x128x64.
// Registers: 128 sums per thread, in either.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     30_int8.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp32 -DBLOCK_M=128 \
     -DBLOCK_N=256 -DSTAGES=4 -DMULTICAST=2 -DBAND=8 -DWGMMA=1
*/
#include "../eight_bit/byte_ptx.cuh"
#include "../eight_bit/params.cuh"
#include "../eight_bit/transpose.cuh"
#include "tile_scheduler.cuh"

// families/gemm/eight_bit/int8.py packs the same fields.
struct Int8Params {
  Product product;
  ByteMatrix b_by_rows;  // if it has any, product.b is still to be filled from it
};

#if !WGMMA
#include "../common/swizzled_tile.cuh"

constexpr int THREADS = 4 * WARP_SIZE, WARP_M = BLOCK_M / 2, WARP_N = BLOCK_N / 2;
constexpr int STEP_PAIRS = 32;

using TileA = SwizzledTile<BLOCK_M, STEP_PAIRS>;
using TileB = SwizzledTile<BLOCK_N, STEP_PAIRS>;
using Order = TileOrder<BLOCK_M, BLOCK_N, 8>;

struct Slot {
  TileA a;
  TileB b;
};

struct Shared {
  Slot ring[STAGES];
};

struct Params {
  Product product;
  Order order;
};

// sums (16x8) += a (16x32) @ b (32x8), with four values in each register.
__device__ __forceinline__ void multiply_add(IntSums& sums, const FragmentA& a, const uint32_t* b) {
#if ARCH >= 80
  ptx::mma_m16n8k32_s8(sums.at, a.regs, b[0], b[1]);
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) ptx::mma_m8n8k16_s8(&sums.at[i % 2 * 2], a.regs[i], b[i / 2]);
#endif
}

__device__ __forceinline__ void multiply_step(IntSums (&sums)[WARP_M / 16][WARP_N / 8], Slot& slot,
                                              int warp_row, int warp_col) {
#pragma unroll
  for (int k = 0; k < STEP_PAIRS; k += 16) {
    FragmentB b[WARP_N / 16];
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j) b[j] = load_fragment_b<true>(slot.b, warp_col, 16 * j, k);
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) {
      const FragmentA a = load_fragment_a<true>(slot.a, warp_row, 16 * i, k);
#pragma unroll
      for (int j = 0; j < WARP_N / 8; ++j) multiply_add(sums[i][j], a, &b[j / 2].regs[j % 2 * 2]);
    }
  }
}

template <class Tile>
__device__ __forceinline__ TileReader<THREADS, Tile> read_from(const ByteMatrix& x, int row) {
  return {x.pairs + row * x.row_stride, x.row_stride, x.rows - row, x.row_pairs};
}

__global__ void __launch_bounds__(THREADS, 1) gemm_int8(const Params params) {
  const Product& p = params.product;
  Slot* ring = shared_memory<Shared>().ring;
  const TileCoord corner = params.order[blockIdx.x];
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  const int warp_row = warp / 2 * WARP_M, warp_col = warp % 2 * WARP_N;

  auto a = read_from<TileA>(p.a, corner.row);
  auto b = read_from<TileB>(p.b, corner.col);
  const auto start_step = [&](Slot& slot) {
    a.start_copying(slot.a);
    b.start_copying(slot.b);
    commit_copies();
    a.move_right();
    b.move_right();
  };
#pragma unroll
  for (int step = 0; step < STAGES - 1; ++step) start_step(ring[step]);

  IntSums sums[WARP_M / 16][WARP_N / 8] = {};
  for (unsigned step = 0; step * STEP_PAIRS < p.a.row_pairs; ++step) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // this step has arrived, and the previous one's slot is free
    start_step(ring[(step + STAGES - 1) % STAGES]);
    multiply_step(sums, ring[step % STAGES], warp_row, warp_col);
  }
  wait_for_copies<0>();

  // Four lanes hold eight neighbours of four bytes: a whole sector.
  const int row = corner.row + warp_row + lane / 4, col = corner.col + warp_col + lane % 4 * 2;
  const Matrix<int> out = {reinterpret_cast<int*>(p.out) + int64_t(row) * p.n + col, p.n, 1};
#pragma unroll
  for (int i = 0; i < WARP_M / 8; ++i) {
#pragma unroll
    for (int j = 0; j < WARP_N / 8; ++j) {
      const int* pair = &sums[i / 2][j].at[i % 2 * 2];
      store_vector<2>(out, 8 * i, 8 * j, p.m - row, p.n - col, {pair[0], pair[1]});
    }
  }
}

inline cudaError_t launch_product(const Product& product, cudaStream_t stream) {
  const Params p = {product, Order::covering(product.m, product.n)};
  return launch_with_shared<Shared>(gemm_int8, p.order.count(), THREADS, stream, p);
}

#else
#include "../eight_bit/byte_maps.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > 128), 4>;  // 4 producer warps
using Scheduler = TileScheduler<BLOCK_M, BLOCK_N, MULTICAST, BAND>;

using TileA = OperandTile<BLOCK_M, true>;
using TileB = OperandTile<BLOCK_N, true, MULTICAST>;
using Slot = TilePair<TileA, TileB>;
using State = PipelineState<Slot, STAGES, MULTICAST>;
using Shared = SharedStorage<Ring<Slot, STAGES, MULTICAST>, Roles, Output, BLOCK_N>;
constexpr int STEP_PAIRS = TileA::DEPTH;

struct Params {
  TensorMaps maps;
  Product product;
  Scheduler::Problem problem;
};

__device__ __forceinline__ void produce(State state, const Params& p) {
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, state.advance()) {
      Slot& slot = state.producer_acquire();
      slot.start_loads(p.maps, work, step, state.producer_expect());
    }
  }
  state.producer_tail();
}

// Integer sums lose nothing, so they stay in the tensor cores from the first step to the last.
__device__ __forceinline__ void multiply_tile(IntSums (&sums)[BLOCK_N / 8], State& state, int steps,
                                              int warp) {
  if (steps == 0) return;
  ptx::wgmma_fence(sums);
  State previous = state;
  auto operands = state.slot->descriptors(warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    state.consumer_wait();
    ptx::wgmma_fence(sums);
#pragma unroll
    for (int pairs = 0; pairs < STEP_PAIRS; pairs += 16) {
      ptx::wgmma_s8(sums, TileA::moved(operands.a, pairs), TileB::moved(operands.b, pairs));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>(sums);
    if (step > 0) previous.consumer_release();
    previous = state;
    state.advance();
    operands = state.slot->descriptors(warp);
  }
  ptx::wgmma_wait<0>(sums);
  previous.consumer_release();
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  State state(shared.ring);
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    IntSums sums[BLOCK_N / 8] = {};
    multiply_tile(sums, state, work.steps, warp);

    Sums words[BLOCK_N / 8];  // the epilogue only moves them, whatever their 32 bits mean
#pragma unroll
    for (int j = 0; j < BLOCK_N / 8; ++j) words[j] = same_bits_as<Sums>(sums[j]);
    store_tile(shared.epilogues[warp], words, p.maps, p.product.out_matrix(), p.product.n, work,
               warp);
  }
  ptx::tma_store_wait<0>();
}

__global__ void __launch_bounds__(Roles::THREADS, 1) gemm_int8(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    if (warp == Roles::CONSUMER_WARPS && ptx::elect_one()) produce(State(shared.ring), p);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
  }
}

inline cudaError_t launch_product(const Product& product, cudaStream_t stream) {
  Params p = {.product = product,
              .problem = {Scheduler::Order::covering(product.m, product.n), product.m,
                          ceil_div(product.a.row_pairs, STEP_PAIRS)}};
  p.problem.last.row = last_start(product.m, BLOCK_M, 1);
  if (!describe<TileA, TileB>(p.maps, product, product.m)) return cudaErrorInvalidValue;
  const int clusters = Scheduler::count_workers(p.problem.order.count(), count_multiprocessors());
  return launch_clusters<Shared>(gemm_int8, clusters, MULTICAST, Roles::THREADS, true, stream, p);
}
#endif

EXPORT int launch(const Int8Params* p, cudaStream_t stream) {
  if (p->b_by_rows.rows > 0) launch_transpose(p->b_by_rows, p->product.b, stream);
  return launch_product(p->product, stream);
}
