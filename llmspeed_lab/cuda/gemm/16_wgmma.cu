// gemm/wgmma: TMA copies the tiles, and wgmma multiplies them in shared memory.
//
// In gemm/mma every thread computes addresses, copies chunks, and carries each operand through its
// registers. Here one thread asks TMA for a whole tile, which arrives swizzled, with zeros beyond
// the matrix's edge. Four warps then issue one wgmma, which reads its operands from shared memory.
//
// Tunables: BLOCK_M, BLOCK_N, STAGES. A_K_MAJOR and B_K_MAJOR are as in gemm/mma.
// Shared memory: STAGES pairs of 16-bit tiles, 64 KB for two of 128x128x64.
// Registers: BLOCK_N / 2 accumulators per thread, and none for operands.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     16_wgmma.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp16 -DA_K_MAJOR=1 \
     -DB_K_MAJOR=0 -DBLOCK_M=128 -DBLOCK_N=128 -DSTAGES=2
*/
#include "../hopper/cluster_launch.cuh"
#include "operand_tile.cuh"
#include "params.cuh"
#include "store_sums.cuh"

constexpr int THREADS = BLOCK_M / WARPGROUP_M * WARPGROUP_SIZE;
constexpr int PATCH_COLS = 64;

using TileA = OperandTile<BLOCK_M, A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, B_K_MAJOR>;
constexpr int BLOCK_K = TileA::DEPTH;

struct Slot {
  TileA a;
  TileB b;
};

struct Shared {
  union {
    Slot ring[STAGES];
    Patch<PATCH_COLS> patches[THREADS / WARP_SIZE];  // once the ring is finished with
  };
  Mbarrier arrived[STAGES];
};

struct Params {
  CUtensorMap a, b;
  GemmParams gemm;
};

// One thread starts a step's two copies, and tells the buffer's mbarrier how many bytes to await.
__device__ __forceinline__ void start_step(Shared& shared, const Params& p, int block_row,
                                           int block_col, int step) {
  if (step * BLOCK_K >= p.gemm.k) return;
  Slot& slot = shared.ring[step % STAGES];
  Mbarrier& arrived = shared.arrived[step % STAGES];
  ptx::mbarrier_arrive_expecting(arrived, sizeof(Slot));
  slot.a.start_load(p.a, block_row, step * BLOCK_K, arrived);
  slot.b.start_load(p.b, block_col, step * BLOCK_K, arrived);
}

__global__ void __launch_bounds__(THREADS, 1) gemm_wgmma(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int blocks_across = ceil_div(p.gemm.n, BLOCK_N);
  const int block_row = blockIdx.x / blocks_across * BLOCK_M;
  const int block_col = blockIdx.x % blocks_across * BLOCK_N;
  const int warp = warp_index();
  const bool is_loader = warp == 0 && ptx::elect_one();

  if (is_loader) {
    for (Mbarrier& arrived : shared.arrived) ptx::mbarrier_init(arrived, 1);
    ptx::fence_for_async();
    for (int step = 0; step < STAGES; ++step) start_step(shared, p, block_row, block_col, step);
  }
  __syncthreads();  // nobody waits at a barrier before it exists

  Sums sums[BLOCK_N / 8] = {};
  for (unsigned step = 0; step * BLOCK_K < p.gemm.k; ++step) {
    const Slot& slot = shared.ring[step % STAGES];
    ptx::mbarrier_wait(shared.arrived[step % STAGES], step / STAGES);
    start_multiplying(sums, Descriptors(slot.a, warp / 4 * WARPGROUP_M, slot.b));
    ptx::wgmma_wait<0>(sums);
    __syncthreads();  // every warpgroup has finished with the slot
    if (is_loader) start_step(shared, p, block_row, block_col, step + STAGES);
  }

#pragma unroll
  for (int col = 0; col < BLOCK_N; col += PATCH_COLS) {
    store_sums(p.gemm, &sums[col / 8], shared.patches[warp], block_row + 16 * warp,
               block_col + col);
  }
}

EXPORT int launch(const GemmParams* gemm, cudaStream_t stream) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = *gemm;
  Params p = {.gemm = *gemm};
  if (!TileA::describe(p.a, a.data, a.row_stride, a.col_stride, m, k) ||
      !TileB::describe(p.b, b.data, b.col_stride, b.row_stride, n, k)) {
    return cudaErrorInvalidValue;
  }
  const int blocks = ceil_div(m, BLOCK_M) * ceil_div(n, BLOCK_N);
  return launch_with_shared<Shared>(gemm_wgmma, blocks, THREADS, stream, p);
}
