#include <math.h>

constexpr int D = 32, RUN = 16;

// scores is sequences x capacity: each key's dot product with its sequence's query, and -inf from
// the sequence's length on. pool is pages x page_size x D, and table has capacity / page_size
// entries for each sequence. One warp takes a run of 16 keys, with a lane for each dimension.
__global__ void scores_kernel(const float* q, const float* pool, const int* table,
                              const int* lengths, float* scores, int capacity, int page_size) {
  const int sequence = blockIdx.y, first = blockIdx.x * RUN, lane = threadIdx.x;
  const int length = lengths[sequence];
  const float query = q[sequence * D + lane];
#ifndef STARTER

  const int* own_pages = table + sequence * (capacity / page_size);
  const int page = first < length ? own_pages[first / page_size] : 0;
#endif

  for (int token = first; token < first + RUN; ++token) {
#ifdef STARTER
    // TODO: this is where the key would be in a contiguous cache, and not every token has one.
    const int row = sequence * capacity + token;
    float dot = query * pool[row * D + lane];
#else
    const int row = page * page_size + token % page_size;
    float dot = token < length ? query * pool[row * D + lane] : 0;
#endif
    for (int bit = 16; bit > 0; bit /= 2) dot += __shfl_xor_sync(0xffffffff, dot, bit);
    if (lane == 0) scores[sequence * capacity + token] = token < length ? dot : -INFINITY;
  }
}

extern "C" void paged_scores(const float* q, const float* pool, const int* table,
                             const int* lengths, float* scores, int sequences, int capacity,
                             int page_size) {
  const dim3 grid(capacity / RUN, sequences);
  scores_kernel<<<grid, D>>>(q, pool, table, lengths, scores, capacity, page_size);
}
