#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int D = 32;

// q and dout are queries x D, k and v are keys x D, and q is already scaled. The queries belong to
// the last tokens, under a causal mask. lse and delta have one float for each query.
struct Inputs {
  const float *q, *k, *v, *dout, *lse, *delta;
  int queries, keys;
};

// One warp takes one query, and a lane one dimension.
__global__ void by_queries(Inputs in, float* dq, float* dk, float* dv) {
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
    // TODO: move these two sums to a second kernel, where they can stay in registers.
    atomicAdd(&dk[key * D + d], ds * q);
    atomicAdd(&dv[key * D + d], p * dout);
  }
  dq[query * D + d] = my_dq;
}

extern "C" void backward(const float* q, const float* k, const float* v, const float* dout,
                         const float* lse, const float* delta, float* dq, float* dk, float* dv,
                         int queries, int keys) {
  const Inputs in = {q, k, v, dout, lse, delta, queries, keys};
  cudaMemset(dk, 0, keys * D * sizeof(float));
  cudaMemset(dv, 0, keys * D * sizeof(float));
  by_queries<<<queries, D>>>(in, dq, dk, dv);
}
