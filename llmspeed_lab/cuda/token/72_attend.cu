// One token's attention over a short cache, with the heads' norm, RoPE and the cache's write fused.
//
// A few hundred keys are too few bytes to matter: what counts is the number of trips to memory that
// follow one another. So a block takes a whole query head and merges with no other, the new key and
// value come from registers, and the old ones are on their way before the query is known.
//
// Tunables: THREADS; KEYS, those that a team of lanes loads at once; OVERLAP as in 72_project.cu.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     72_attend.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128 \
     -DTHREADS=512 -DKEYS=4 -DOVERLAP=2
*/
#include "../common/dependent_launch.cuh"
#include "rope.cuh"
#include "stream.cuh"

// A team of LANES lanes holds a head, eight values each.
constexpr int LANES = Rope<HEAD_DIM>::LANES, TEAMS = THREADS / LANES, WARPS = THREADS / WARP_SIZE;
using Eight = Packed<Element, 8>;
using Values = Vector<float, 8>;

// engine/kernels/attend.py packs the same fields.
struct AttendParams {
  const Element* qkv;
  const int64_t* position;  // at least 1, since a prompt came first
  Element* out;
  Rotation rotation;
  LayerCache cache;
  int heads, kv_heads;
  float scale;
};

__device__ __forceinline__ float dot(const Values& q, const Values& k) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) sum += q.at[i] * k.at[i];
  return sum_over_lanes<LANES>(sum);
}

// Among the teams of a warp, lane by lane.
template <class Merge>
__device__ __forceinline__ float over_teams(float value, Merge merge) {
#pragma unroll
  for (int bit = LANES; bit < WARP_SIZE; bit *= 2) {
    value = merge(value, __shfl_xor_sync(ALL_LANES, value, bit));
  }
  return value;
}

// A team's keys and values, TEAMS apart. Past the end it reads the last one again.
struct CachedTokens {
  Eight keys[KEYS], values[KEYS];

  __device__ __forceinline__ void load(const LayerCache& cache, int64_t start, int first, int end) {
#pragma unroll
    for (int i = 0; i < KEYS; ++i) {
      const int64_t offset = start + min(first + i * TEAMS, end - 1) * HEAD_DIM;
      keys[i] = load_once(cache.keys + offset), values[i] = load_once(cache.values + offset);
    }
  }
};

// The keys and values that do not fit in the registers at once.
__device__ __forceinline__ void prefetch_the_rest(const LayerCache& cache, int kv_head, int end) {
  constexpr int LINE = 128 / sizeof(Element);
  const int64_t start = cache.offset<HEAD_DIM>(kv_head, 0);
  for (int at = KEYS * TEAMS * HEAD_DIM + threadIdx.x * LINE; at < end * HEAD_DIM;
       at += THREADS * LINE) {
    prefetch_to_l2(cache.keys + start + at), prefetch_to_l2(cache.values + start + at);
  }
}

// The online softmax of one team. All the teams of a warp keep the same maximum.
struct Running {
  float max, sum;
  Values output;

  __device__ __forceinline__ void take(const CachedTokens& tokens, const Values& q, int left) {
    float scores[KEYS], new_max = max;
#pragma unroll
    for (int i = 0; i < KEYS; ++i) {
      const float score = dot(q, tokens.keys[i].floats());
      scores[i] = i * TEAMS < left ? score : -INFINITY;
      new_max = fmaxf(new_max, scores[i]);
    }
    new_max = over_teams(new_max, [](float a, float b) { return fmaxf(a, b); });
    const float correction = ptx::exp2(max - new_max);
    max = new_max, sum *= correction;
#pragma unroll
    for (float& each : output.at) each *= correction;
#pragma unroll
    for (int i = 0; i < KEYS; ++i) {
      const float probability = ptx::exp2(scores[i] - max);
      const Values value = tokens.values[i].floats();
      sum += probability;
#pragma unroll
      for (int j = 0; j < 8; ++j) output.at[j] += probability * value.at[j];
    }
  }

  __device__ __forceinline__ void merge_into(Element* out) {
    __shared__ __align__(32) float outputs[WARPS][HEAD_DIM], maxima[WARPS], sums[WARPS];
    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const auto add = [](float a, float b) { return a + b; };
    sum = over_teams(sum, add);
#pragma unroll
    for (float& each : output.at) each = over_teams(each, add);
    if (lane < LANES) vector_at<8>(&outputs[warp][8 * lane]) = output;
    if (lane == 0) maxima[warp] = max, sums[warp] = sum;
    __syncthreads();
    if (threadIdx.x >= HEAD_DIM) return;

    float numerator = 0, denominator = 0;
#pragma unroll
    for (float each : maxima) max = fmaxf(max, each);
#pragma unroll
    for (int w = 0; w < WARPS; ++w) {
      const float correction = ptx::exp2(maxima[w] - max);
      numerator += correction * outputs[w][threadIdx.x], denominator += correction * sums[w];
    }
    out[threadIdx.x] = from_float<Element>(__fdividef(numerator, denominator));
  }
};

__global__ void __launch_bounds__(THREADS, 1) attend(const AttendParams p) {
  const int head = blockIdx.x, group = p.heads / p.kv_heads, kv_head = head / group;
  const int team = threadIdx.x / LANES;
  if (OVERLAP > 0) let_dependents_start();
  if (OVERLAP == 1) wait_for_inputs();

  // All of this was written in earlier steps.
  const int position = *p.position;
  const Rope<HEAD_DIM> rope(p.rotation, position);
  const int64_t start = p.cache.offset<HEAD_DIM>(kv_head, 0) + rope.col;
  CachedTokens tokens;
  tokens.load(p.cache, start, team, position);
  const bool has_norm = p.rotation.q_gain;
  const Eight q_gain = has_norm ? Eight::load(p.rotation.q_gain + rope.col) : Eight();
  const Eight k_gain = has_norm ? Eight::load(p.rotation.k_gain + rope.col) : Eight();
  prefetch_the_rest(p.cache, kv_head, position);
  if (OVERLAP == 2) wait_for_inputs();

  const auto new_head = [&](int index) { return Eight::load(p.qkv + index * HEAD_DIM + rope.col); };
  const Eight query = new_head(head), key = new_head(p.heads + kv_head);
  const Eight value = new_head(p.heads + p.kv_heads + kv_head);
  Values q = query.floats(), k = key.floats();
  if (has_norm)
    q = rope.normalized(q, q_gain, p.rotation), k = rope.normalized(k, k_gain, p.rotation);
  const Vector<Element, 8> new_key = rope.rotated(k);
  q = to_float(rope.rotated(q));
#pragma unroll
  for (float& each : q.at) each *= p.scale * LOG2_E;
  if (team == 0 && head % group == 0) {
    vector_at<8>(p.cache.keys + start + position * HEAD_DIM) = new_key;
    vector_at<8>(p.cache.values + start + position * HEAD_DIM) = value.values();
  }

  // The first team starts with the new token.
  Running running = {dot(q, to_float(new_key)), 0, {}};
  if (team == 0) running.sum = 1, running.output = value.floats();
  for (int first = 0; first < position; first += KEYS * TEAMS) {
    if (first > 0) tokens.load(p.cache, start, first + team, position);
    running.take(tokens, q, position - first - team);
  }
  running.merge_into(p.out + head * HEAD_DIM);
}

EXPORT int launch(const AttendParams* p, cudaStream_t stream) {
  return launch_dependent(attend, {dim3(p->heads), dim3(THREADS)}, stream, *p, OVERLAP > 0);
}
