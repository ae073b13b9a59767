#include <math.h>

#ifdef STARTER
constexpr int LANES = 32, MAX_WIDTH = 1024;
#else
constexpr int LANES = 32, MAX_WIDTH = 1024, PER_LANE = MAX_WIDTH / LANES;
#endif

// out = weight * x / sqrt(mean(x * x) + eps), row by row. x and out are rows x width, with a width
// of at most MAX_WIDTH. One warp takes one row.
__global__ void rms_norm_kernel(const float* x, const float* weight, float* out, int width,
                                float eps) {
  x += blockIdx.x * width;
  out += blockIdx.x * width;
  const int lane = threadIdx.x;

#ifdef STARTER
  float squares = 0;
  for (int col = lane; col < width; col += LANES) squares += x[col] * x[col];
  // TODO: this lane has seen only its own columns.
#else
  // The loops have a fixed length, so that they unroll and `kept` can live in registers.
  float kept[PER_LANE], squares = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    const int col = i * LANES + lane;
    kept[i] = col < width ? x[col] : 0;
    squares += kept[i] * kept[i];
  }
  for (int bit = LANES / 2; bit > 0; bit /= 2) squares += __shfl_xor_sync(~0u, squares, bit);
#endif
  const float factor = 1 / sqrtf(squares / width + eps);

#ifdef STARTER
  // TODO: x has been loaded before.
  for (int col = lane; col < width; col += LANES) out[col] = weight[col] * x[col] * factor;
#else
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    const int col = i * LANES + lane;
    if (col < width) out[col] = weight[col] * kept[i] * factor;
  }
#endif
}

extern "C" void rms_norm(const float* x, const float* weight, float* out, int rows, int width,
                         float eps) {
  rms_norm_kernel<<<rows, LANES>>>(x, weight, out, width, eps);
}
