// weights/blocks: x @ W.T for one or a few rows of x, with W in GGUF's blocks of 4 to 8 bits.
//
// It is token/fused's stream of weights, with a quarter of the bytes. That leaves only about five
// instructions for each weight, too few to turn it into a float. So the products stay integers: a
// thread turns its 32 values of x into 16-bit integers once, dp2a multiplies two codes by two of
// them and adds, and the scales are applied once to a group's sum:
//
//   sum((scale * code + offset) * x) = scale * step * sum(code * integer) + offset * sum(x)
//
// Tunables: THREADS; GROUPS, those of a row that a thread takes; ROWS of W and TOKENS of x for a
// block; RESIDENT, the blocks that have to fit on a multiprocessor. OVERLAP and the epilogues are
// the engine's, as in token/72_project.cu.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     75_blocks.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K -DEPILOGUE=PLAIN
   -DTHREADS=128 -DGROUPS=1 -DROWS=16 -DTOKENS=1 -DRESIDENT=3 -DOVERLAP=2
*/
#include "../common/dependent_launch.cuh"
#include "../token/row_sums.cuh"
#include "types.cuh"

using Fused = RowSums<EPILOGUE, THREADS, ROWS, TOKENS>;

// families/weights/blocks.py packs the same fields.
struct BlocksParams {
  QuantizedMatrix weight;
  const Element* x;  // contiguous
  LinearEnd end;
  int tokens;
};

// 32 values of x, each as step * an integer. The largest becomes 32,767, so none is off by more
// than 2^-16 of that: less than FP16 itself rounds it.
struct Activations {
  int pairs[GROUP / 2];
  float step, sums[TYPE::SCALES];

  __device__ __forceinline__ void set(const float (&x)[GROUP]) {
    constexpr float ROUNDER = 0x1.8p23f;  // a sum with it has the nearest integer in its low bits
    float largest = 0x1p-100f;
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll
    for (int i = 0; i < GROUP; ++i) {
      largest = fmaxf(largest, fabsf(x[i]));
      sums[i * TYPE::SCALES / GROUP] += x[i];
    }
    step = largest / 32767;
    const float inverse = __frcp_rn(step);
#pragma unroll
    for (int pair = 0; pair < GROUP / 2; ++pair) {
      const int i = pair / 8 * 16 + pair % 8;  // in the order of the codes' bytes
      pairs[pair] = __byte_perm(__float_as_uint(fmaf(x[i], inverse, ROUNDER)),
                                __float_as_uint(fmaf(x[i + 8], inverse, ROUNDER)), 0x5410);
    }
  }
};

// dp2a takes signed bytes, so codes of eight bits are moved down by 128.
constexpr uint32_t LOWERED = TYPE::BITS == 8 ? 128 : 0;

__device__ __forceinline__ float dot(const Group<TYPE>& group, const Activations& x, float sum) {
  constexpr int WORDS = GROUP / 4 / TYPE::SCALES;  // of codes that share a scale
#pragma unroll
  for (int part = 0; part < TYPE::SCALES; ++part) {
    int products = 0;
#pragma unroll
    for (int i = part * WORDS; i < (part + 1) * WORDS; ++i) {
      const int codes = group.quarter(i % 4).codes(i / 4) ^ LOWERED * 0x01010101;
      products = __dp2a_hi(x.pairs[2 * i + 1], codes, __dp2a_lo(x.pairs[2 * i], codes, products));
    }
    auto [scale, offset] = group.scales.affine(4 * part * WORDS);
    if (LOWERED) offset += LOWERED * scale;
    sum = fmaf(scale, x.step * products, fmaf(offset, x.sums[part], sum));
  }
  return sum;
}

// A group's values of x, times the norm's gains if there is a norm. Past the row's end, zeros.
__device__ __forceinline__ Activations read_x(const BlocksParams& p, int token, int group,
                                              float& squares) {
  using Eight = Packed<Element, 8>;
  const bool is_inside = group < p.weight.groups;
  const Element* own = p.x + (int64_t(min(token, p.tokens - 1)) * p.weight.groups + group) * GROUP;
  Eight loaded[GROUP / 8] = {}, gains[GROUP / 8] = {};
#pragma unroll
  for (int v = 0; v < GROUP / 8; ++v) {
    if (is_inside) loaded[v] = Eight::load(own + 8 * v);
    if (is_inside && Fused::HAS_NORM) gains[v] = Eight::load(p.end.gain + group * GROUP + 8 * v);
  }
  float values[GROUP];
#pragma unroll
  for (int v = 0; v < GROUP / 8; ++v) {
    const Vector<float, 8> x = Fused::gained(loaded[v], gains[v], squares);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[8 * v + i] = x.at[i];
  }
  Activations activations;
  activations.set(values);
  return activations;
}

__global__ void __launch_bounds__(THREADS, RESIDENT) quantized_rows(const BlocksParams p) {
  if (OVERLAP > 0) let_dependents_start();
  if (OVERLAP == 1) wait_for_inputs();

  // Nothing ever writes to the weights, so they can be on their way before x is ready.
  const Planes<TYPE> planes(p.weight);
  Group<TYPE> weights[GROUPS][ROWS];
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const uint32_t group = min(int(g * THREADS + threadIdx.x), p.weight.groups - 1);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      weights[g][r] = planes.load(uint32_t(Fused::row_of(p.end, r)) * p.weight.groups + group);
    }
  }
  if (OVERLAP == 2) wait_for_inputs();

  Fused fused(p.end, p.tokens);
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    Activations x[TOKENS];
#pragma unroll
    for (int t = 0; t < TOKENS; ++t) {
      x[t] = read_x(p, blockIdx.y * TOKENS + t, g * THREADS + threadIdx.x, fused.squares);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int t = 0; t < TOKENS; ++t) fused.sum(r, t) = dot(weights[g][r], x[t], fused.sum(r, t));
    }
  }
  fused.store(p.end, p.weight.groups * GROUP);
}

EXPORT int launch(const BlocksParams* p, cudaStream_t stream) {
  const dim3 grid(ceil_div(p->end.outputs, Fused::OUTPUTS), ceil_div(p->tokens, TOKENS));
  return launch_dependent(quantized_rows, {grid, dim3(THREADS)}, stream, *p, OVERLAP > 0);
}
