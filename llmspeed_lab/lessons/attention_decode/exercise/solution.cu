#include <math.h>

constexpr int D = 128, LANES = 32, PER_LANE = D / LANES;

// parts is queries x splits x D: the attention over each split's keys alone. lse is queries x
// splits: the log of the sum of exp(score) over those keys. An empty split has an lse of -inf, and
// its part was never written. One warp takes one query.
__global__ void merge_kernel(const float* parts, const float* lse, float* out, int splits) {
  const int query = blockIdx.x, lane = threadIdx.x;
#ifdef STARTER
  const auto column = [=](int i) { return lane * PER_LANE + i; };  // TODO: count the sectors.

  // TODO: the splits do not all weigh the same, and some are empty.
#else
  const auto column = [=](int i) { return i * LANES + lane; };

  float top = -INFINITY;
  for (int split = 0; split < splits; ++split) top = fmaxf(top, lse[query * splits + split]);

#endif
  float sum = 0, totals[PER_LANE] = {};
  for (int row = query * splits; row < (query + 1) * splits; ++row) {
#ifdef STARTER
    const float weight = 1;
#else
    const float own = lse[row];
    if (own == -INFINITY) continue;  // a weight of 0 would not do: 0 * NaN is NaN
    const float weight = expf(own - top);
#endif
    sum += weight;
    for (int i = 0; i < PER_LANE; ++i) totals[i] += weight * parts[row * D + column(i)];
  }
#ifdef STARTER
  for (int i = 0; i < PER_LANE; ++i) out[query * D + column(i)] = totals[i] / sum;
#else
  for (int i = 0; i < PER_LANE; ++i) out[query * D + column(i)] = sum > 0 ? totals[i] / sum : 0;
#endif
}

extern "C" void merge(const float* parts, const float* lse, float* out, int queries, int splits) {
  merge_kernel<<<queries, LANES>>>(parts, lse, out, splits);
}
