// A small pipeline of TMA and wgmma, with a choice of bugs. A comment names the line that gets the
// blame for each.
#include "../../llmspeed_lab/cuda/hopper/cluster_launch.cuh"
#include "../../llmspeed_lab/cuda/hopper/tma_tile.cuh"
#include "../../llmspeed_lab/cuda/hopper/wgmma_ptx.cuh"

enum Bug {
  NONE,
  STALE_PHASE,
  EARLY_PHASE,
  PRODUCER_PHASE,
  WRONG_BARRIER,
  TOO_MANY_BYTES,
  TOO_FEW_BYTES,
  MISSING_ARRIVAL,
  NO_SYNC_AFTER_INIT,
  EARLY_RELEASE,
  SUMS_IN_FLIGHT,
  NO_FENCE,
  SOURCE_OVERWRITTEN,
  STORE_NOT_AWAITED,
  MISALIGNED_BOX,
  MAP_TOO_LARGE,
  ODD_STRIDE,
  NEIGHBOUR_ENDED,
  NEIGHBOUR_RACE,
  RELAXED_ARRIVAL,
  MAIL_NOT_AWAITED,
  SHORT_NAMED_BARRIER,
  ODD_CLUSTER,
};

constexpr int SIDE = 64, STEPS = 3;
using Tile = TmaTile<Element, SIDE, SIDE>;

struct Shared {
  Tile tile;
  Mbarrier full, empty;
  int note;
  float4 mail;
};

struct Call {
  Element* data;  // SIDE x SIDE in, and as much out
  int bug;
};

struct Params {
  CUtensorMap map;
  int bug;
};

__device__ __forceinline__ void produce(Shared& shared, const Params& p) {
  const int bytes = sizeof(Tile) + 64 * (p.bug == TOO_MANY_BYTES) - 64 * (p.bug == TOO_FEW_BYTES);
  Element* box = shared.tile.panels[0][0] + 8 * (p.bug == MISALIGNED_BOX);
  for (int step = 0; step < STEPS; ++step) {
    ptx::mbarrier_wait(shared.empty, step - (p.bug != PRODUCER_PHASE));  // PRODUCER_PHASE
    ptx::mbarrier_arrive_expecting(shared.full, bytes);
    ptx::tma_load(box, p.map, p.bug == MAP_TOO_LARGE ? 100 : 0, 0, shared.full);  // LOAD
  }
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p) {
  Sums sums[SIDE / 8] = {};
  for (int step = 0; step < STEPS; ++step) {
    const int phase = p.bug == STALE_PHASE ? 0 : step - (p.bug == EARLY_PHASE);
    const bool misses = p.bug == WRONG_BARRIER && step == 0;
    ptx::mbarrier_wait(misses ? shared.empty : shared.full, phase - misses);  // WAIT
    ptx::wgmma_fence(sums);
    const uint64_t operand = shared.tile.descriptor(0, 0);
    ptx::wgmma<true, true>(sums, operand, operand);  // MULTIPLY
    ptx::wgmma_commit();
    if (p.bug == EARLY_RELEASE) ptx::mbarrier_arrive(shared.empty);
    if (p.bug == SUMS_IN_FLIGHT) sums[0].at[0] += 1;  // SUMS_IN_FLIGHT
    ptx::wgmma_wait<0>(sums);
    if (p.bug != EARLY_RELEASE) ptx::mbarrier_arrive(shared.empty);
  }

  ptx::named_barrier_sync(1, WARPGROUP_SIZE + WARP_SIZE * (p.bug == SHORT_NAMED_BARRIER));  // NAMED
  *shared.tile.at(threadIdx.x / 2, threadIdx.x % 2) = from_float<Element>(sums[0].at[0]);
  if (p.bug != NO_FENCE) ptx::fence_for_async();
  ptx::named_barrier_sync(1, WARPGROUP_SIZE);
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    ptx::tma_store(p.map, SIDE, 0, &shared.tile);  // STORE
    ptx::tma_store_commit();
  }
  if (p.bug == SOURCE_OVERWRITTEN) {
    if (threadIdx.x == 127) *shared.tile.at(0, 5) = Element{};
    __syncwarp();
  }
  if (p.bug != STORE_NOT_AWAITED) ptx::tma_store_wait<0>();
}

__global__ void pipeline(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.full, 1);
    ptx::mbarrier_init(shared.empty, WARPGROUP_SIZE + (p.bug == MISSING_ARRIVAL));
    ptx::fence_for_async();
    shared.note = 1;
  }
  if (p.bug != NO_SYNC_AFTER_INIT) __syncthreads();
  if (threadIdx.x == WARPGROUP_SIZE) produce(shared, p);
  if (threadIdx.x < WARPGROUP_SIZE) consume(shared, p);

  if (p.bug == NEIGHBOUR_ENDED && blockIdx.x == 0) return;
  if (p.bug == NEIGHBOUR_ENDED) ptx::cluster_sync();
  if ((p.bug == NEIGHBOUR_ENDED || p.bug == NEIGHBOUR_RACE) && threadIdx.x == 0) {
    ptx::in_block(1 - blockIdx.x, shared.note) = 2;  // NEIGHBOUR
  }
  if (p.bug == RELAXED_ARRIVAL) {
    ptx::cluster_sync();
    if (ptx::in_block(1 - blockIdx.x, shared.note) == 1) ptx::cluster_meet();  // RELAXED
  }
  if (p.bug == MAIL_NOT_AWAITED) {
    ptx::cluster_sync();
    if (threadIdx.x == 0) ptx::store_in_block(1 - blockIdx.x, shared.mail, {}, shared.full);
    ptx::cluster_sync();
    if (threadIdx.x == 0) shared.note = shared.mail.x;  // MAIL
  }
  ptx::cluster_sync();
}

EXPORT int launch(const Call* call, cudaStream_t stream) {
  Params p = {.bug = call->bug};
  const int rows = call->bug == MAP_TOO_LARGE ? 200 : 2 * SIDE;
  Tile::describe(p.map, call->data, SIDE + (call->bug == ODD_STRIDE), rows, SIDE);  // DESCRIBE
  const int blocks = call->bug == ODD_CLUSTER ? 9 : 2, threads = WARPGROUP_SIZE + WARP_SIZE;
  return launch_clusters<Shared>(pipeline, 1, blocks, threads, false, stream, p);  // LAUNCH
}
