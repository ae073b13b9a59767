// Runs Hopper's instructions on a cluster of two warpgroups, so that the emulator's can be
// held to the real things. The input is a matrix that the boxes overhang.
#include "../../llmspeed_lab/cuda/hopper/cluster_launch.cuh"
#include "../../llmspeed_lab/cuda/hopper/tma_tile.cuh"
#include "../../llmspeed_lab/cuda/hopper/wgmma_ptx.cuh"

constexpr int ROWS = 72, COLS = 120, STRIDE = 128;  // of the input, and of TMA_STORE's output
constexpr int OUT_WORDS = 8192;                     // for each block

enum Instruction {
  TMA_LOAD,
  TMA_MULTICAST,
  TMA_STORE,
  WGMMA_K_K,
  WGMMA_K_N,
  WGMMA_M_K,
  WGMMA_M_N,
  STMATRIX,
  BARRIERS,
  WGMMA_REGISTERS,
  TMA_HEADS,
};

using Tile = TmaTile<Element, 64, 128>;
using HalvedTile = TmaTile<Element, 64, 128, 2>;

struct Shared {
  Tile a;
  HalvedTile b;
  Mbarrier loaded, counted;
  uint32_t mail[WARPGROUP_SIZE];
};

struct Call {
  const Element* in;
  uint32_t* out;
  int instruction;
};

struct Params {
  CUtensorMap whole, halves, out, heads_in, heads_out;
  Call call;
};

__device__ __forceinline__ void dump(uint32_t* out, const void* tile) {
  for (int i = threadIdx.x; i < sizeof(Tile) / 4; i += WARPGROUP_SIZE) {
    out[i] = static_cast<const uint32_t*>(tile)[i];
  }
}

template <bool A_ALONG_K, bool B_ALONG_K>
__device__ __forceinline__ void multiply(uint32_t* out, const Shared& shared) {
  constexpr int BLOCKS = B_ALONG_K ? 8 : 16;
  Sums sums[BLOCKS];
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) sums[i / 4].at[i % 4] = 0.25f * threadIdx.x + i;
  ptx::wgmma_fence(sums);
#pragma unroll
  for (int k = 0; k < 64; k += 16) {
    ptx::wgmma<A_ALONG_K, B_ALONG_K>(
        sums, A_ALONG_K ? shared.a.descriptor(0, k) : shared.a.descriptor(k, 0),
        B_ALONG_K ? shared.b.descriptor(0, 64 + k) : shared.b.descriptor(k, 0));
  }
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>(sums);
#pragma unroll
  for (int i = 0; i < 4 * BLOCKS; ++i) {
    out[4 * BLOCKS * threadIdx.x + i] = same_bits_as<uint32_t>(sums[i / 4].at[i % 4]);
  }
}

// The first wgmma overwrites the sums.
__device__ __forceinline__ void multiply_registers(uint32_t* out, const Shared& shared,
                                                   const Element* in) {
  Sums sums[6];
  FragmentA a[2];
#pragma unroll
  for (int i = 0; i < 24; ++i) sums[i / 4].at[i % 4] = i;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    a[i / 4].regs[i % 4] = reinterpret_cast<const uint32_t*>(in)[8 * threadIdx.x + i];
  ptx::wgmma_fence(sums);
  ptx::wgmma<true, false>(sums, a[0], shared.b.descriptor(8, 0));
  ptx::wgmma<false>(sums, a[1], shared.b.descriptor(16, 0));
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>(sums);
#pragma unroll
  for (int i = 0; i < 24; ++i)
    out[24 * threadIdx.x + i] = same_bits_as<uint32_t>(sums[i / 4].at[i % 4]);
}

// The input as 2 sequences of 3 heads of 12 rows, in boxes of one row. The last is outside.
__device__ __forceinline__ void copy_rows(Shared& shared, const Params& p, int rank) {
  if (threadIdx.x != 0) return;
  ptx::mbarrier_arrive_expecting(shared.loaded, 13 * 128);
  for (int row = 0; row < 13; ++row) {
    ptx::tma_load(shared.a.panels[0][row], p.heads_in, row, 64, shared.loaded, rank, row % 3);
  }
  ptx::mbarrier_wait(shared.loaded, 1);
  ptx::tma_store(p.heads_out, 0, 0, &shared.a, 1 - rank, 2 * rank);
  ptx::tma_store_commit();
  ptx::tma_store_wait<0>();
}

// A value goes from the first two warps to the others, and from there to the other block.
__device__ __forceinline__ void pass_mail(uint32_t* out, Shared& shared, int rank) {
  const int id = threadIdx.x;
  for (int phase = 0; phase < 3; ++phase) {
    if (id < 64) {
      const bool elected = ptx::elect_one();
      shared.mail[id] = 100'000 * phase + 1000 * rank + 2 * id + elected;
      ptx::named_barrier_arrive(1, WARPGROUP_SIZE);
    } else {
      ptx::named_barrier_sync(1, WARPGROUP_SIZE);
      shared.mail[id] = shared.mail[127 - id];
      ptx::mbarrier_arrive(shared.counted);
      ptx::mbarrier_arrive_in_block(1 - rank, shared.counted);
    }
    ptx::mbarrier_wait(shared.counted, phase);
    out[2 * phase * WARPGROUP_SIZE + id] = shared.mail[127 - id];
    ptx::cluster_sync();
    out[(2 * phase + 1) * WARPGROUP_SIZE + id] = ptx::in_block(1 - rank, shared.mail[id]);
    ptx::cluster_sync();
  }
}

__global__ void __launch_bounds__(WARPGROUP_SIZE)
    run_instruction(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int rank = ptx::cluster_rank(), id = threadIdx.x;
  uint32_t* out = p.call.out + rank * OUT_WORDS;
  if (id == 0) {
    ptx::mbarrier_init(shared.loaded, 1);
    ptx::mbarrier_init(shared.counted, WARPGROUP_SIZE);
    ptx::fence_for_async();
  }
  ptx::cluster_meet();
  ptx::mbarrier_wait(shared.counted, ~0u);  // phase -1
  if (id == 0) {
    shared.a.start_load(p.whole, rank ? 30 : -3, rank ? 16 : -8, shared.loaded);
    shared.b.start_load(p.halves, 13, 8, shared.loaded);
    ptx::mbarrier_arrive_expecting(shared.loaded, 2 * sizeof(Tile));  // which may be last
  }
  ptx::mbarrier_wait(shared.loaded, 0);
  ptx::cluster_sync();

  const uint32_t regs[4] = {4u * id + 1, 0x10001u * id, ~0u - id, 7u * id << 16};
  switch (p.call.instruction) {
    case TMA_LOAD:
      return dump(out, &shared.a);
    case TMA_MULTICAST:
      return dump(out, &shared.b);
    case TMA_STORE:
      if (id == 0) ptx::tma_store(p.out, 21 * rank, 72 * rank, shared.b.panels[rank]);
      ptx::tma_store_commit();
      return ptx::tma_store_wait<0>();
    case WGMMA_K_K:
      return multiply<true, true>(out, shared);
    case WGMMA_K_N:
      return multiply<true, false>(out, shared);
    case WGMMA_M_K:
      return multiply<false, true>(out, shared);
    case WGMMA_M_N:
      return multiply<false, false>(out, shared);
    case STMATRIX:
      ptx::stmatrix(shared.a.at(id * 11 % 64, id / 64 * 72), regs);
      __syncthreads();
      return dump(out, &shared.a);
    case BARRIERS:
      return pass_mail(out, shared, rank);
    case WGMMA_REGISTERS:
      return multiply_registers(out, shared, p.call.in);
    case TMA_HEADS:
      return copy_rows(shared, p, rank);
  }
}

EXPORT int launch(const Call* call, cudaStream_t stream) {
  Params p = {.call = *call};
  const auto* out = reinterpret_cast<const Element*>(call->out);
  const Axis heads_in[] = {{12, STRIDE}, {3, 12 * STRIDE}, {2, 36 * STRIDE}};
  const Axis heads_out[] = {{14, 3 * STRIDE}, {3, STRIDE}, {2, 42 * STRIDE}};
  if (!encode_tensor_map(p.heads_in, call->in, COLS, heads_in, 1, 64) ||
      !encode_tensor_map(p.heads_out, out, COLS, heads_out, 16, 64) ||
      !Tile::describe(p.whole, call->in, STRIDE, ROWS, COLS) ||
      !HalvedTile::describe(p.halves, call->in, STRIDE, ROWS, COLS) ||
      !Tile::describe(p.out, out, STRIDE, ROWS, COLS)) {
    return cudaErrorInvalidValue;
  }
  return launch_clusters<Shared>(run_instruction, 1, 2, WARPGROUP_SIZE, false, stream, p);
}
