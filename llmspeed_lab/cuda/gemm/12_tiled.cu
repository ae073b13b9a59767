// gemm/tiled: a block shares what it reads.
//
// All the threads in a row of a block need the same row of a, and all those in a column the same
// column of b. So the block walks along k one TILE x TILE square at a time: each thread fetches one
// element of a and one of b into shared memory, and then uses 2 * TILE of them. Global memory is
// asked for TILE times fewer elements.
//
// Tunable: TILE. Shared memory: two FP32 tiles, 8 KB at TILE = 32.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 12_tiled.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DTILE=32
*/
#include "params.cuh"

constexpr int THREADS = TILE * TILE;

__global__ void __launch_bounds__(THREADS) gemm_tiled(const GemmParams p) {
  __shared__ float a_tile[TILE][TILE];
  __shared__ float b_tile[TILE][TILE];

  const int x = threadIdx.x, y = threadIdx.y;
  const int blocks_across = ceil_div(p.n, TILE);
  const int row = blockIdx.x / blocks_across * TILE + y;
  const int col = blockIdx.x % blocks_across * TILE + x;

  // A thread outside the output cannot leave early: the others need the elements that it loads.
  float sum = 0;
  for (int k = 0; k < p.k; k += TILE) {
    // Past an edge the tiles hold zeros, which add nothing to a sum.
    a_tile[y][x] = row < p.m && k + x < p.k ? to_float(p.a(row, k + x)) : 0;
    b_tile[y][x] = k + y < p.k && col < p.n ? to_float(p.b(k + y, col)) : 0;
    __syncthreads();  // both tiles are complete

#pragma unroll
    for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();  // nobody is still reading them
  }
  if (row < p.m && col < p.n) store_result(p, row, col, sum);
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const dim3 grid(ceil_div(p->m, TILE) * ceil_div(p->n, TILE));
  const dim3 block(TILE, TILE);
  gemm_tiled<<<grid, block, 0, stream>>>(*p);
  return cudaGetLastError();
}
