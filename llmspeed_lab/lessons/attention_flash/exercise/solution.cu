#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int D = 32;

// q and out are queries x D, k and v are keys x D, and q is already scaled. The queries belong to
// the last tokens, under a causal mask. One warp takes one query, and a lane one dimension.
__global__ void attend_kernel(const float* q, const float* k, const float* v, float* out,
                              int queries, int keys) {
  const int query = blockIdx.x, d = threadIdx.x;
  const int last_seen = keys - queries + query;
  const float my_q = q[query * D + d];

#ifdef STARTER
  // TODO: one loop, over only the keys that this query sees.
  float top = -INFINITY;
  for (int key = 0; key < keys; ++key) {
    const float score = sum_over_lanes<32>(my_q * k[key * D + d]);
    if (key <= last_seen) top = fmaxf(top, score);
  }
  float sum = 0, total = 0;
  for (int key = 0; key < keys; ++key) {
    const float score = sum_over_lanes<32>(my_q * k[key * D + d]);
    const float weight = key <= last_seen ? expf(score - top) : 0;
    sum += weight;
    total += weight * v[key * D + d];
  }
#else
  float top = -INFINITY, sum = 0, total = 0;
  for (int key = 0; key <= last_seen; ++key) {
    const float score = sum_over_lanes<32>(my_q * k[key * D + d]);
    const float new_top = fmaxf(top, score);
    const float correction = expf(top - new_top), weight = expf(score - new_top);
    sum = sum * correction + weight;
    total = total * correction + weight * v[key * D + d];
    top = new_top;
  }
#endif
  out[query * D + d] = total / sum;
}

extern "C" void attend(const float* q, const float* k, const float* v, float* out, int queries,
                       int keys) {
  attend_kernel<<<queries, D>>>(q, k, v, out, queries, keys);
}
