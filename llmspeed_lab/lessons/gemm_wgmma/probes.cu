// Kernels of one block, which show the pictures what TMA and wgmma do.
#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"
#include "hopper/wgmma_ptx.cuh"

using Box = TmaTile<half, 16, 64>;
using TileOfA = TmaTile<half, 128, 64>;

// Loads one box, and writes out shared memory byte for byte.
__global__ void landed_box(const __grid_constant__ CUtensorMap map, int row, int col, half* out) {
  __shared__ Box box;
  __shared__ Mbarrier arrived;
  ptx::mbarrier_init(arrived, 1);
  ptx::fence_for_async();
  ptx::mbarrier_arrive_expecting(arrived, sizeof box);
  box.start_load(map, row, col, arrived);
  ptx::mbarrier_wait(arrived, 0);
  for (int i = 0; i < 16 * 64; ++i) out[i] = box.panels[0][i / 64][i % 64];
}

struct Operands {
  TileOfA a;
  Box identity;
};

// Each chunk of a holds its own place in shared memory. Times the identity, that leaves in every
// thread's sums the places that were read for it.
__global__ void places_read(int row, int k, int64_t* descriptor, float* places) {
  auto& [a, identity] = tma_shared_memory<Operands>();
  for (int col = 0; col < 64; ++col) {
    a.panels[0][threadIdx.x][col] = __float2half(threadIdx.x * 8 + col / 8);
    if (threadIdx.x < 16) *identity.at(threadIdx.x, col) = __float2half(col == threadIdx.x);
  }
  ptx::fence_for_async();
  __syncthreads();

  Sums sums[2] = {};
  ptx::wgmma_fence(sums);
  ptx::wgmma<true, true>(sums, a.descriptor(row, k), identity.descriptor(0, 0));
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>(sums);
  for (int i = 0; i < 8; ++i) places[8 * threadIdx.x + i] = sums[i / 4].at[i % 4];
  if (threadIdx.x == 0) *descriptor = a.descriptor(row, k);
}

extern "C" void load_box(const half* matrix, int rows, int cols, int row, int col, half* out) {
  CUtensorMap map;
  Box::describe(map, matrix, cols, rows, cols);
  landed_box<<<1, 1>>>(map, row, col, out);
}

extern "C" void read_operand(int row, int k, int64_t* descriptor, float* places) {
  places_read<<<1, WARPGROUP_SIZE, sizeof(Operands)>>>(row, k, descriptor, places);
}
