constexpr int RANK = 16, SIDE = 16, PATCH = 4, TILE = SIDE * PATCH;

// out (m x n) = a (m x RANK) @ b (RANK x n), all row-major. A block has SIDE x SIDE threads.
__global__ void low_rank_kernel(const float* a, const float* b, float* out, int m, int n) {
  __shared__ float a_tile[TILE][RANK], b_tile[RANK][TILE];
  const int x = threadIdx.x, y = threadIdx.y;
  const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  for (int e = y * SIDE + x; e < TILE * RANK; e += SIDE * SIDE) {
    const int row = top + e / RANK, col = left + e % TILE;
    a_tile[e / RANK][e % RANK] = row < m ? a[row * RANK + e % RANK] : 0;
    b_tile[e / TILE][e % TILE] = col < n ? b[e / TILE * n + col] : 0;
  }
  __syncthreads();

  // sums[i][j] belongs to row y + SIDE * i and column x + SIDE * j of the block's tile.
  float sums[PATCH][PATCH] = {};
#ifdef STARTER
  // TODO: the same sums, from a quarter of the reads.
  for (int i = 0; i < PATCH; ++i) {
    for (int j = 0; j < PATCH; ++j) {
      for (int k = 0; k < RANK; ++k) {
        sums[i][j] += a_tile[y + SIDE * i][k] * b_tile[k][x + SIDE * j];
      }
    }
  }
#else
  for (int k = 0; k < RANK; ++k) {
    float a_held[PATCH], b_held[PATCH];
    for (int i = 0; i < PATCH; ++i) a_held[i] = a_tile[y + SIDE * i][k];
    for (int j = 0; j < PATCH; ++j) b_held[j] = b_tile[k][x + SIDE * j];
    for (int i = 0; i < PATCH; ++i) {
      for (int j = 0; j < PATCH; ++j) sums[i][j] += a_held[i] * b_held[j];
    }
  }
#endif

  for (int i = 0; i < PATCH; ++i) {
    for (int j = 0; j < PATCH; ++j) {
      const int row = top + y + SIDE * i, col = left + x + SIDE * j;
      if (row < m && col < n) out[row * n + col] = sums[i][j];
    }
  }
}

extern "C" void low_rank(const float* a, const float* b, float* out, int m, int n) {
  const dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
  low_rank_kernel<<<grid, dim3(SIDE, SIDE)>>>(a, b, out, m, n);
}
