// rows/sum: the sum of each row, in FP32. Many threads have to agree on one number.
//
// A block takes a row, and each of its threads first adds up a share of it. The three kernels
// differ only in how those THREADS partial sums become one.
//
// Tunable: METHOD. 0 is atomics, 1 a tree in shared memory, and 2 warp shuffles.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 03_sum.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DMETHOD=2
*/
#include "../common/launch.cuh"
#include "../common/matrix.cuh"

constexpr int THREADS = 128, WARPS = THREADS / WARP_SIZE;
constexpr int WIDTH = 16 / sizeof(Element);

// families/rows/stages/sum.py packs the same fields.
struct SumParams {
  Matrix<const Element> x;
  float* sums;
  int rows, cols;
};

// Neighbouring threads read neighbouring vectors, and then all move on together.
__device__ __forceinline__ float partial_sum(const SumParams& p, int row) {
  float sum = 0;
  for (int col = threadIdx.x * WIDTH; col < p.cols; col += THREADS * WIDTH) {
    const Vector<float, WIDTH> x = to_float(load_vector<WIDTH>(p.x, row, col, p.rows, p.cols));
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) sum += x.at[i];
  }
  return sum;
}

// The additions to one address wait in line, in an order that changes from run to run.
__global__ void sum_by_atomics(const SumParams p) {
  const int row = blockIdx.x;
  if (threadIdx.x == 0) p.sums[row] = 0;
  __syncthreads();
  atomicAdd(&p.sums[row], partial_sum(p, row));
}

// At each level, half of the threads that are left add in the other half's sums.
__global__ void sum_by_tree(const SumParams p) {
  __shared__ float sums[THREADS];
  const int row = blockIdx.x, thread = threadIdx.x;
  sums[thread] = partial_sum(p, row);
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[thread] += sums[thread + half];
  }
  if (thread == 0) p.sums[row] = sums[0];
}

// The same tree within a warp, whose lanes can read each other's registers.
__device__ __forceinline__ float warp_sum(float sum) {
#pragma unroll
  for (int half = WARP_SIZE / 2; half > 0; half /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, half);
  return sum;
}

// Only one sum for each warp passes through shared memory, and one barrier is enough.
__global__ void sum_by_shuffles(const SumParams p) {
  __shared__ float warp_sums[WARPS];
  const int row = blockIdx.x, warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  const float sum = warp_sum(partial_sum(p, row));
  if (lane == 0) warp_sums[warp] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  float total = 0;
  for (int w = 0; w < WARPS; ++w) total += warp_sums[w];
  p.sums[row] = total;
}

EXPORT int launch(const SumParams* p, cudaStream_t stream) {
  if (METHOD == 0) sum_by_atomics<<<p->rows, THREADS, 0, stream>>>(*p);
  if (METHOD == 1) sum_by_tree<<<p->rows, THREADS, 0, stream>>>(*p);
  if (METHOD == 2) sum_by_shuffles<<<p->rows, THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
