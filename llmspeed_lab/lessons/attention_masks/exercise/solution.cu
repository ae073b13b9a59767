#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int D = 32, TILE = 8;

// q, k, v and out are tokens x D, and q is already scaled. The tokens are those of several
// sequences, end to end, and position[i] is where token i stands in its own: 0, 1, 2, 0, 1, ...
// A query sees the latest `window` tokens of its sequence, itself included.
struct Inputs {
  const float *q, *k, *v;
  const int* position;
  int tokens, window;
};

// The earliest key that a query sees.
__device__ int first_key_of(const Inputs& in, int query) {
#ifdef STARTER
  return 0;  // TODO: that is the causal mask of one long sequence.
#else
  return query - min(in.position[query], in.window - 1);
#endif
}

// A block takes TILE queries, a warp one of them, and a lane one dimension.
__global__ void attention(Inputs in, float* out) {
  __shared__ float keys[TILE][D], values[TILE][D];
  const int row = threadIdx.y, d = threadIdx.x, first_query = blockIdx.x * TILE;
  const int query = min(first_query + row, in.tokens - 1);  // spare warps still help to load
  const int first_seen = first_key_of(in, query);
  const float q = in.q[query * D + d];

#ifdef STARTER
  // TODO: leave out the tiles of which this block's queries see nothing.
  const int start = 0, end = in.tokens;
#else
  // The same for the whole block, since all its warps must meet at the barriers.
  const int start = first_key_of(in, first_query), end = min(first_query + TILE, in.tokens);
#endif
  float top = -INFINITY, sum = 0, result = 0;
  for (int first_key = start; first_key < end; first_key += TILE) {
    if (first_key + row < end) {
      keys[row][d] = in.k[(first_key + row) * D + d];
      values[row][d] = in.v[(first_key + row) * D + d];
    }
    __syncthreads();
    for (int j = 0; j < TILE; ++j) {
      if (first_key + j < first_seen || first_key + j > query) continue;
      const float score = sum_over_lanes<32>(q * keys[j][d]), new_top = fmaxf(top, score);
      const float correction = expf(top - new_top), weight = expf(score - new_top);
      sum = sum * correction + weight;
      result = result * correction + weight * values[j][d];
      top = new_top;
    }
    __syncthreads();
  }
  if (first_query + row < in.tokens) out[query * D + d] = result / sum;
}

extern "C" void attend(const float* q, const float* k, const float* v, const int* position,
                       float* out, int tokens, int window) {
  attention<<<(tokens + TILE - 1) / TILE, dim3(D, TILE)>>>({q, k, v, position, tokens, window},
                                                           out);
}
