// gemm/coalesced: the naive kernel, with threadIdx.x and threadIdx.y swapped.
//
// The 32 lanes of a warp differ in threadIdx.x, and memory serves a warp in 32-byte sectors. With
// the lanes along a row of the output, they all read the same element of a (one sector) and 32
// neighbours in b (four sectors in FP32), where lanes down a column touched 32 sectors of a.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 11_coalesced.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16
*/
#include "params.cuh"

constexpr int SIDE = 32;

__global__ void gemm_coalesced(const GemmParams p) {
  const int blocks_across = ceil_div(p.n, SIDE);
  const int row = blockIdx.x / blocks_across * SIDE + threadIdx.y;
  const int col = blockIdx.x % blocks_across * SIDE + threadIdx.x;
  if (row >= p.m || col >= p.n) return;

  float sum = 0;
  for (int i = 0; i < p.k; ++i) {
    const float a = to_float(p.a(row, i));
    const float b = to_float(p.b(i, col));
    sum += a * b;
  }
  store_result(p, row, col, sum);
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const dim3 grid(ceil_div(p->m, SIDE) * ceil_div(p->n, SIDE));
  const dim3 block(SIDE, SIDE);
  gemm_coalesced<<<grid, block, 0, stream>>>(*p);
  return cudaGetLastError();
}
