#include <math.h>

constexpr int LANES = 32, MAX_WIDTH = 1024, PER_LANE = MAX_WIDTH / LANES;

// out = weight * x / sqrt(mean(x * x) + eps), row by row. x and out are rows x width, with a width
// of at most MAX_WIDTH. One warp takes one row.
__global__ void rms_norm_kernel(const float* x, const float* weight, float* out, int width,
                                float eps) {
  x += blockIdx.x * width;
  out += blockIdx.x * width;
  const int lane = threadIdx.x;

  // The loops have a fixed length, so that they unroll and `kept` can live in registers.
  float kept[PER_LANE], squares = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    const int col = i * LANES + lane;
    kept[i] = col < width ? x[col] : 0;
    squares += kept[i] * kept[i];
  }
  for (int bit = LANES / 2; bit > 0; bit /= 2) squares += __shfl_xor_sync(~0u, squares, bit);
  const float factor = 1 / sqrtf(squares / width + eps);

#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    const int col = i * LANES + lane;
    if (col < width) out[col] = weight[col] * kept[i] * factor;
  }
}

extern "C" void rms_norm(const float* x, const float* weight, float* out, int rows, int width,
                         float eps) {
  rms_norm_kernel<<<rows, LANES>>>(x, weight, out, width, eps);
}
