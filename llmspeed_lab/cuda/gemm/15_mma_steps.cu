// From gemm/wmma to gemm/mma, one idea at a time, so that lesson 15 can measure each alone.
//
// Tunables: SWIZZLE; STAGES, of which 1 overlaps nothing; WARPS_N, for a warp tile of 64x32 or
// 64x64; and BAND, of which 1 takes the tiles row by row. Only gemm/mma prefetches its fragments,
// and takes operands that are not row-major.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 15_mma_steps.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DA_K_MAJOR=1 -DB_K_MAJOR=0 \
     -DSWIZZLE=1 -DSTAGES=3 -DWARPS_N=2 -DBAND=8
*/
#include "../common/swizzled_tile.cuh"
#include "store_sums.cuh"
#include "tile_scheduler.cuh"

static_assert(A_K_MAJOR && !B_K_MAJOR, "both operands must be row-major");
constexpr int BLOCK_M = 128, BLOCK_N = 128, BLOCK_K = 64, WARPS_M = 2;
constexpr int THREADS = WARPS_M * WARPS_N * WARP_SIZE;
constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;

using TileA = SwizzledTile<BLOCK_M, BLOCK_K, SWIZZLE>;
using TileB = SwizzledTile<BLOCK_K, BLOCK_N, SWIZZLE>;
using Order = TileOrder<BLOCK_M, BLOCK_N, BAND>;

struct Slot {
  TileA a;
  TileB b;
};

union Shared {
  Slot ring[STAGES];
  Patch<WARP_N> patches[WARPS_M * WARPS_N];  // once the ring is finished with
};

struct Params {
  GemmParams gemm;
  Order order;
};

__device__ __forceinline__ void multiply(Sums (&sums)[WARP_M / 16][WARP_N / 8], Slot& slot,
                                         int warp_row, int warp_col) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; k += 16) {
    FragmentB b[WARP_N / 16];
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j) {
      b[j] = load_fragment_b<false>(slot.b, warp_col, 16 * j, k);
    }
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) {
      const FragmentA a = load_fragment_a<true>(slot.a, warp_row, 16 * i, k);
#pragma unroll
      for (int j = 0; j < WARP_N / 16; ++j) {
        multiply_add(sums[i][2 * j], sums[i][2 * j + 1], a, b[j]);
      }
    }
  }
}

__global__ void __launch_bounds__(THREADS, 2) gemm_step(const Params params) {
  const GemmParams& p = params.gemm;
  Shared& shared = shared_memory<Shared>();
  const TileCoord block = params.order[blockIdx.x];
  const int warp = threadIdx.x / WARP_SIZE;
  const int warp_row = warp / WARPS_N * WARP_M, warp_col = warp % WARPS_N * WARP_N;

  TileReader<THREADS, TileA> a(&p.a(block.row, 0), p.a.row_stride, p.m - block.row, p.k);
  TileReader<THREADS, TileB> b(&p.b(0, block.col), p.b.row_stride, p.k, p.n - block.col);
  const auto start_step = [&](Slot& slot) {
    a.start_copying(slot.a);
    b.start_copying(slot.b);
    commit_copies();  // one group per step
    a.move_right();
    b.move_down();
  };

  Sums sums[WARP_M / 16][WARP_N / 8] = {};
#if STAGES == 1
  for (int k = 0; k < p.k; k += BLOCK_K) {
    start_step(shared.ring[0]);
    wait_for_copies<0>();
    __syncthreads();
    multiply(sums, shared.ring[0], warp_row, warp_col);
    __syncthreads();
  }
#else
  constexpr int AHEAD = STAGES - 1;
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) start_step(shared.ring[step]);  // the prologue
  for (unsigned step = 0; step * BLOCK_K < p.k; ++step) {
    wait_for_copies<AHEAD - 1>();  // this thread's share of this step has arrived
    __syncthreads();               // so has everyone's, and the previous step's buffer is free
    start_step(shared.ring[(step + AHEAD) % STAGES]);
    multiply(sums, shared.ring[step % STAGES], warp_row, warp_col);
  }  // the main loop
#endif

  wait_for_copies<0>();
  __syncthreads();  // the epilogue overwrites the ring
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i) {
    store_sums(p, sums[i], shared.patches[warp], block.row + warp_row + 16 * i,
               block.col + warp_col);
  }
}

EXPORT int launch(const GemmParams* gemm, cudaStream_t stream) {
  const Params p = {*gemm, Order::covering(gemm->m, gemm->n)};
  return launch_with_shared<Shared>(gemm_step, p.order.count(), THREADS, stream, p);
}
