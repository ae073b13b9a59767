// Measures FP8's accumulator: one 64x64 tile of an unscaled product, whose sums are left in the
// tensor cores for `steps_per_move` steps of 128 before they are added to FP32 totals.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     accumulator_probe.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp32
*/
#include "../gemm/operand_tile.cuh"
#include "../hopper/cluster_launch.cuh"
#include "byte_ptx.cuh"
#include "params.cuh"

constexpr int SIDE = 64;
using Tile = OperandTile<SIDE, true>;

// measure/accumulator.py packs the same fields.
struct ProbeParams {
  Product product;
  int steps_per_move;
};

struct Params {
  CUtensorMap a, b;
  ProbeParams probe;
};

struct Shared {
  Tile a, b;
  Mbarrier full;
};

__global__ void __launch_bounds__(WARPGROUP_SIZE, 1) probe(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.full, 1);
    ptx::fence_for_async();
  }
  const int steps = ceil_div(p.probe.product.a.row_pairs, Tile::DEPTH);
  Sums totals[SIDE / 8] = {}, partial[SIDE / 8] = {};
  for (int step = 0; step < steps; ++step) {
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expecting(shared.full, 2 * sizeof(Tile));
      shared.a.start_load(p.a, 0, step * Tile::DEPTH, shared.full);
      shared.b.start_load(p.b, 0, step * Tile::DEPTH, shared.full);
    }
    ptx::mbarrier_wait(shared.full, step);
    ptx::wgmma_fence(partial);
#pragma unroll
    for (int pairs = 0; pairs < Tile::DEPTH; pairs += 16) {
      ptx::wgmma_e4m3(partial, Tile::moved(shared.a.descriptor(0), pairs),
                      Tile::moved(shared.b.descriptor(0), pairs));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(partial);

    if ((step + 1) % p.probe.steps_per_move && step + 1 < steps) continue;
#pragma unroll
    for (int i = 0; i < SIDE / 2; ++i) {
      totals[i / 4].at[i % 4] += partial[i / 4].at[i % 4];
      partial[i / 4].at[i % 4] = 0;
    }
  }

  const int row = threadIdx.x / WARP_SIZE * 16 + threadIdx.x % WARP_SIZE / 4;
#pragma unroll
  for (int i = 0; i < SIDE / 2; ++i) {
    const int col = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    p.probe.product.out[(row + i % 4 / 2 * 8) * SIDE + col] = totals[i / 4].at[i % 4];
  }
}

EXPORT int launch(const ProbeParams* call, cudaStream_t stream) {
  const ByteMatrix &a = call->product.a, &b = call->product.b;
  Params p = {.probe = *call};
  if (!Tile::describe(p.a, a.pairs, a.row_stride, 1, a.rows, a.row_pairs) ||
      !Tile::describe(p.b, b.pairs, b.row_stride, 1, b.rows, b.row_pairs)) {
    return cudaErrorInvalidValue;
  }
  return launch_clusters<Shared>(probe, 1, 1, WARPGROUP_SIZE, false, stream, p);
}
