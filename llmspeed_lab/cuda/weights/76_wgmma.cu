// weights/wgmma: x @ W.T on Hopper, where the tensor cores multiply while the warps unpack.
//
// In weights/mma a warp unpacks, loads x from shared memory and multiplies, in turn. wgmma reads x
// from shared memory by itself, and runs in the background, which leaves the warps only the
// unpacking. But it takes k in order, so the four lanes of a row each need a quarter of every
// group. ldmatrix deals the words out like that, and the scales go round by shuffles.
//
// There are two pipelines. A producer brings x by TMA, for the whole block. Each warp copies its
// own 16 rows of codes by cp.async, and starts before the previous kernel has ended.
//
// Tunables: WARPS that multiply, in whole warpgroups; TOKENS; STAGES of codes and X_STAGES of x;
// BATCH, the groups that are unpacked at a time; RESIDENT, the blocks to a multiprocessor. The
// number of splits of k (split_k.cuh) is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     76_wgmma.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K -DOUTPUT=fp16 \
     -DWARPS=8 -DTOKENS=16 -DSTAGES=3 -DX_STAGES=3 -DBATCH=2 -DRESIDENT=2
*/
#include "../hopper/cluster_launch.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/tma_tile.cuh"
#include "../hopper/warp_roles.cuh"
#include "split_k.cuh"
#include "types.cuh"
#include "unpack.cuh"

using Roles = WarpRoles<WARPS / 4, false>;
using Work = SplitK<OUTPUT, WARPS, 1, TOKENS>;
constexpr int STEP_GROUPS = 8;  // so that a row's codes are a line of 128 bytes
constexpr int SLOT_GROUPS = 4;  // in a slot of x, one for each lane of a row

// ptx::cp_async for 4 or 8 bytes too, which have to pass through L1.
template <class T>
__device__ __forceinline__ void copy_async(T& shared, const T& global) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;"
               :
               : "r"(ptx::shared_address(&shared)), "l"(&global), "n"(sizeof(T))
               : "memory");
}

// A warp's codes in one step. Rows are padded, so that neither kind of load has a bank conflict.
struct StepOfCodes {
  using Codes = Group<TYPE>::Codes;
  static constexpr bool HAS_HIGH = Codes::HIGH_BITS > 0;

  Vector<uint32_t, 4> low[16][STEP_GROUPS + 1];
  Group<TYPE>::High high[HAS_HIGH ? 16 : 1][STEP_GROUPS + 1];

  // Starts to copy a step, if it comes before `end`.
  __device__ __forceinline__ void fetch(const QuantizedMatrix& w, const Work& work, int step,
                                        int end) {
    const Planes<TYPE> planes(w);
    const int lane = threadIdx.x % WARP_SIZE, g = lane % STEP_GROUPS;
    if (step < end) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 4 * i + lane / STEP_GROUPS;
        const uint32_t index = work.group_index(w, row, STEP_GROUPS * step + g);
        ptx::cp_async(&low[row][g], &planes.low[index], 16);
        if constexpr (HAS_HIGH) copy_async(high[row][g], planes.high[index]);
      }
    }
    ptx::cp_async_commit();
  }

  // The lane's quarters of groups g and g + 1: of each, in row l / 4 and in the row 8 below.
  __device__ __forceinline__ void load(Codes (&quarters)[2][2], int g) const {
    const int lane = threadIdx.x % WARP_SIZE, t = lane % 4;
    uint32_t words[4];
    ptx::ldmatrix(words, &low[lane % 16][g + lane / 16]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Codes& quarter = quarters[i / 2][i % 2] = {words[i]};
      if constexpr (HAS_HIGH) {
        const uint32_t word = high[lane / 4 + i % 2 * 8][g + i / 2].at[Codes::high_word(t)];
        quarter.high = word >> Codes::high_shift(t);
      }
    }
  }
};

// Lane t of a row's four keeps the scales of group t of each slot, for both of its rows.
struct StepOfScales {
  Scales<TYPE> at[STEP_GROUPS / SLOT_GROUPS][2];

  __device__ __forceinline__ StepOfScales(const QuantizedMatrix& w, const Work& work, int step) {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int group = STEP_GROUPS * step + i / 2 * SLOT_GROUPS + lane % 4;
      const int row = lane / 4 + i % 2 * 8;
      at[i / 2][i % 2] = Planes<TYPE>(w).load_scales(work.group_index(w, row, group));
    }
    if constexpr (TYPE::WEIGHTS == STEP_GROUPS * GROUP) {  // one block, whose scale is loaded once
      at[1][0].block_scale = at[0][0].block_scale, at[1][1].block_scale = at[0][1].block_scale;
    }
  }

  __device__ __forceinline__ uint32_t affine(int g, int row, int weight) const {
    return __shfl_sync(ALL_LANES, narrowed(at[g / SLOT_GROUPS][row], weight), g % SLOT_GROUPS, 4);
  }
};

using SlotOfX = TmaTile<Element, TOKENS, SLOT_GROUPS * GROUP>;
using State = PipelineState<SlotOfX, X_STAGES>;

struct Shared {
  Ring<SlotOfX, X_STAGES> ring;
  StepOfCodes codes[WARPS][STAGES];
};

struct Params {
  CUtensorMap x;
  SplitKParams product;
};

// Two fragments, which are group g of a step, from the lane's quarters of it in its two rows.
__device__ __forceinline__ void unpack(FragmentA* fragments,
                                       const StepOfCodes::Codes (&quarters)[2],
                                       const StepOfScales& scales, int g) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    uint32_t affine;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (n * TYPE::SCALES % 4 == 0) affine = scales.affine(g, row, 8 * n);
      fragments[n / 2].regs[n % 2 * 2 + row] = unpack_pair(quarters[row], n, affine);
    }
  }
}

// The next batch is unpacked while the last is being multiplied.
__device__ __forceinline__ void multiply(Sums (&sums)[TOKENS / 8], Shared& shared,
                                         const QuantizedMatrix& w, const Work& work, int warp,
                                         int start, int end) {
  StepOfCodes* const codes = shared.codes[warp];
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) codes[stage].fetch(w, work, start + stage, end);
  StepOfScales next_scales(w, work, start);
  ptx::wait_for_previous_kernel();  // nothing ever writes to the weights, so they did not wait

  State state(shared.ring), previous = state;
  ptx::wgmma_fence(sums);
#pragma unroll 1
  for (int step = start, stage = 0; step < end; ++step, stage = (stage + 1) % STAGES) {
    ptx::cp_async_wait<STAGES - 2>();
    __syncwarp();  // every lane's copies have arrived, and none is still reading the last step
    codes[(stage + STAGES - 1) % STAGES].fetch(w, work, step + STAGES - 1, end);
    const StepOfScales scales = next_scales;
    next_scales = StepOfScales(w, work, min(step + 1, end - 1));
    StepOfCodes::Codes quarters[2][2];
#pragma unroll
    for (int g = 0; g < STEP_GROUPS; g += BATCH) {
      FragmentA fragments[2 * BATCH];
      if (g % 2 == 0) codes[stage].load(quarters, g);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        unpack(&fragments[2 * i], quarters[(g + i) % 2], scales, g + i);
      }
      const bool starts_slot = g % SLOT_GROUPS == 0;
      if (starts_slot) state.consumer_wait();
      const uint64_t x = state.slot->descriptor(0, g % SLOT_GROUPS * GROUP);
      ptx::wgmma_fence(sums);
#pragma unroll
      for (int i = 0; i < 2 * BATCH; ++i) {
        ptx::wgmma<true>(sums, fragments[i], moved_by(x, SlotOfX::distance_to(0, 16 * i)));
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>(sums);
      if (starts_slot && (g > 0 || step > start)) previous.consumer_release();
      if ((g + BATCH) % SLOT_GROUPS == 0) previous = state, state.advance();
    }
  }
  ptx::wgmma_wait<0>(sums);
}

__global__ void __launch_bounds__(Roles::THREADS, RESIDENT)
    quantized_wgmma(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  const Work work(p.product, blockIdx.x);
  const int steps = ceil_div(p.product.weight.groups, STEP_GROUPS), splits = p.product.splits;
  const int start = uniform(work.split * steps / splits),
            end = uniform((work.split + 1) * steps / splits);
  const bool is_producer = warp == Roles::CONSUMER_WARPS && ptx::elect_one();
  if (is_producer) shared.ring.init(Roles::CONSUMER_WARPS), ptx::tma_prefetch_map(p.x);
  __syncthreads();
  ptx::let_next_kernel_start();

  if (warp < Roles::CONSUMER_WARPS) {
    Sums sums[TOKENS / 8] = {};
    multiply(sums, shared, p.product.weight, work, warp, start, end);
    work.finish(p.product, sums);
  } else if (is_producer) {
    ptx::wait_for_previous_kernel();
    State state(shared.ring);
    for (int g = STEP_GROUPS * start; g < STEP_GROUPS * end; g += SLOT_GROUPS, state.advance()) {
      SlotOfX& slot = state.producer_acquire();
      slot.start_load(p.x, work.first_token, g * GROUP, state.producer_expect());
    }
  }
}

__global__ void __launch_bounds__(Work::THREADS) add_splits(const SplitKParams p) {
  Work::add_up(p);
}

EXPORT int launch(const SplitKParams* product, cudaStream_t stream) {
  Params p = {.product = *product};
  const int cols = product->weight.groups * GROUP;
  if (!SlotOfX::describe(p.x, product->x, cols, product->tokens, cols))
    return cudaErrorInvalidValue;
  const int blocks = Work::count_tiles(*product) * product->splits;
  const cudaError_t error =
      launch_clusters<Shared>(quantized_wgmma, blocks, 1, Roles::THREADS, true, stream, p);
  return error ? error : Work::launch_adding(add_splits, *product, stream);
}
