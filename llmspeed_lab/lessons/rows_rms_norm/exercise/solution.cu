#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int MAX_COLS = 256;
constexpr float EPS = 1e-6f;

__device__ float silu(float x) { return x / (1 + expf(-x)); }

// out = rms_norm(x * silu(gate)) * weight. weight has cols <= MAX_COLS elements, and the others
// are rows x cols. One warp takes one row.
#ifdef STARTER
// TODO: make these two kernels one, and keep x * silu(gate) in registers.
__global__ void gate_kernel(const float* x, const float* gate, float* out, int cols) {
  const int first = blockIdx.x * cols;
  for (int col = threadIdx.x; col < cols; col += 32) {
    out[first + col] = x[first + col] * silu(gate[first + col]);
  }
}

__global__ void norm_kernel(const float* weight, float* out, int cols) {
  const int first = blockIdx.x * cols;
  float squares = 0;
  for (int col = threadIdx.x; col < cols; col += 32) squares += out[first + col] * out[first + col];
  const float scale = rsqrtf(sum_over_lanes<32>(squares) / cols + EPS);
  for (int col = threadIdx.x; col < cols; col += 32) out[first + col] *= scale * weight[col];
}
#else
__global__ void gated_norm_kernel(const float* x, const float* gate, const float* weight,
                                  float* out, int cols) {
  const int first = blockIdx.x * cols;
  float gated[MAX_COLS / 32], squares = 0;
#pragma unroll
  for (int i = 0; i < MAX_COLS / 32; ++i) {
    const int col = 32 * i + threadIdx.x;
    gated[i] = col < cols ? x[first + col] * silu(gate[first + col]) : 0;
    squares += gated[i] * gated[i];
  }
  const float scale = rsqrtf(sum_over_lanes<32>(squares) / cols + EPS);
#pragma unroll
  for (int i = 0; i < MAX_COLS / 32; ++i) {
    const int col = 32 * i + threadIdx.x;
    if (col < cols) out[first + col] = gated[i] * scale * weight[col];
  }
}
#endif

extern "C" void gated_norm(const float* x, const float* gate, const float* weight, float* out,
                           int rows, int cols) {
#ifdef STARTER
  gate_kernel<<<rows, 32>>>(x, gate, out, cols);
  norm_kernel<<<rows, 32>>>(weight, out, cols);
#else
  gated_norm_kernel<<<rows, 32>>>(x, gate, weight, out, cols);
#endif
}
