// kv_cache/fp8: keys and values in one byte each, and a scale for every token and head.
//
// A row of HEAD_DIM values is stored as value = scale * e4m3 + shift. The shift is the row's mean,
// because e4m3's steps are finest around zero, and the scale puts the farthest value on +-448. A
// SYMMETRIC cache has no shift. Both kernels only stream memory, so what matters is that a lane
// moves 16 bytes at a time, and has several such loads in flight.
//
// Tunables: ROWS, the tokens per lane. HEAD_DIM is 64, 128 or 256, which the host has checked.
// Shared memory: none. The lanes of a row find its range with shuffles.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 41_fp8.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DHEAD_DIM=128 -DSYMMETRIC=0 -DROWS=4
*/
#include <float.h>

#include "../attention/block_table.cuh"
#include "../attention/params.cuh"
#include "../attention/softmax.cuh"
#include "../common/e4m3.cuh"

constexpr int THREADS = 256;
constexpr int LANE_VALUES = 8, ROW_LANES = HEAD_DIM / LANE_VALUES;
constexpr int PASS_TOKENS = THREADS / ROW_LANES, BLOCK_TOKENS = ROWS * PASS_TOKENS;
constexpr int FACTORS = SYMMETRIC ? 1 : 2;  // the scale, and then the shift

#ifdef PAGE_ID  // new tokens go into pages, by a block table of this type: see attention/paged
constexpr bool IS_PAGED = true;
using PageId = PAGE_ID;
#else
constexpr bool IS_PAGED = false;
using PageId = int;
#endif

using Bytes = Vector<uint16_t, LANE_VALUES / 2>;

// families/attention/kv_cache/call.py packs the same fields.
struct CacheParams {
  Heads<const Element> in;
  Heads<Element> out;
  Heads<uint16_t> pairs;  // of e4m3 values
  Heads<float> factors;
  const int64_t* positions;  // where each sequence's tokens go; null for the cache's start
  int batch, heads, tokens, capacity;
  int quantizes, dequantizes;
  BlockTable<PageId> table;
};

// The tokens of one head that this lane has a part of, PASS_TOKENS apart.
struct Share {
  int sequence, head, first_token, col;

  __device__ __forceinline__ explicit Share(const CacheParams& p) {
    const unsigned tiles = ceil_div(p.tokens, BLOCK_TOKENS), index = blockIdx.x / tiles;
    sequence = index / p.heads;
    head = index % p.heads;
    first_token = blockIdx.x % tiles * BLOCK_TOKENS + threadIdx.x / ROW_LANES;
    col = threadIdx.x % ROW_LANES * LANE_VALUES;
  }

  __device__ __forceinline__ int token(int row) const { return first_token + row * PASS_TOKENS; }

  template <class T>
  __device__ __forceinline__ T* in(const Heads<T>& tensor, int token, int col) const {
    return &tensor.matrix(sequence, head)(token, 0) + col;
  }
};

struct Range {
  float scale, shift;
};

__device__ __forceinline__ float half_distance(float x, float shift) {
  return fmaf(x, 0.5f, -0.5f * shift);
}

// Rounding can carry a value just past the largest Element, where it should stay finite.
__device__ __forceinline__ float saturated(float x) {
  constexpr float LARGEST = is_bf16<Element> ? 0x1.fep127f : 65504;
  return fabsf(x) > LARGEST ? copysignf(LARGEST, x) : x;
}

// A row that holds NaN or an infinity gets NaN for its scale, and so comes back as NaN throughout.
__device__ __forceinline__ Range range_of(const Vector<float, LANE_VALUES>& x) {
  float share = 0;
#pragma unroll
  for (int i = 0; i < LANE_VALUES; ++i) share = fmaf(x.at[i], 1.0f / HEAD_DIM, share);
  const float shift = SYMMETRIC ? 0 : sum_over_lanes<ROW_LANES>(share);

  float reach = 0;  // half the largest distance from the shift, since the whole might overflow
#pragma unroll
  for (int i = 0; i < LANE_VALUES; ++i) reach = fmaxf(reach, fabsf(half_distance(x.at[i], shift)));
  reach = max_over_lanes<ROW_LANES>(fabsf(share) <= FLT_MAX ? reach : INFINITY);
  const float scale = fmaxf(reach * (2 / E4M3_MAX), FLT_MIN);  // never 0: it is divided by
  return reach == INFINITY ? Range{NAN, 0} : Range{scale, shift};
}

__global__ void __launch_bounds__(THREADS) kv_quantize(const CacheParams p) {
  const Share share(p);
  // Lanes past the last token read it again, because every lane has to join the shuffles.
  Vector<Element, LANE_VALUES> loaded[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int token = min(share.token(row), p.tokens - 1);
    loaded[row] = vector_at<LANE_VALUES>(share.in(p.in, token, share.col));
  }
  const int64_t start = p.positions ? p.positions[share.sequence] : 0;

#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const Vector<float, LANE_VALUES> x = to_float(loaded[row]);
    const auto [scale, shift] = range_of(x);
    const float inverse = __fdividef(2, scale);
    Bytes bytes;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i += 2) {
      bytes.at[i / 2] = to_e4m3_pair(half_distance(x.at[i], shift) * inverse,
                                     half_distance(x.at[i + 1], shift) * inverse);
    }

    const int token = share.token(row);
    if (token >= p.tokens || start < -token || start >= p.capacity - token) continue;
    Share to = share;
    int place = start + token;
    if constexpr (IS_PAGED) {
      const PageId page = p.table.id_of(share.sequence, place);
      if (page < 0 || page >= p.table.pages) continue;
      to.sequence = page, place = p.table.slot_of(place);
    }
    vector_at<LANE_VALUES / 2>(to.in(p.pairs, place, share.col / 2)) = bytes;
    const int factor = share.col / LANE_VALUES;
    if (factor < FACTORS) *to.in(p.factors, place, factor) = factor ? shift : scale;
  }
}

__global__ void __launch_bounds__(THREADS) kv_dequantize(const CacheParams p) {
  const Share share(p);
  Bytes loaded[ROWS];
  Vector<float, FACTORS> factors[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int token = min(share.token(row), p.tokens - 1);
    loaded[row] = vector_at<LANE_VALUES / 2>(share.in(p.pairs, token, share.col / 2));
    factors[row] = vector_at<FACTORS>(share.in(p.factors, token, 0));
  }

#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const float scale = factors[row].at[0], shift = SYMMETRIC ? 0 : factors[row].at[FACTORS - 1];
    Vector<float, LANE_VALUES> x;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i += 2) {
      const float2 pair =
          __half22float2(same_bits_as<__half2>(e4m3_pair_to_fp16(loaded[row].at[i / 2])));
      x.at[i] = saturated(fmaf(pair.x, scale, shift));
      x.at[i + 1] = saturated(fmaf(pair.y, scale, shift));
    }
    const Vector<Element, LANE_VALUES> rounded = from_float<Element>(x);
    if (share.token(row) >= p.tokens) continue;
    vector_at<LANE_VALUES>(share.in(p.out, share.token(row), share.col)) = rounded;
  }
}

EXPORT int launch(const CacheParams* p, cudaStream_t stream) {
  const int blocks = p->batch * p->heads * ceil_div(p->tokens, BLOCK_TOKENS);
  if (p->quantizes) kv_quantize<<<blocks, THREADS, 0, stream>>>(*p);
  if (p->dequantizes) kv_dequantize<<<blocks, THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
