#include <float.h>

#include "attention/softmax.cuh"  // max_over_lanes<32>
#include "common/e4m3.cuh"        // to_e4m3_pair, E4M3_MAX, Vector, vector_at, to_float

constexpr int D = 128;

// x is tokens x D. The cache has a row of D / 2 pairs and a scale for each of its places, and the
// new tokens go to the places from `position` on. One warp takes one token.
__global__ void append_kernel(const __half* x, uint16_t* pairs, float* scales, int position) {
  const int token = blockIdx.x, lane = threadIdx.x, place = position + token;
#ifdef STARTER

  // TODO: a scale that suits this token, from one load per lane.
  const float scale = 1;
  for (int pair = lane; pair < D / 2; pair += 32) {
    const float low = to_float(x[token * D + 2 * pair]);
    const float high = to_float(x[token * D + 2 * pair + 1]);
    pairs[place * D / 2 + pair] = to_e4m3_pair(low / scale, high / scale);
  }
#else
  const Vector<float, 4> mine = to_float(vector_at<4>(x + token * D + 4 * lane));

  float top = 0;
  for (int i = 0; i < 4; ++i) top = fmaxf(top, fabsf(mine.at[i]));
  top = max_over_lanes<32>(top);
  const float scale = fmaxf(top / E4M3_MAX, FLT_MIN);  // a row of zeros must not give 0 / 0

  Vector<uint16_t, 2> narrow;
  for (int i = 0; i < 2; ++i) {
    narrow.at[i] = to_e4m3_pair(mine.at[2 * i] / scale, mine.at[2 * i + 1] / scale);
  }
  vector_at<2>(pairs + place * D / 2 + 2 * lane) = narrow;
#endif
  if (lane == 0) scales[place] = scale;
}

extern "C" void append(const __half* x, void* cache, float* scales, int tokens, int position) {
  append_kernel<<<tokens, 32>>>(x, static_cast<uint16_t*>(cache), scales, position);
}
