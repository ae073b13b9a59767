// Adds a layer's result to the residual stream, and normalises the sum for the next layer.
//
// It is rows/rms_norm with a residual in FP32. A model's first token gathers activations in the
// tens of thousands, which its last layers cancel again. Rounded to 16 bits after every addition,
// they would leave more error in the logits than all other roundings together.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     70_add_norm.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DVECTORS=2
*/
#include "../rows/reduce.cuh"

constexpr int MAX_THREADS = 512;
using Four = Packed<Element, 4>;

// engine/kernels/add_norm.py packs the same fields.
struct AddNormParams {
  Element* x;             // the layer's result, which the normalised sum replaces
  const float* residual;  // null before the first layer
  float* sum;             // which may be `residual`
  const Element* gain;
  int tokens, width;  // which is a multiple of 8
  float eps;
};

__device__ __forceinline__ int col_of(int v) { return 4 * (v * blockDim.x + threadIdx.x); }

__global__ void __launch_bounds__(MAX_THREADS) add_norm(const AddNormParams p) {
  const int64_t row = int64_t(blockIdx.x) * p.width;
  wait_for_inputs();
  let_dependents_start();

  Four x[VECTORS] = {}, gains[VECTORS] = {};
  Vector<float, 4> sums[VECTORS] = {};
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    if (col_of(v) >= p.width) continue;
    x[v] = Four::load(p.x + row + col_of(v)), gains[v] = Four::load(p.gain + col_of(v));
    if (p.residual) sums[v] = vector_at<4>(p.residual + row + col_of(v));
  }

  RowSum squares;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const Vector<float, 4> addend = x[v].floats();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[v].at[i] += addend.at[i];
      squares.value += sums[v].at[i] * sums[v].at[i];
    }
    if (col_of(v) < p.width) vector_at<4>(p.sum + row + col_of(v)) = sums[v];
  }

  const float scale = rsqrtf(over_block(squares).value / p.width + p.eps);
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    Vector<float, 4> y = gains[v].floats();
#pragma unroll
    for (int i = 0; i < 4; ++i) y.at[i] *= sums[v].at[i] * scale;
    if (col_of(v) < p.width) vector_at<4>(p.x + row + col_of(v)) = from_float<Element>(y);
  }
}

EXPORT int launch(const AddNormParams* p, cudaStream_t stream) {
  const int warps = ceil_div(p->width, 4 * VECTORS * WARP_SIZE);
  return launch_dependent(add_norm, {dim3(p->tokens), dim3(warps * WARP_SIZE)}, stream, *p);
}
