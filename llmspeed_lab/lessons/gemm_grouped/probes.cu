// Asks gemm/grouped's own code what each tile is to do, for the pictures of lesson 32.
#define BLOCK_M 64
#define BLOCK_N 64
#define STAGES 4
#define MULTICAST 1
#define TRICKLE 0
#define BAND 8
#define OUTPUT fp32
#define B_BLOCK 1
#define GROUPS_ALONG_K 0
#include "gemm/32_grouped.cu"

// One warp lists the tasks of all the tiles.
template <class AnyGroups>
__global__ void tasks_in_order(const __grid_constant__ Params p, WorkTile* tasks) {
  __shared__ AnyGroups groups;
  groups.plan(p);
  for (int tile = 0; tile < groups.count_tiles(p); ++tile) {
    const WorkTile task = groups.work_for(p, tile).work;
    if (threadIdx.x == 0) tasks[tile] = task;
  }
}

extern "C" void list_tasks(bool along_k, const int* sizes, int groups, int m, int n, int k,
                           int* fields) {
  Params p = {.order = Scheduler::Order::covering(m, n)};
  p.call.scaled.product = {.a = {.row_pairs = k / 2}, .m = m, .n = n};
  p.call.sizes = {.on_device = sizes, .count = groups};
  WorkTile* tasks = reinterpret_cast<WorkTile*>(fields);
  if (along_k) {
    tasks_in_order<DepthGroups><<<1, WARP_SIZE>>>(p, tasks);
  } else {
    tasks_in_order<RowGroups><<<1, WARP_SIZE>>>(p, tasks);
  }
}
