#include "attention/softmax.cuh"  // sum_over_lanes<32>

constexpr int WIDTH = 64, PER_LANE = WIDTH / 32;

// out = x + w x, where w is WIDTH x WIDTH. One warp takes one row.
__global__ void layer_kernel(const float* w, const float* x, float* out) {
  const int row = blockIdx.x, lane = threadIdx.x;
#ifdef STARTER
  // TODO: let the next kernel start, load what no kernel writes, and only then wait.
  float sum = 0;
  const float residual = x[row];
  for (int i = 0; i < PER_LANE; ++i) sum += w[row * WIDTH + 32 * i + lane] * x[32 * i + lane];
#else
  cudaTriggerProgrammaticLaunchCompletion();
  float weights[PER_LANE];
  for (int i = 0; i < PER_LANE; ++i) weights[i] = w[row * WIDTH + 32 * i + lane];
  cudaGridDependencySynchronize();

  float sum = 0;
  const float residual = x[row];
  for (int i = 0; i < PER_LANE; ++i) sum += weights[i] * x[32 * i + lane];
#endif
  sum = sum_over_lanes<32>(sum);
  if (lane == 0) out[row] = residual + sum;
}

// Each layer takes the row of `out` that the one before has written, and is a dependent launch.
extern "C" void layers(const float* w, const float* x, float* out, int count) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(WIDTH), dim3(32), 0, nullptr, &early, 1};
  for (int layer = 0; layer < count; ++layer) {
    const float* input = layer == 0 ? x : out + (layer - 1) * WIDTH;
    cudaLaunchKernelEx(&config, layer_kernel, w + layer * WIDTH * WIDTH, input,
                       out + layer * WIDTH);
  }
}
