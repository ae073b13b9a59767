#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int D = 32;

// scores[j] = q . keys[j] for each j < length. keys has room for n_ctx rows of D values, and those
// from `length` on hold rubbish. One warp takes one key.
#ifdef STARTER
__global__ void score_kernel(const float* q, const float* keys, float* scores) {
  const int j = blockIdx.x, lane = threadIdx.x;
#else
__global__ void score_kernel(const float* q, const float* keys, float* scores, const int* length) {
  const int j = blockIdx.x, lane = threadIdx.x;
  if (j >= *length) return;
#endif
  const float score = sum_over_lanes<32>(q[lane] * keys[j * D + lane]);
  if (lane == 0) scores[j] = score;
}

#ifndef STARTER
// A kernel of its own, so that it starts only once every block has read the length.
__global__ void advance_kernel(int* length) { *length += 1; }

#endif
// Every replay has the same arguments. `length` points to device memory, and a step must leave it
// larger by one.
extern "C" void step(const float* q, const float* keys, float* scores, int* length,
                     int length_when_recorded, int n_ctx) {
#ifdef STARTER
  // TODO: this grid is right only for the step that was recorded, and nothing moves *length on.
  score_kernel<<<length_when_recorded, D>>>(q, keys, scores);
#else
  score_kernel<<<n_ctx, D>>>(q, keys, scores, length);
  advance_kernel<<<1, 1>>>(length);
#endif
}
