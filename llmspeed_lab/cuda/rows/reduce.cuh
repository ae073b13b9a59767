// Reductions over a row, for any Total that can reduce itself over a warp. Its default value must
// count for nothing. Every thread gets the result, and the order is fixed, so the bits never vary.
#pragma once
#include "../attention/softmax.cuh"
#include "row_slice.cuh"

constexpr int MAX_CLUSTER = 8;

struct RowSum {
  float value = 0;

  __device__ __forceinline__ RowSum over_warp() const { return {sum_over_lanes<WARP_SIZE>(value)}; }
};

// Two sets of slots, used in turns: a quick warp may start the next reduction while a slow one is
// still reading this one's. As bytes, because shared memory runs no constructors.
template <class Total, int SLOTS>
__device__ __forceinline__ Total* reduction_slots(int turn) {
  __shared__ __align__(16) char bytes[2][SLOTS * sizeof(Total)];
  return reinterpret_cast<Total*>(bytes[turn % 2]);
}

template <class Total>
__device__ __forceinline__ Total over_block(Total own, int turn = 0) {
  const Total of_warp = own.over_warp();
  const int warps = blockDim.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  if (warps == 1) return of_warp;
  Total* slots = reduction_slots<Total, WARP_SIZE>(turn);
  if (lane == 0) slots[threadIdx.x / WARP_SIZE] = of_warp;
  __syncthreads();
  return (lane < warps ? Total(slots[lane]) : Total()).over_warp();
}

// Before over_cluster(): a block's shared memory is not there until the block has started.
__device__ __forceinline__ void wait_for_cluster(const RowGrid& grid) {
#if ARCH >= 90
  if (grid.parts > 1 && !grid.workspace) ptx::cluster_meet();
#endif
}

// Each block writes its total into the shared memory of all the cluster's blocks.
template <class Total>
__device__ __forceinline__ Total over_cluster(Total own, const RowGrid& grid, int turn = 0) {
  const Total of_block = over_block(own, turn);
#if ARCH >= 90
  if (grid.parts > 1) {
    Total* slots = reduction_slots<Total, MAX_CLUSTER>(turn);
    if (threadIdx.x < grid.parts) ptx::in_block(threadIdx.x, slots[grid.part()]) = of_block;
    ptx::cluster_sync();
    const int lane = threadIdx.x % WARP_SIZE;
    return (lane < grid.parts ? Total(slots[lane]) : Total()).over_warp();
  }
#endif
  return of_block;
}

// Blocks that are no cluster cannot wait for each other. A kernel of its own leaves their totals.
template <class Total>
__device__ __forceinline__ void leave_in_workspace(Total own, const RowGrid& grid) {
  const Total of_block = over_block(own);
  if (threadIdx.x == 0) static_cast<Total*>(grid.workspace)[blockIdx.x] = of_block;
}

template <class Total>
__device__ __forceinline__ Total over_row(Total own, const RowGrid& grid) {
  if (!grid.workspace) return over_cluster(own, grid);
  const Total* of_parts = static_cast<const Total*>(grid.workspace) + grid.row() * grid.parts;
  return over_block(threadIdx.x < grid.parts ? Total(of_parts[threadIdx.x]) : Total());
}

// `finish` calls over_row(). Where that needs the workspace, `prepare` fills it first.
template <class Params>
cudaError_t launch_over_rows(void (*prepare)(Params), void (*finish)(Params), cudaStream_t stream,
                             const Params& p) {
  if (!p.grid.workspace) return launch_dependent(finish, p.grid.in_clusters(), stream, p);
  const cudaError_t error = launch_dependent(prepare, p.grid.shape(), stream, p);
  return error ? error : launch_dependent(finish, p.grid.shape(), stream, p);
}
