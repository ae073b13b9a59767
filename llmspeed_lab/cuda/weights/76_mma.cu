// weights/mma: x @ W.T for many rows of x. Weights are unpacked straight into mma's fragments.
//
// On CUDA cores every further row of x costs as much as the first. Here a weight is unpacked once,
// in registers, and tensor cores multiply it by all the block's TOKENS. W is the left operand, so
// that as few as 8 tokens fill an mma.
//
// A sum over k may be taken in any order, as long as both operands keep to it. So lane t of each
// four simply takes the t-th group of 32 in a step of 128 columns, with its one scale. A first
// kernel puts x in the matching order, in which a warp reads its fragments as whole lines. Then
// nothing passes through shared memory until the warps, which take the steps in turn, add up.
//
// Tunables: WARPS; TILES, of 16 rows of W, and TOKENS for a block; RESIDENT blocks.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     76_mma.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K      -DOUTPUT=fp16
   -DWARPS=8 -DTILES=2 -DTOKENS=16 -DRESIDENT=2
*/
#include "../attention/cache_reader.cuh"
#include "../common/dependent_launch.cuh"
#include "types.cuh"

constexpr int THREADS = WARPS * WARP_SIZE, ARRANGING_THREADS = 128;
constexpr int STEP_GROUPS = 4, CHUNKS = GROUP / 8, OCTETS = TOKENS / 8;
using Eight = Packed<Element, 8>;

// What a warp needs of x in one step: for each 8 weights of a group, and each 8 tokens.
struct StepOfX {
  Eight at[CHUNKS][OCTETS][WARP_SIZE];
};

// families/weights/mma.py packs the same fields.
struct MmaParams {
  QuantizedMatrix weight;
  const Element *x, *bias;  // contiguous; and one for each row of W, or null
  StepOfX* arranged;        // [tiles of tokens, steps]
  OUTPUT* out;
  int64_t out_stride;
  int tokens;

  __host__ __device__ int steps() const { return ceil_div(weight.groups, STEP_GROUPS); }
};

// A block for each step and 8 tokens. What lies outside x becomes zero.
__global__ void arrange_x(const MmaParams p) {
  const int step = blockIdx.x, octet = blockIdx.y, token = 8 * octet + threadIdx.x / 16;
  const int group = STEP_GROUPS * step + threadIdx.x / 4 % 4, chunk = threadIdx.x % 4;
  let_dependents_start();
  wait_for_inputs();
  const Element* own = p.x + (int64_t(token) * p.weight.groups + group) * GROUP + 8 * chunk;
  p.arranged[int64_t(octet / OCTETS) * p.steps() + step]
      .at[chunk][octet % OCTETS][threadIdx.x / 4] =
      token < p.tokens && group < p.weight.groups ? Eight::load(own) : Eight();
}

// A code in the second byte of the float 2^15 makes it 2^15 + code. That takes one instruction,
// where a conversion takes four times as long, and the offset takes the 2^15 away again.
__device__ __forceinline__ uint32_t unpack_pair(uint32_t codes, int first, Affine affine) {
  const float offset = fmaf(affine.scale, -0x1p15f, affine.offset);
  const auto weight = [&](int byte) {
    return fmaf(__uint_as_float(__byte_perm(codes, 0x47000000, 0x7404 | byte << 4)), affine.scale,
                offset);
  };
  return pack_pair(weight(first), weight(first + 1));
}

// A lane's groups in one step: in each tile, those of row l / 4 and of the row 8 below.
struct StepOfW {
  Group<TYPE> at[TILES][2];

  __device__ __forceinline__ void load(const QuantizedMatrix& weight, int step) {
    const Planes<TYPE> planes(weight);
    const int lane = threadIdx.x % WARP_SIZE;
    const int group = min(STEP_GROUPS * step + lane % 4, weight.groups - 1);
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      const uint32_t row = min(int(blockIdx.x * 16 * TILES + 8 * i + lane / 4), weight.rows - 1);
      at[i / 2][i % 2] = planes.load(row * weight.groups + group);
    }
  }

  // Weights 4 i to 4 i + 3 of the lane's two groups.
  __device__ __forceinline__ FragmentA fragment(int tile, int i) const {
    FragmentA a;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const Group<TYPE>& group = at[tile][n % 2];
      a.regs[n] = unpack_pair(group.codes(i), n / 2 * 2, group.affine(4 * i));
    }
    return a;
  }
};

using BlockSums = Sums[TILES * OCTETS];

__device__ __forceinline__ void multiply(BlockSums& sums, const StepOfW& w, const StepOfX& x) {
#pragma unroll
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    Eight b[OCTETS];
#pragma unroll
    for (int o = 0; o < OCTETS; ++o) b[o] = x.at[chunk][o][threadIdx.x % WARP_SIZE];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const FragmentA a = w.fragment(tile, 2 * chunk + half);
#pragma unroll
        for (int o = 0; o < OCTETS; ++o) {
          multiply_add<Element>(sums[tile * OCTETS + o], a, b[o].words[2 * half],
                                b[o].words[2 * half + 1]);
        }
      }
    }
  }
}

// In rounds of as many fragments as give each thread one output. The order is fixed.
__device__ __forceinline__ void add_up_warps(const MmaParams& p, const BlockSums& sums) {
  constexpr int AT_ONCE = THREADS / 128, PITCH = 20;  // padded against bank conflicts
  __shared__ float parts[WARPS][AT_ONCE][8][PITCH];
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int first = 0; first < TILES * OCTETS; first += AT_ONCE) {
    if (first > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < 4 * AT_ONCE; ++i) {
      if (first + i / 4 >= TILES * OCTETS) break;
      parts[warp][i / 4][lane % 4 * 2 + i % 2][lane / 4 + i % 4 / 2 * 8] =
          sums[first + i / 4].at[i % 4];
    }
    __syncthreads();

    const int own = threadIdx.x / 128, fragment = first + own;
    const int row = (blockIdx.x * TILES + fragment / OCTETS) * 16 + threadIdx.x % 16;
    const int token = blockIdx.y * TOKENS + fragment % OCTETS * 8 + threadIdx.x / 16 % 8;
    if (fragment >= TILES * OCTETS || row >= p.weight.rows || token >= p.tokens) continue;
    float total = p.bias ? to_float(p.bias[row]) : 0;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) total += parts[w][own][token % 8][row % 16];
    p.out[token * p.out_stride + row] = from_float<OUTPUT>(total);
  }
}

__global__ void __launch_bounds__(THREADS, RESIDENT) quantized_mma(const MmaParams p) {
  const int warp = threadIdx.x / WARP_SIZE, steps = p.steps();
  let_dependents_start();
  StepOfW next;  // is always one step ahead, and at first ahead of x too
  next.load(p.weight, warp);
  wait_for_inputs();

  BlockSums sums = {};
#pragma unroll 1
  for (int step = warp; step < steps; step += WARPS) {
    const StepOfW current = next;
    if (step + WARPS < steps) next.load(p.weight, step + WARPS);
    multiply(sums, current, p.arranged[int64_t(blockIdx.y) * steps + step]);
  }
  add_up_warps(p, sums);
}

EXPORT int launch(const MmaParams* p, cudaStream_t stream) {
  const int token_tiles = ceil_div(p->tokens, TOKENS);
  const LaunchShape arranging = {dim3(p->steps(), token_tiles * OCTETS), dim3(ARRANGING_THREADS)};
  if (const cudaError_t error = launch_dependent(arrange_x, arranging, stream, *p)) return error;
  const dim3 grid(ceil_div(p->weight.rows, 16 * TILES), token_tiles);
  return launch_dependent(quantized_mma, {grid, dim3(THREADS)}, stream, *p);
}
