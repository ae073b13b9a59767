// Kernels of one block, which the pictures of lessons 16 and 17 run in order to see what they do.
#include "gemm/tile_scheduler.cuh"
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

// Tiles of one element, so that a corner counts in tiles.
template <int BAND>
__global__ void corners_in_order(int down, int across, int* corners) {
  const auto order = TileOrder<1, 1, BAND>::covering(down, across);
  for (int tile = 0; tile < order.count(); ++tile) {
    corners[2 * tile] = order[tile].row;
    corners[2 * tile + 1] = order[tile].col;
  }
}

extern "C" void load_box(const half* matrix, int rows, int cols, int row, int col, half* out) {
  CUtensorMap map;
  Box::describe(map, matrix, cols, rows, cols);
  landed_box<<<1, 1>>>(map, row, col, out);
}

extern "C" void read_operand(int row, int k, int64_t* descriptor, float* places) {
  places_read<<<1, WARPGROUP_SIZE, sizeof(Operands)>>>(row, k, descriptor, places);
}

extern "C" void order_tiles(int band, int down, int across, int* corners) {
  if (band == 1) corners_in_order<1><<<1, 1>>>(down, across, corners);
  if (band == 2) corners_in_order<2><<<1, 1>>>(down, across, corners);
  if (band == 4) corners_in_order<4><<<1, 1>>>(down, across, corners);
  if (band == 8) corners_in_order<8><<<1, 1>>>(down, across, corners);
  if (band == 16) corners_in_order<16><<<1, 1>>>(down, across, corners);
}
