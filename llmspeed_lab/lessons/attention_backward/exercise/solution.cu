#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int D = 32;

// q and dout are queries x D, k and v are keys x D, and q is already scaled. The queries belong to
// the last tokens, under a causal mask. lse and delta have one float for each query.
struct Inputs {
  const float *q, *k, *v, *dout, *lse, *delta;
  int queries, keys;
};

// One warp takes one query, and a lane one dimension.
#ifdef STARTER
__global__ void by_queries(Inputs in, float* dq, float* dk, float* dv) {
#else
__global__ void by_queries(Inputs in, float* dq) {
#endif
  const int query = blockIdx.x, d = threadIdx.x;
  const int last_seen = in.keys - in.queries + query;
  const float q = in.q[query * D + d], dout = in.dout[query * D + d];
  const float lse = in.lse[query], delta = in.delta[query];

  float my_dq = 0;
  for (int key = 0; key <= last_seen; ++key) {
    const float k = in.k[key * D + d], v = in.v[key * D + d];
    const float p = expf(sum_over_lanes<32>(q * k) - lse);
    const float ds = p * (sum_over_lanes<32>(dout * v) - delta);
    my_dq += ds * k;
#ifdef STARTER
    // TODO: move these two sums to a second kernel, where they can stay in registers.
    atomicAdd(&dk[key * D + d], ds * q);
    atomicAdd(&dv[key * D + d], p * dout);
#endif
  }
  dq[query * D + d] = my_dq;
}

#ifndef STARTER
// The mirror image. lse and delta still belong to the queries, so now they change at every step.
__global__ void by_keys(Inputs in, float* dk, float* dv) {
  const int key = blockIdx.x, d = threadIdx.x;
  const int first_to_see = max(key - (in.keys - in.queries), 0);
  const float k = in.k[key * D + d], v = in.v[key * D + d];

  float my_dk = 0, my_dv = 0;
  for (int query = first_to_see; query < in.queries; ++query) {
    const float q = in.q[query * D + d], dout = in.dout[query * D + d];
    const float p = expf(sum_over_lanes<32>(q * k) - in.lse[query]);
    const float ds = p * (sum_over_lanes<32>(dout * v) - in.delta[query]);
    my_dk += ds * q;
    my_dv += p * dout;
  }
  dk[key * D + d] = my_dk;
  dv[key * D + d] = my_dv;
}

#endif
extern "C" void backward(const float* q, const float* k, const float* v, const float* dout,
                         const float* lse, const float* delta, float* dq, float* dk, float* dv,
                         int queries, int keys) {
  const Inputs in = {q, k, v, dout, lse, delta, queries, keys};
#ifdef STARTER
  cudaMemset(dk, 0, keys * D * sizeof(float));
  cudaMemset(dv, 0, keys * D * sizeof(float));
  by_queries<<<queries, D>>>(in, dq, dk, dv);
#else
  by_queries<<<queries, D>>>(in, dq);
  by_keys<<<keys, D>>>(in, dk, dv);
#endif
}
