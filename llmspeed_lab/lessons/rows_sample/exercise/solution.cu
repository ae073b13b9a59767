#include "attention/softmax.cuh"  // max_over_lanes<32>

// tokens[row] = a draw from softmax(logits / temperature), among the tokens whose probability is
// at least min_p times the largest. logits and their Gumbel noise are rows x cols. One warp takes
// one row.
__global__ void min_p_kernel(const float* logits, const float* noise, int* tokens, int cols,
                             float temperature, float min_p) {
  logits += blockIdx.x * cols;
  noise += blockIdx.x * cols;
  const int lane = threadIdx.x;

#ifdef STARTER
  // TODO: find the floor that a token has to reach, and race those that do.
  int winner = 0;
#else
  float top = -INFINITY;
  for (int col = lane; col < cols; col += 32) top = fmaxf(top, logits[col]);
  top = max_over_lanes<32>(top);

  float best = -INFINITY;
  int winner = 0;
  for (int col = lane; col < cols; col += 32) {
    const float log_weight = (logits[col] - top) / temperature;
    if (log_weight < logf(min_p)) continue;
    const float score = log_weight + noise[col];
    if (score > best) best = score, winner = col;
  }
  for (int half = 16; half > 0; half /= 2) {
    const float their_best = __shfl_xor_sync(~0u, best, half);
    const int their_winner = __shfl_xor_sync(~0u, winner, half);
    if (their_best > best) best = their_best, winner = their_winner;
  }
#endif

  if (lane == 0) tokens[blockIdx.x] = winner;
}

extern "C" void min_p_sample(const float* logits, const float* noise, int* tokens, int rows,
                             int cols, float temperature, float min_p) {
  min_p_kernel<<<rows, 32>>>(logits, noise, tokens, cols, temperature, min_p);
}
