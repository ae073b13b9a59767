// attention/naive: the formula, one kernel per step.
//
// Scores, softmax, weighted sum. Between the kernels, every score of every head waits in global
// memory as FP32: the workspace is [batch, heads, q_len, kv_len], and grows with the square of the
// length.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 20_naive.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16
*/
#include "params.cuh"
#include "softmax.cuh"

constexpr int THREADS = 256;

// A "row" is one query of one head, numbered through the whole batch.
__host__ __device__ __forceinline__ int64_t count_rows(const AttentionParams& p) {
  return int64_t(p.batch) * p.heads * p.q_len;
}

__device__ __forceinline__ float* scores_of(const AttentionParams& p, int64_t row) {
  return static_cast<float*>(p.workspace) + row * p.kv_len;
}

__device__ __forceinline__ int64_t thread_number() {
  return int64_t(blockIdx.x) * THREADS + threadIdx.x;
}

// One thread per score.
__global__ void compute_scores(const AttentionParams p) {
  const int64_t row = thread_number() / p.kv_len;
  if (row >= count_rows(p)) return;
  const Head head = find_head(p, row / p.q_len);
  const int query = row % p.q_len, key = thread_number() % p.kv_len;

  float score = -INFINITY;  // exp turns this into a weight of exactly 0
  if (head.sees(query, key)) {
    float dot = 0;
    for (int d = 0; d < p.head_dim; ++d) {
      const float q = to_float(head.q(query, d));
      const float k = to_float(head.k(key, d));
      dot += q * k;
    }
    score = dot * p.scale;
  }
  scores_of(p, row)[key] = score;
}

// One warp per row, in place. Subtracting the row's maximum changes no weight, but keeps every
// exponent at or below 0, where exp cannot overflow.
__global__ void softmax_rows(const AttentionParams p) {
  const int64_t row = thread_number() / WARP_SIZE;
  if (row >= count_rows(p)) return;
  float* scores = scores_of(p, row);
  const int lane = threadIdx.x % WARP_SIZE;

  float row_max = -INFINITY;
  for (int key = lane; key < p.kv_len; key += WARP_SIZE) row_max = fmaxf(row_max, scores[key]);
  const float shift = shift_for(max_over_lanes<WARP_SIZE>(row_max));

  float row_sum = 0;
  for (int key = lane; key < p.kv_len; key += WARP_SIZE) row_sum += expf(scores[key] - shift);
  const float normalizer = normalizer_for(sum_over_lanes<WARP_SIZE>(row_sum));

  for (int key = lane; key < p.kv_len; key += WARP_SIZE) {
    scores[key] = expf(scores[key] - shift) * normalizer;
  }
}

// One thread per output.
__global__ void weigh_values(const AttentionParams p) {
  const int64_t row = thread_number() / p.head_dim;
  if (row >= count_rows(p)) return;
  const Head head = find_head(p, row / p.q_len);
  const int query = row % p.q_len, d = thread_number() % p.head_dim;
  const float* weights = scores_of(p, row);

  float sum = 0;
  for (int key = head.first_key; key < head.end_key; ++key) {
    const float weight = weights[key];
    const float v = to_float(head.v(key, d));
    sum += weight * v;
  }
  head.out(query, d) = from_float<Element>(sum);
}

EXPORT int launch(const AttentionParams* p, cudaStream_t stream) {
  const int64_t rows = count_rows(*p);
  if (p->kv_len > 0) {
    compute_scores<<<ceil_div(rows * p->kv_len, THREADS), THREADS, 0, stream>>>(*p);
    softmax_rows<<<ceil_div(rows * WARP_SIZE, THREADS), THREADS, 0, stream>>>(*p);
  }
  weigh_values<<<ceil_div(rows * p->head_dim, THREADS), THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
