#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr float EPS = 1e-5f;

__device__ float silu(float x) { return x / (1 + expf(-x)); }

// With n = rms_norm(x) * gain, out[r] = silu(w[r] . n) * (w[rows + r] . n). w is 2 rows x cols:
// the gate's matrix, and then the up's. scratch has room for cols + 2 rows values.
#ifdef STARTER
// TODO: one kernel, in which a warp takes one output, reads x once, and needs no scratch.
__global__ void norm_kernel(const float* x, const float* gain, float* n, int cols) {
  float squares = 0;
  for (int col = threadIdx.x; col < cols; col += 32) squares += x[col] * x[col];
  const float scale = rsqrtf(sum_over_lanes<32>(squares) / cols + EPS);
  for (int col = threadIdx.x; col < cols; col += 32) n[col] = x[col] * gain[col] * scale;
}

__global__ void gemv_kernel(const float* w, const float* n, float* sums, int cols) {
  float sum = 0;
  for (int col = threadIdx.x; col < cols; col += 32) sum += w[blockIdx.x * cols + col] * n[col];
  sum = sum_over_lanes<32>(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void swiglu_kernel(const float* sums, float* out, int rows) {
  out[blockIdx.x] = silu(sums[blockIdx.x]) * sums[rows + blockIdx.x];
}
#else
__global__ void gate_up_kernel(const float* x, const float* gain, const float* w, float* out,
                               int rows, int cols) {
  const int row = blockIdx.x;
  float squares = 0, gate = 0, up = 0;
  for (int col = threadIdx.x; col < cols; col += 32) {
    const float value = x[col], gained = value * gain[col];
    squares += value * value;
    gate += w[row * cols + col] * gained;
    up += w[(rows + row) * cols + col] * gained;
  }
  const float scale = rsqrtf(sum_over_lanes<32>(squares) / cols + EPS);
  gate = sum_over_lanes<32>(gate), up = sum_over_lanes<32>(up);
  if (threadIdx.x == 0) out[row] = silu(scale * gate) * (scale * up);
}
#endif

extern "C" void gate_up(const float* x, const float* gain, const float* w, float* out,
                        float* scratch, int rows, int cols) {
#ifdef STARTER
  norm_kernel<<<1, 32>>>(x, gain, scratch, cols);
  gemv_kernel<<<2 * rows, 32>>>(w, scratch, scratch + cols, cols);
  swiglu_kernel<<<rows, 1>>>(scratch + cols, out, rows);
#else
  gate_up_kernel<<<rows, 32>>>(x, gain, w, out, rows, cols);
#endif
}
