// attention/decode: one query per head, where all that counts is to read the cache once, and fast.
//
// With one query there are no tiles of queries to spread over the GPU, so the keys are split: over
// blocks, and within a block over warps. Each part keeps its own maximum and sum, and they merge at
// the end. Up to 8 query heads that share a key head go through its keys together, as the rows of
// one fragment. No two warps want the same key, so none passes through shared memory on its way in.
//
// Tunables: WARPS; STEP, the keys that a warp loads at once; and RESIDENT, the blocks that have to
// fit on a multiprocessor. The number of splits is an argument.
// Shared memory: each warp's result, 4 KB with HEAD_DIM 128.
// Registers: at that size, 64 for 16 keys and values of 16 bits, and 32 outputs per thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     42_decode.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128 -DCACHE=0 \
     -DWARPS=8 -DSTEP=32 -DRESIDENT=1
*/
#include <float.h>

#include "cache_reader.cuh"
#include "params.cuh"
#include "partial_attention.cuh"
#if ARCH >= 90
#include "../hopper/async_ptx.cuh"
#include "../hopper/cluster_launch.cuh"
#endif

constexpr int THREADS = WARPS * WARP_SIZE, MERGING_THREADS = 256;
constexpr int HEADS = 8;             // per block
constexpr int QUADS = HEAD_DIM / 4;  // threads that merge one query, four outputs each

// CACHE is 0 for keys and values in Element, and otherwise the floats that an FP8 token has: 1 for
// a scale, 2 for a scale and a shift.
constexpr bool IS_FP8 = CACHE > 0;
using Operand = OperandOf<IS_FP8>::Type;
using KeyPart = RowPart<HEAD_DIM, 4, IS_FP8>;    // lane l has key l / 4 of every 8
using ValuePart = RowPart<HEAD_DIM, 8, IS_FP8>;  // and the two neighbours from key 2 (l % 4) on

// families/attention/decode/call.py packs the same fields. FP8 rows are described as half as many
// Elements.
struct DecodeParams {
  AttentionParams attention;  // its workspace is a Partial for each query and split
  Heads<const float> k_factors, v_factors;
  int splits;
};

__device__ __forceinline__ int lane_row() { return threadIdx.x % WARP_SIZE / 4; }
__device__ __forceinline__ int lane_pair() { return threadIdx.x % 4; }

// Scores have a head in each row, and outputs have one in each column.
__device__ __forceinline__ float from_row_to_column(float value, int e) {
  return __shfl_sync(ALL_LANES, value, 4 * (2 * lane_pair() + e));
}

// The lane's part of one head's query, in the order in which it will have the keys.
struct Query {
  uint32_t pairs[KeyPart::VALUES / 2];
  float unit = 1, total = 0;  // for FP8: what `pairs` are in units of, and the sum of the row

  __device__ __forceinline__ explicit Query(const Element* row) {
    Vector<float, 8> x[KeyPart::VALUES / 8];
    float largest = 0;
#pragma unroll
    for (int i = 0; i < KeyPart::VALUES; ++i) {
      if (i % 8 == 0) x[i / 8] = to_float(vector_at<8>(row + KeyPart::column_of(lane_pair(), i)));
      largest = fmaxf(largest, fabsf(x[i / 8].at[i % 8]));
      total += x[i / 8].at[i % 8];
    }
    if constexpr (IS_FP8) {
      // A power of two, which brings a BF16 query into FP16's range and changes none of its bits.
      const uint32_t bits = same_bits_as<uint32_t>(fmaxf(max_over_lanes<4>(largest), 0x1p-100f));
      unit = same_bits_as<float>(bits & 0x7f800000) * 0x1p-14f;
      total = sum_over_lanes<4>(total);
    }
    const float inverse = 1 / unit;
#pragma unroll
    for (int i = 0; i < KeyPart::VALUES; i += 2) {
      pairs[i / 2] =
          pack_pair<Operand>(x[i / 8].at[i % 8] * inverse, x[i / 8].at[i % 8 + 1] * inverse);
    }
  }
};

// A lane's share of STEP keys and values. Past the end it reads the last one again, never padding.
struct Step {
  using Factors = Vector<float, IS_FP8 ? CACHE : 1>;
  static constexpr int OWN = STEP / 4;  // the keys whose scores and values this lane has

  KeyPart keys[STEP / 8];
  ValuePart values[OWN];
  Factors k_factors[OWN], v_factors[OWN];

  static __device__ __forceinline__ int own_key(int i) {
    return i / 2 * 8 + 2 * lane_pair() + i % 2;
  }

  __device__ __forceinline__ Step(const Head& head, const Matrix<const float>& all_k_factors,
                                  const Matrix<const float>& all_v_factors, int first, int end) {
#pragma unroll
    for (int j = 0; j < STEP / 8; ++j) {
      keys[j].load(&head.k(min(first + 8 * j + lane_row(), end - 1), 0), lane_pair());
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      const int key = min(first + own_key(i), end - 1);
      values[i].load(&head.v(key, 0), lane_row());
      if constexpr (IS_FP8) {
        k_factors[i] = reinterpret_cast<const Factors&>(all_k_factors(key, 0));
        v_factors[i] = reinterpret_cast<const Factors&>(all_v_factors(key, 0));
      }
    }
  }

  static __device__ __forceinline__ float scale_of(const Factors& factors) { return factors.at[0]; }
  static __device__ __forceinline__ float shift_of(const Factors& factors) {
    return CACHE == 2 ? factors.at[CACHE / 2] : 0;
  }
};

// A warp's attention over its keys so far.
struct Running {
  Sums outputs[HEAD_DIM / 16] = {};  // transposed, so that 8 heads fill a fragment
  float max = -INFINITY, sum = 0;
  // For FP8. A weight carries its value's scale, as a share of the largest so far, and the values'
  // shifts are added up by themselves.
  float largest_scale = FLT_MIN, shifts = 0;
  static constexpr float HEADROOM = 0x1p14f;  // which keeps small weights out of FP16's subnormals

  __device__ __forceinline__ void take(const Step& step, const Query& q, float scale, int seen) {
    float scores[Step::OWN];
#pragma unroll
    for (int j = 0; j < STEP / 8; ++j) {
      Sums dots = {};  // whose lower 8 rows go unused
#pragma unroll
      for (int i = 0; i < KeyPart::VALUES; i += 4) {
        const FragmentA queries = {{q.pairs[i / 2], 0, q.pairs[i / 2 + 1], 0}};
        multiply_add<Operand>(dots, queries, step.keys[j].pair(i), step.keys[j].pair(i + 2));
      }
      scores[2 * j] = dots.at[0], scores[2 * j + 1] = dots.at[1];
    }
#pragma unroll
    for (int i = 0; i < Step::OWN; ++i) {
      if constexpr (IS_FP8) {  // q . (scale * key + shift) = scale * (q . key) + shift * sum(q)
        const Step::Factors& key = step.k_factors[i];
        scores[i] = scores[i] * q.unit * Step::scale_of(key) + Step::shift_of(key) * q.total;
      }
      scores[i] = Step::own_key(i) < seen ? __fmul_rn(scores[i], scale) : -INFINITY;
    }
    make_weights(scores, step);
    add_values(scores, step);
  }

  __device__ __forceinline__ void store(Partial<HEAD_DIM> (&partials)[HEADS]) const {
    const float all_sum = sum_over_lanes<4>(sum), all_shifts = sum_over_lanes<4>(shifts);
    const float unit = IS_FP8 ? largest_scale / HEADROOM : 1;
    if (lane_pair() == 0) partials[lane_row()].max = max, partials[lane_row()].sum = all_sum;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const float shift = from_row_to_column(all_shifts, e);
#pragma unroll
      for (int i = 0; i < ValuePart::VALUES; i += 4) {
        Vector<float, 4> four;
#pragma unroll
        for (int n = 0; n < 4; ++n)
          four.at[n] = outputs[(i + n) / 2].at[n % 2 * 2 + e] * unit + shift;
        // In the lanes' order, which has no bank conflicts. write_result() undoes it.
        vector_at<4>(&partials[2 * lane_pair() + e].outputs[8 * i + 4 * lane_row()]) = four;
      }
    }
  }

 private:
  __device__ __forceinline__ void make_weights(float (&scores)[Step::OWN], const Step& step) {
    float new_max = max, new_scale = largest_scale;
#pragma unroll
    for (int i = 0; i < Step::OWN; ++i) {
      new_max = fmaxf(new_max, scores[i]);
      if constexpr (IS_FP8) new_scale = fmaxf(new_scale, Step::scale_of(step.v_factors[i]));
    }
    new_max = max_over_lanes<4>(new_max);
    float correction = ptx::exp2(max - shift_for(new_max));
    max = new_max;
    sum *= correction;
    if constexpr (IS_FP8) {
      new_scale = max_over_lanes<4>(new_scale);
      shifts *= correction;
      correction *= __fdividef(largest_scale, new_scale);
      largest_scale = new_scale;
    }
    const float by_column[2] = {from_row_to_column(correction, 0),
                                from_row_to_column(correction, 1)};
#pragma unroll
    for (int i = 0; i < HEAD_DIM / 4; ++i) outputs[i / 4].at[i % 4] *= by_column[i % 2];

#pragma unroll
    for (int i = 0; i < Step::OWN; ++i) {
      scores[i] = ptx::exp2(scores[i] - shift_for(max));
      sum += scores[i];
      if constexpr (IS_FP8) {
        shifts += scores[i] * Step::shift_of(step.v_factors[i]);
        scores[i] *= __fdividef(Step::scale_of(step.v_factors[i]), largest_scale) * HEADROOM;
      }
    }
  }

  // outputs^T += values^T @ weights^T. A register of values^T holds one column of two keys.
  __device__ __forceinline__ void add_values(const float (&weights)[Step::OWN], const Step& step) {
#pragma unroll
    for (int key = 0; key < Step::OWN; key += 4) {
      const uint32_t first = pack_pair<Operand>(weights[key], weights[key + 1]);
      const uint32_t second = pack_pair<Operand>(weights[key + 2], weights[key + 3]);
#pragma unroll
      for (int i = 0; i < ValuePart::VALUES; i += 2) {
        FragmentA values;
#pragma unroll
        for (int n = 0; n < 4; n += 2) {
          const uint32_t even = step.values[key + n].pair(i),
                         odd = step.values[key + n + 1].pair(i);
          values.regs[n] = __byte_perm(even, odd, 0x5410);      // the two low halves
          values.regs[n + 1] = __byte_perm(even, odd, 0x7632);  // and the two high ones
        }
        multiply_add<Operand>(outputs[i / 2], values, first, second);
      }
    }
  }
};

// Queries are numbered through the whole batch, as for find_head().
__device__ __forceinline__ void write_result(const AttentionParams& p, int query, Merged merged,
                                             int quad) {
  const int col = ValuePart::column_of(quad % 8, quad / 8 * 4);
#pragma unroll
  for (int i = 0; i < 4; ++i) merged.outputs.at[i] *= normalizer_for(merged.sum);
  const Matrix<Element> out = p.out.matrix(query / p.heads, query % p.heads);
  store_vector(out, 0, col, 1, HEAD_DIM, from_float<Element>(merged.outputs));
  if (p.lse && quad == 0) p.lse[query] = merged.max * LN_2 + logf(merged.sum);
}

// Such short kernels gain much by starting while the one before them ends, as they can from sm_90.
__device__ __forceinline__ void follow_previous_kernel() {
#if ARCH >= 90
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
#endif
}

using WarpResults = Partial<HEAD_DIM>[WARPS][HEADS];

// One block for each split of the keys, and each HEADS queries that share them.
__global__ void __launch_bounds__(THREADS, RESIDENT) attention_decode(const DecodeParams decode) {
  const AttentionParams& p = decode.attention;
  const unsigned group = p.heads / p.kv_heads, tiles = ceil_div(group, HEADS);
  const unsigned tile = blockIdx.x % tiles, split = blockIdx.x / tiles % decode.splits;
  const unsigned kv_index = blockIdx.x / tiles / decode.splits;
  const int first_query = kv_index * group + tile * HEADS,
            queries = min(HEADS, int(group - tile * HEADS));
  const int sequence = kv_index / p.kv_heads, kv_head = kv_index % p.kv_heads;
  follow_previous_kernel();

  // Each sequence splits the keys that it really has, in whole steps.
  const Head head = find_head(p, first_query);
  const int last_end = head.end_key_of(0);
  const int keys_per_split =
      ceil_div(ceil_div(max(last_end - head.first_key, 0), STEP), decode.splits) * STEP;
  const int start = head.first_key + split * keys_per_split,
            end = min(start + keys_per_split, last_end);

  const Query q(head.q.data + min(lane_row(), queries - 1) * p.q.head_stride);
  const Matrix<const float> k_factors = decode.k_factors.matrix(sequence, kv_head);
  const Matrix<const float> v_factors = decode.v_factors.matrix(sequence, kv_head);
  const int warp = threadIdx.x / WARP_SIZE;
  Running running;
#pragma unroll 1
  for (int first = start + warp * STEP; first < end; first += WARPS * STEP) {
    running.take(Step(head, k_factors, v_factors, first, end), q, p.scale * LOG2_E, end - first);
  }

  WarpResults& results = shared_memory<WarpResults>();
  running.store(results[warp]);
  __syncthreads();
  for (int i = threadIdx.x; i < queries * QUADS; i += THREADS) {
    const int query = first_query + i / QUADS, quad = i % QUADS;
    Merged merged;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) merged.add(results[w][i / QUADS], quad);
    if (decode.splits == 1) {
      write_result(p, query, merged, quad);
    } else {
      merged.store(
          static_cast<Partial<HEAD_DIM>*>(p.workspace)[int64_t(query) * decode.splits + split],
          quad);
    }
  }
}

using TeamResults = Partial<HEAD_DIM>[MERGING_THREADS / QUADS];

// One block per query. Teams of threads take the splits in turn, and the first merges the teams.
__global__ void __launch_bounds__(MERGING_THREADS) merge_splits(const DecodeParams decode) {
  constexpr int TEAMS = MERGING_THREADS / QUADS;
  const AttentionParams& p = decode.attention;
  const Partial<HEAD_DIM>* parts =
      static_cast<Partial<HEAD_DIM>*>(p.workspace) + int64_t(blockIdx.x) * decode.splits;
  const int team = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
  follow_previous_kernel();

  TeamResults& results = shared_memory<TeamResults>();
  Merged merged;
#pragma unroll 4
  for (int split = team; split < decode.splits; split += TEAMS) merged.add(parts[split], quad);
  merged.store(results[team], quad);
  __syncthreads();
  if (team > 0) return;
#pragma unroll
  for (int other = 1; other < TEAMS; ++other) merged.add(results[other], quad);
  write_result(p, blockIdx.x, merged, quad);
}

template <class Shared>
cudaError_t start(void (*kernel)(DecodeParams), int blocks, int threads, cudaStream_t stream,
                  const DecodeParams& decode) {
#if ARCH >= 90
  return launch_clusters<Shared>(kernel, blocks, 1, threads, true, stream, decode);
#else
  return launch_with_shared<Shared>(kernel, blocks, threads, stream, decode);
#endif
}

EXPORT int launch(const DecodeParams* decode, cudaStream_t stream) {
  const AttentionParams& p = decode->attention;
  const int blocks = p.batch * p.kv_heads * ceil_div(p.heads / p.kv_heads, HEADS) * decode->splits;
  const cudaError_t error = start<WarpResults>(attention_decode, blocks, THREADS, stream, *decode);
  if (error || decode->splits == 1) return error;
  return start<TeamResults>(merge_splits, p.batch * p.heads, MERGING_THREADS, stream, *decode);
}
