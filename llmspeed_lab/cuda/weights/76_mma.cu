// weights/mma: x @ W.T for many rows of x. Weights are unpacked straight into mma's fragments.
//
// On CUDA cores every further row of x costs as much as the first. Here a weight is unpacked once,
// in registers, and tensor cores multiply it by all the block's TOKENS. W is the left operand, so
// that as few as 8 tokens fill an mma. Each warp has its own rows of W, which go straight to its
// registers. All share x, which passes through a pipeline in shared memory.
//
// A sum over k may be taken in any order, as long as both operands keep to it. So lane t of each
// four simply takes the t-th group of 32 in a step of 128 columns, with its one scale.
//
// Tunables: WARPS; TILES, of 16 rows of W for a warp; TOKENS; RESIDENT, the blocks that have to fit
// on a multiprocessor. The number of splits of k (split_k.cuh) is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     76_mma.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K \
     -DOUTPUT=fp16 -DWARPS=8 -DTILES=1 -DTOKENS=16 -DRESIDENT=2
*/
#include "../attention/cache_reader.cuh"
#include "split_k.cuh"
#include "types.cuh"
#include "unpack.cuh"

using Work = SplitK<OUTPUT, WARPS, TILES, TOKENS>;
constexpr int THREADS = Work::THREADS, OCTETS = Work::OCTETS;
constexpr int STEP_GROUPS = 4, STEP = STEP_GROUPS * GROUP, STAGES = 3;
using Eight = Packed<Element, 8>;

// The block's tokens, in one step. Swizzled, since a warp reads every fourth vector of 8 tokens.
struct StepOfX {
  Eight vectors[TOKENS][STEP / 8];

  __device__ __forceinline__ Eight& at(int token, int vector) {
    return vectors[token][vector ^ vector / 8 ^ token % 2 * 2];
  }

  // Starts to copy a step, if it comes before `end`. What lies outside x becomes zero.
  __device__ __forceinline__ void fetch(const SplitKParams& p, const Work& work, int step,
                                        int end) {
    const int cols = p.weight.groups * GROUP, vector = threadIdx.x % (STEP / 8);
    const int col = step * STEP + 8 * vector;
#pragma unroll
    for (int first = 0; first < TOKENS; first += THREADS / (STEP / 8)) {
      const int own = first + threadIdx.x / (STEP / 8), token = work.first_token + own;
      if (own >= TOKENS || step >= end) break;
      const bool is_inside = token < p.tokens && col < cols;
      const Element* from = is_inside ? p.x + int64_t(token) * cols + col : p.x;
#if ARCH >= 80
      ptx::cp_async(&at(own, vector), from, is_inside ? 16 : 0);
#else
      at(own, vector) = is_inside ? Eight::load(from) : Eight();
#endif
    }
#if ARCH >= 80
    ptx::cp_async_commit();
#endif
  }

  static __device__ __forceinline__ void wait_for_oldest() {
#if ARCH >= 80
    ptx::cp_async_wait<STAGES - 2>();
#endif
    __syncthreads();
  }
};

// A lane's groups in one step: in each tile, those of row l / 4 and of the row 8 below.
struct StepOfW {
  Group<TYPE> at[TILES][2];

  __device__ __forceinline__ void load(const QuantizedMatrix& w, const Work& work, int step) {
    const int lane = threadIdx.x % WARP_SIZE, group = STEP_GROUPS * step + lane % 4;
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      at[i / 2][i % 2] = Planes<TYPE>(w).load(work.group_index(w, 8 * i + lane / 4, group));
    }
  }

  // Registers hold only the next step. So four later ones at a time are brought as far as L2.
  static __device__ __forceinline__ void prefetch(const QuantizedMatrix& w, const Work& work,
                                                  int step, int end) {
    const int lane = threadIdx.x % WARP_SIZE, own_step = step + lane / 16 * 2;
    if (own_step >= end) return;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      Planes<TYPE>(w).prefetch(work.group_index(w, 16 * tile + lane % 16, STEP_GROUPS * own_step));
    }
  }

  // Weights 4 i to 4 i + 3 of the lane's two groups.
  __device__ __forceinline__ FragmentA fragment(int tile, int i) const {
    FragmentA a;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const Group<TYPE>& group = at[tile][n % 2];
      const int pair = 2 * i + n / 2;
      a.regs[n] = unpack_pair(group.quarter(pair % 4), pair / 4, narrowed(group.scales, 2 * pair));
    }
    return a;
  }
};

__device__ __forceinline__ void multiply(Sums (&sums)[Work::FRAGMENTS], const StepOfW& w,
                                         StepOfX& x) {
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int vector = 0; vector < GROUP / 8; ++vector) {
    Eight b[OCTETS];
#pragma unroll
    for (int o = 0; o < OCTETS; ++o) b[o] = x.at(8 * o + lane / 4, lane % 4 * 4 + vector);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const FragmentA a = w.fragment(tile, 2 * vector + half);
#pragma unroll
        for (int o = 0; o < OCTETS; ++o) {
          multiply_add<Element>(sums[tile * OCTETS + o], a, b[o].words[2 * half],
                                b[o].words[2 * half + 1]);
        }
      }
    }
  }
}

__global__ void __launch_bounds__(THREADS, RESIDENT) quantized_mma(const SplitKParams p) {
  __shared__ StepOfX x[STAGES];
  const Work work(p, blockIdx.x);
  const int steps = ceil_div(p.weight.groups, STEP_GROUPS);
  const int start = work.split * steps / p.splits, end = (work.split + 1) * steps / p.splits;
  let_dependents_start();
  StepOfW next;  // nothing ever writes to the weights, so they need not wait
  next.load(p.weight, work, start);
  StepOfW::prefetch(p.weight, work, start, end);
  wait_for_inputs();
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) x[stage].fetch(p, work, start + stage, end);

  Sums sums[Work::FRAGMENTS] = {};
#pragma unroll 1
  for (int first = start; first < end; first += STAGES) {
#pragma unroll  // so that each stage's addresses are constants
    for (int stage = 0; stage < STAGES; ++stage) {
      const int step = first + stage;
      if (step == end) break;
      const StepOfW current = next;
      next.load(p.weight, work, min(step + 1, end - 1));
      if (stage == 0) StepOfW::prefetch(p.weight, work, step + 4, end);
      StepOfX::wait_for_oldest();
      x[(stage + STAGES - 1) % STAGES].fetch(p, work, step + STAGES - 1, end);
      multiply(sums, current, x[stage]);
    }
  }
  work.finish(p, sums);
}

__global__ void __launch_bounds__(THREADS) add_splits(const SplitKParams p) { Work::add_up(p); }

EXPORT int launch(const SplitKParams* p, cudaStream_t stream) {
  const LaunchShape shape = {dim3(Work::count_tiles(*p) * p->splits), dim3(THREADS)};
  if (const cudaError_t error = launch_dependent(quantized_mma, shape, stream, *p)) return error;
  return Work::launch_adding(add_splits, *p, stream);
}
