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
#include "../eight_bit/byte_ptx.cuh"
#include "../eight_bit/params.cuh"
#include "../eight_bit/transpose.cuh"
#include "tile_order.cuh"

// ladders/eight_bit/int8.py packs the same fields.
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
  const Corner corner = params.order[blockIdx.x];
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
#include "../eight_bit/pipeline.cuh"

using Shared = Pipeline<Tiles>;

struct Params {
  Maps maps;
  Product product;
  Order order;
};

__device__ __forceinline__ void produce(Shared::Place place, const Params& p) {
  const Share share(p.order.count());
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const Task task = dense_task(p.product, p.order, tile);
#pragma unroll 1
    for (int step = 0; step < task.steps; ++step, place.advance()) {
      Tiles& tiles = place.claim();
      tiles.start_loads(p.maps, task, step, place.expect());
    }
  }
  place.drain();
}

// Integer sums lose nothing, so they stay in the tensor cores from the first step to the last.
__device__ __forceinline__ void multiply_tile(IntSums (&sums)[BLOCK_N / 8], Shared::Place& place,
                                              int steps, int warp) {
  if (steps == 0) return;
  ptx::wgmma_fence(sums);
  Shared::Place previous = place;
  const int row = warp / 4 * WARPGROUP_M;
  Operands operands(place.slot->a, row, place.slot->b);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    place.await();
    ptx::wgmma_fence(sums);
#pragma unroll
    for (int pairs = 0; pairs < BLOCK_K; pairs += 16) {
      ptx::wgmma_s8(sums, TileA::moved(operands.a, pairs), TileB::moved(operands.b, pairs));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>(sums);
    if (step > 0) previous.release();
    previous = place;
    place.advance();
    operands = Operands(place.slot->a, row, place.slot->b);
  }
  ptx::wgmma_wait<0>(sums);
  previous.release();
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  Shared::Place place(shared.ring);
  const Share share(p.order.count());
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const Task task = dense_task(p.product, p.order, tile);
    IntSums sums[BLOCK_N / 8] = {};
    multiply_tile(sums, place, task.steps, warp);

    Sums words[BLOCK_N / 8];  // an outbox only moves them, whatever their 32 bits mean
#pragma unroll
    for (int j = 0; j < BLOCK_N / 8; ++j) words[j] = same_bits_as<Sums>(sums[j]);
    shared.send(words, p.product, p.maps, task, warp);
  }
  ptx::tma_store_wait<0>();
}

__global__ void __launch_bounds__(THREADS, 1) gemm_int8(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  shared.start_up(p.maps, warp);
  if (warp >= CONSUMER_WARPS) {
    become_producer();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(Shared::Place(shared.ring), p);
  } else {
    become_consumer();
    consume(shared, p, warp);
  }
}

inline cudaError_t launch_product(const Product& product, cudaStream_t stream) {
  Params p = {.product = product, .order = Order::covering(product.m, product.n)};
  if (!p.maps.describe(product, product.m)) return cudaErrorInvalidValue;
  return launch_persistent<Shared>(gemm_int8, p.order.count(), stream, p);
}
#endif

EXPORT int launch(const Int8Params* p, cudaStream_t stream) {
  if (p->b_by_rows.rows > 0) launch_transpose(p->b_by_rows, p->product.b, stream);
  return launch_product(p->product, stream);
}
