// gemm/fp8: e4m3 values, with a scale for every 1x128 of a and every 128x128 of b.
//
// Two things stop the sums from staying in the tensor cores, as gemm/int8's do. The scales change
// every 128 values of k, and FP8's accumulator keeps only 14 bits. One cure serves for both: each
// step's sums start from zero, and are then scaled and added to the totals on CUDA cores
// (eight_bit/scaled_tiles.cuh).
//
// Tunables: BLOCK_M, BLOCK_N, STAGES, MULTICAST, BAND, TRICKLE.
// Shared memory: 147 KB for three stages of 128x256x128 with their scales, and 64 KB for results.
// Registers: 232 per consumer thread, of which 128 are totals and 64 one step's sums.
#include "../eight_bit/scaled_tiles.cuh"

using Shared = Pipeline<ScaledSlot>;

struct Params {
  Maps maps;
  ScaledProduct scaled;
  Order order;
};

__device__ __forceinline__ void produce(Shared& shared, const Params& p, int producer) {
  Place place(shared.ring);
  const Share share(p.order.count());
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const Task task = dense_task(p.scaled.product, p.order, tile);
    produce_tile(place, p.scaled, p.maps, task, 0, producer);
  }
  drain(place, producer);
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  Place place(shared.ring);
  Trickle trickle(shared, p.maps, warp);
  const Share share(p.order.count());
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const Task task = dense_task(p.scaled.product, p.order, tile);
    Sums totals[BLOCK_N / 8] = {};
    multiply_tile(totals, place, task.steps, warp, trickle);
    trickle.take(totals, p.scaled.product, task);
  }
  trickle.finish();
}

__global__ void __launch_bounds__(THREADS, 1) gemm_fp8(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  shared.start_up(p.maps, warp);
  if (warp >= CONSUMER_WARPS) {
    become_producer();
    produce(shared, p, warp - CONSUMER_WARPS);
  } else {
    become_consumer();
    consume(shared, p, warp);
  }
}

EXPORT int launch(const ScaledProduct* scaled, cudaStream_t stream) {
  const Product& product = scaled->product;
  Params p = {.scaled = *scaled, .order = Order::covering(product.m, product.n)};
  if (!p.maps.describe(product, product.m)) return cudaErrorInvalidValue;
  return launch_persistent<Shared>(gemm_fp8, p.order.count(), stream, p);
}
