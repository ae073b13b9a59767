// gemm/mma: a multistage pipeline that keeps the tensor cores busy.
//
// gemm/wmma loads, waits, multiplies and waits again. Here cp.async fills a ring of STAGES tiles in
// the background, several steps ahead of the one being multiplied. Tiles are swizzled instead of
// padded, and ldmatrix and mma.sync replace wmma, so we know which lane holds which value.
//
// Tunables: BLOCK_M, BLOCK_N, BLOCK_K, WARPS_M, WARPS_N, STAGES, SWIZZLE. A_K_MAJOR and B_K_MAJOR
// are 1 where k is an operand's contiguous direction; its rows must be whole, aligned chunks.
// Shared memory: STAGES pairs of 16-bit tiles, 96 KB for three of 128x128x64.
// Registers: 128 accumulators per thread, with four warps on a 128x128 tile.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 15_mma.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DA_K_MAJOR=1 -DB_K_MAJOR=0 \
     -DBLOCK_M=128 -DBLOCK_N=256 -DBLOCK_K=64 -DSTAGES=3 -DWARPS_M=2 -DWARPS_N=4 -DSWIZZLE=1
*/
#include "../common/fragment.cuh"
#include "../common/swizzled_tile.cuh"
#include "params.cuh"
#include "store_sums.cuh"

constexpr int THREADS = WARPS_M * WARPS_N * WARP_SIZE;
constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;
static_assert(WARP_M % 16 == 0 && WARP_N % 16 == 0, "a warp's tile is made of 16x16 fragments");

// A tile keeps the orientation that its operand has in global memory: cp.async cannot transpose.
template <int WIDTH, bool K_MAJOR>
using Tile = SwizzledTile<K_MAJOR ? WIDTH : BLOCK_K, K_MAJOR ? BLOCK_K : WIDTH, SWIZZLE>;

struct Slot {
  Tile<BLOCK_M, A_K_MAJOR> a;
  Tile<BLOCK_N, B_K_MAJOR> b;
};

union Shared {
  Slot ring[STAGES];
  Patch<WARP_N> patches[WARPS_M * WARPS_N];  // once the ring is finished with
};

// The rasterization order. Blocks that run at the same time should share rows of a and columns of
// b, so that most of their loads hit L2. Numbered down bands of 8 tiles, they cover a compact area.
__device__ __forceinline__ void find_tile(const GemmParams& p, int& block_row, int& block_col) {
  constexpr int BAND = 8;
  const int blocks_per_band = BAND * ceil_div(p.n, BLOCK_N);
  const int band = blockIdx.x / blocks_per_band, index = blockIdx.x % blocks_per_band;
  const int height = min(BAND, ceil_div(p.m, BLOCK_M) - band * BAND);
  block_row = (band * BAND + index % height) * BLOCK_M;
  block_col = index / height * BLOCK_N;
}

// An operand, as it lies in memory, from row or column `first` of `outers`: m for a, n for b.
template <int WIDTH, bool K_MAJOR>
__device__ __forceinline__ TileReader<THREADS, Tile<WIDTH, K_MAJOR>> read_operand(
    const Matrix<const Element>& outer_by_k, int first, int outers, int depth) {
  if constexpr (K_MAJOR) {
    return {&outer_by_k(first, 0), outer_by_k.row_stride, outers - first, depth};
  } else {
    return {&outer_by_k(first, 0), outer_by_k.col_stride, depth, outers - first};
  }
}

// Starts the copies for the next BLOCK_K values of k. Past the end they only write zeros.
template <class ReaderA, class ReaderB>
__device__ __forceinline__ void start_step(Slot& slot, ReaderA& a, ReaderB& b) {
  a.start_copying(slot.a);
  b.start_copying(slot.b);
  commit_copies();  // one group per step
  A_K_MAJOR ? a.move_right() : a.move_down();
  B_K_MAJOR ? b.move_right() : b.move_down();
}

// What a warp multiplies for one slice: 16 values of k.
struct Fragments {
  FragmentA a[WARP_M / 16];
  FragmentB b[WARP_N / 16];
};

__device__ __forceinline__ Fragments load_slice(Slot& slot, int warp_row, int warp_col, int k) {
  Fragments slice;
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i) {
    slice.a[i] = load_fragment_a<A_K_MAJOR>(slot.a, warp_row, 16 * i, k);
  }
#pragma unroll
  for (int j = 0; j < WARP_N / 16; ++j) {
    slice.b[j] = load_fragment_b<B_K_MAJOR>(slot.b, warp_col, 16 * j, k);
  }
  return slice;
}

__device__ __forceinline__ void multiply_slice(Sums (&sums)[WARP_M / 16][WARP_N / 8],
                                               const Fragments& slice) {
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i) {
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j) {
      multiply_add(sums[i][2 * j], sums[i][2 * j + 1], slice.a[i], slice.b[j]);
    }
  }
}

__global__ void __launch_bounds__(THREADS, 1) gemm_mma(const GemmParams p) {
  Shared& shared = shared_memory<Shared>();
  int block_row, block_col;
  find_tile(p, block_row, block_col);
  const int warp = threadIdx.x / WARP_SIZE;
  const int warp_row = warp / WARPS_N * WARP_M, warp_col = warp % WARPS_N * WARP_N;

  auto a = read_operand<BLOCK_M, A_K_MAJOR>(p.a, block_row, p.m, p.k);
  auto b = read_operand<BLOCK_N, B_K_MAJOR>(p.b.transposed(), block_col, p.n, p.k);
  constexpr int AHEAD = STAGES - 1;
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) start_step(shared.ring[step], a, b);
  wait_for_copies<AHEAD - 1>();
  __syncthreads();
  Fragments slice = load_slice(shared.ring[0], warp_row, warp_col, 0);

  // Two prefetches: tiles are copied AHEAD steps early, and fragments loaded one slice early.
  Sums sums[WARP_M / 16][WARP_N / 8] = {};
  for (unsigned step = 0; step * BLOCK_K < p.k; ++step) {
#pragma unroll
    for (int k = 16; k < BLOCK_K; k += 16) {
      const Fragments next = load_slice(shared.ring[step % STAGES], warp_row, warp_col, k);
      if (k == 16) start_step(shared.ring[(step + AHEAD) % STAGES], a, b);
      multiply_slice(sums, slice);
      slice = next;
    }
    wait_for_copies<AHEAD - 1>();  // this thread's share of the next step has arrived
    __syncthreads();               // so has everyone's, and nobody will read this buffer again
    const Fragments next = load_slice(shared.ring[(step + 1) % STAGES], warp_row, warp_col, 0);
    multiply_slice(sums, slice);
    slice = next;
  }

  wait_for_copies<0>();
  __syncthreads();  // the patches overwrite the ring
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i) {
    store_sums(p, sums[i], shared.patches[warp], block_row + warp_row + 16 * i,
               block_col + warp_col);
  }
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const int blocks = ceil_div(p->m, BLOCK_M) * ceil_div(p->n, BLOCK_N);
  return launch_with_shared<Shared>(gemm_mma, blocks, THREADS, stream, *p);
}
