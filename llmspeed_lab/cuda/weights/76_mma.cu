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
// A layer has too few rows to fill the GPU, so k is split too, and a second kernel adds up.
//
// Tunables: WARPS; TILES, of 16 rows of W for a warp; TOKENS; RESIDENT, the blocks that have to fit
// on a multiprocessor. The number of splits is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     76_mma.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K \
     -DOUTPUT=fp16 -DWARPS=8 -DTILES=1 -DTOKENS=16 -DRESIDENT=2
*/
#include <type_traits>

#include "../attention/cache_reader.cuh"
#include "../common/dependent_launch.cuh"
#include "types.cuh"

constexpr int THREADS = WARPS * WARP_SIZE, WARP_ROWS = 16 * TILES, OCTETS = TOKENS / 8;
constexpr int STEP_GROUPS = 4, STEP = STEP_GROUPS * GROUP, STAGES = 3;
constexpr int FRAGMENTS = TILES * OCTETS;  // of sums, in a warp
using Eight = Packed<Element, 8>;

// families/weights/mma.py packs the same fields.
struct MmaParams {
  QuantizedMatrix weight;
  const Element *x, *bias;     // contiguous; and one for each row of W, or null
  Vector<float, 4>* partials;  // [splits, blocks, FRAGMENTS, THREADS]
  OUTPUT* out;
  int64_t out_stride;
  int tokens, splits;
};

// The block's tokens, in one step. Swizzled, since a warp reads every fourth vector of 8 tokens.
struct StepOfX {
  Eight vectors[TOKENS][STEP / 8];

  __device__ __forceinline__ Eight& at(int token, int vector) {
    return vectors[token][vector ^ vector / 8 ^ token % 2 * 2];
  }

  // Starts to copy a step, if it comes before `end`. What lies outside x becomes zero.
  __device__ __forceinline__ void fetch(const MmaParams& p, int step, int end) {
    const int cols = p.weight.groups * GROUP, vector = threadIdx.x % (STEP / 8);
    const int col = step * STEP + 8 * vector;
#pragma unroll
    for (int first = 0; first < TOKENS; first += THREADS / (STEP / 8)) {
      const int own = first + threadIdx.x / (STEP / 8), token = blockIdx.y * TOKENS + own;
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

__device__ __forceinline__ int first_row() {
  return (blockIdx.x * WARPS + threadIdx.x / WARP_SIZE) * WARP_ROWS;
}

// Past the matrix's edges it is the last group again, whose x is zero or whose result is dropped.
__device__ __forceinline__ uint32_t group_index(const QuantizedMatrix& w, int row, int group) {
  return uint32_t(min(first_row() + row, w.rows - 1)) * w.groups + min(group, w.groups - 1);
}

// Weights 2 n and 2 n + 1 of a group, in one register. No conversion is needed: in the low bits
// of the FP16 number 1024 a code makes 1024 + code, and in BF16's 128 likewise. Counted from the
// middle code, the offset is small, and rounding it to 16 bits costs little.
__device__ __forceinline__ uint32_t unpack_pair(const Group<TYPE>& group, int n) {
  const Affine affine = group.affine(2 * n);
  constexpr float MAGIC = is_bf16<Element> ? 128 : 1024, MIDDLE = 1 << (TYPE::BITS - 1);
  const float scale = affine.scale, offset = fmaf(MIDDLE, scale, affine.offset);
  if constexpr (2 * MIDDLE > MAGIC) {  // BF16 has no room for eight bits
    const uint32_t codes = group.pair_in(0, n);
    return pack_pair((codes % 256 - MIDDLE) * scale + offset,
                     ((codes >> 16) - MIDDLE) * scale + offset);
  } else {
    using Pair = std::conditional_t<is_bf16<Element>, __nv_bfloat162, __half2>;
    const auto twice = [](float x) { return same_bits_as<Pair>(pack_pair(x, x)); };
    const Pair raised =
        same_bits_as<Pair>(group.pair_in(is_bf16<Element> ? 0x43004300 : 0x64006400, n));
    const Pair centred = __hsub2(raised, twice(MAGIC + MIDDLE));
    return same_bits_as<uint32_t>(__hfma2(centred, twice(scale), twice(offset)));
  }
}

// A lane's groups in one step: in each tile, those of row l / 4 and of the row 8 below.
struct StepOfW {
  Group<TYPE> at[TILES][2];

  __device__ __forceinline__ void load(const QuantizedMatrix& w, int step) {
    const int lane = threadIdx.x % WARP_SIZE, group = STEP_GROUPS * step + lane % 4;
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      at[i / 2][i % 2] = Planes<TYPE>(w).load(group_index(w, 8 * i + lane / 4, group));
    }
  }

  // Registers hold only the next step. So four later ones at a time are brought as far as L2.
  static __device__ __forceinline__ void prefetch(const QuantizedMatrix& w, int step, int end) {
    const int lane = threadIdx.x % WARP_SIZE, own_step = step + lane / 16 * 2;
    if (own_step >= end) return;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      Planes<TYPE>(w).prefetch(group_index(w, 16 * tile + lane % 16, STEP_GROUPS * own_step));
    }
  }

  // Weights 4 i to 4 i + 3 of the lane's two groups.
  __device__ __forceinline__ FragmentA fragment(int tile, int i) const {
    FragmentA a;
#pragma unroll
    for (int n = 0; n < 4; ++n) a.regs[n] = unpack_pair(at[tile][n % 2], 2 * i + n / 2);
    return a;
  }
};

__device__ __forceinline__ void multiply(Sums (&sums)[FRAGMENTS], const StepOfW& w, StepOfX& x) {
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

// The sums have W's rows down and the tokens across, and the result has them the other way.
__device__ __forceinline__ void store(const MmaParams& p, int fragment, const float (&sums)[4]) {
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = first_row() + fragment / OCTETS * 16 + i / 2 * 8 + lane / 4;
    const int token = blockIdx.y * TOKENS + fragment % OCTETS * 8 + lane % 4 * 2 + i % 2;
    if (row >= p.weight.rows || token >= p.tokens) continue;
    const float bias = p.bias ? to_float(p.bias[row]) : 0;
    p.out[token * p.out_stride + row] = from_float<OUTPUT>(sums[i] + bias);
  }
}

__device__ __forceinline__ Vector<float, 4>& partial(const MmaParams& p, int split, int fragment) {
  const int64_t block = (int64_t(split) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return p.partials[(block * FRAGMENTS + fragment) * THREADS + threadIdx.x];
}

__global__ void __launch_bounds__(THREADS, RESIDENT) quantized_mma(const MmaParams p) {
  __shared__ StepOfX x[STAGES];
  const int split = blockIdx.z, steps = ceil_div(p.weight.groups, STEP_GROUPS);
  const int start = split * steps / p.splits, end = (split + 1) * steps / p.splits;
  let_dependents_start();
  StepOfW next;  // nothing ever writes to the weights, so they need not wait
  next.load(p.weight, start);
  StepOfW::prefetch(p.weight, start, end);
  wait_for_inputs();
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) x[stage].fetch(p, start + stage, end);

  Sums sums[FRAGMENTS] = {};
#pragma unroll 1
  for (int first = start; first < end; first += STAGES) {
#pragma unroll  // so that each stage's addresses are constants
    for (int stage = 0; stage < STAGES; ++stage) {
      const int step = first + stage;
      if (step == end) break;
      const StepOfW current = next;
      next.load(p.weight, min(step + 1, end - 1));
      if (stage == 0) StepOfW::prefetch(p.weight, step + 4, end);
      StepOfX::wait_for_oldest();
      x[(stage + STAGES - 1) % STAGES].fetch(p, step + STAGES - 1, end);
      multiply(sums, current, x[stage]);
    }
  }

#pragma unroll
  for (int fragment = 0; fragment < FRAGMENTS; ++fragment) {
    const float (&own)[4] = sums[fragment].at;
    if (p.splits == 1) store(p, fragment, own);
    if (p.splits > 1) partial(p, split, fragment) = {own[0], own[1], own[2], own[3]};
  }
}

// A thread for each thread and fragment of the kernel above. The order is fixed.
__global__ void __launch_bounds__(THREADS) add_splits(const MmaParams p) {
  const int fragment = blockIdx.z;
  let_dependents_start();
  wait_for_inputs();
  float total[4] = {};
#pragma unroll 8
  for (int split = 0; split < p.splits; ++split) {
    const Vector<float, 4> part = partial(p, split, fragment);
#pragma unroll
    for (int i = 0; i < 4; ++i) total[i] += part.at[i];
  }
  store(p, fragment, total);
}

EXPORT int launch(const MmaParams* p, cudaStream_t stream) {
  const int across = ceil_div(p->weight.rows, WARPS * WARP_ROWS),
            down = ceil_div(p->tokens, TOKENS);
  const cudaError_t error =
      launch_dependent(quantized_mma, {dim3(across, down, p->splits), dim3(THREADS)}, stream, *p);
  if (error || p->splits == 1) return error;
  return launch_dependent(add_splits, {dim3(across, down, FRAGMENTS), dim3(THREADS)}, stream, *p);
}
