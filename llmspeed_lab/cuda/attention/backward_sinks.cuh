// The gradient of the sinks. A sink is a score whose value is zero, so its dP is zero too, and its
// dS is -P * delta. The passes need not know of it, for the forward's lse already includes it.
#pragma once
#include "backward_pass.cuh"

// One block per head, which adds its rows in a fixed order.
template <int THREADS>
__global__ void __launch_bounds__(THREADS) attention_sink_gradients(const BackwardParams p) {
  __shared__ float of_warps[THREADS / WARP_SIZE];
  const AttentionParams& a = p.forward;
  const int head = blockIdx.x;
  const float sink = a.sinks[head];

  float sum = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < a.batch * a.q_len; i += THREADS) {
    const RowTerms terms = p.row_terms()[(i / a.q_len * a.heads + head) * a.q_len + i % a.q_len];
    sum -= weight_of(sink, 1, terms.lse) * terms.delta;
  }
  sum = sum_over_lanes<WARP_SIZE>(sum);
  if (threadIdx.x % WARP_SIZE == 0) of_warps[threadIdx.x / WARP_SIZE] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < THREADS / WARP_SIZE; ++warp) sum += of_warps[warp];
  p.grad_sinks[head] = sum;
}

template <int THREADS = 512>
void launch_sink_gradients(const BackwardParams& p, cudaStream_t stream) {
  attention_sink_gradients<THREADS><<<p.forward.heads, THREADS, 0, stream>>>(p);
}
