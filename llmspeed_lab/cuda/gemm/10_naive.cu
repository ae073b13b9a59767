// gemm/naive: one thread per output.
//
// The output is cut into 32x32 tiles. Each tile gets a block of 32x32 threads, and each thread
// walks along one row of a and down one column of b, reading both straight from global memory.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 10_naive.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16
*/
#include "params.cuh"

constexpr int SIDE = 32;

__global__ void gemm_naive(const GemmParams p) {
  const int blocks_across = ceil_div(p.n, SIDE);
  const int row = blockIdx.x / blocks_across * SIDE + threadIdx.x;
  const int col = blockIdx.x % blocks_across * SIDE + threadIdx.y;
  if (row >= p.m || col >= p.n) return;  // tiles on the edge reach past it

  float sum = 0;
  for (int i = 0; i < p.k; ++i) {
    const float a = to_float(p.a(row, i));
    const float b = to_float(p.b(i, col));
    sum += a * b;
  }
  store_result(p, row, col, sum);
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  // The tiles are numbered along grid.x alone, because grid.y stops at 65,535.
  const dim3 grid(ceil_div(p->m, SIDE) * ceil_div(p->n, SIDE));
  const dim3 block(SIDE, SIDE);
  gemm_naive<<<grid, block, 0, stream>>>(*p);
  return cudaGetLastError();
}
