constexpr int DEPTH = 16, SIDE = 16, TILE = 4 * SIDE;

// This thread's four floats of a tile: in its row y, from its column 4 * x. Zeros past an edge.
__device__ __forceinline__ float4 fetch(const float* matrix, int rows, int cols, int first_row,
                                        int first_col) {
  const int row = first_row + threadIdx.y, col = first_col + 4 * threadIdx.x;
  if (row >= rows || col >= cols) return {0, 0, 0, 0};
  const float* from = matrix + row * cols + col;
#ifdef STARTER
  return {from[0], from[1], from[2], from[3]};  // TODO, first: one load of 16 bytes
#else
  return *(const float4*)from;
#endif
}

// out (m x n) = a.t() @ b, where a is k x m and b is k x n. All are row-major, and m and n are
// multiples of 4. A block has SIDE x SIDE threads, and each has a thread tile of 4x4.
__global__ void gradient_kernel(const float* a, const float* b, float* out, int m, int n, int k) {
#ifdef STARTER
  __shared__ __align__(16) float a_tile[DEPTH][TILE], b_tile[DEPTH][TILE];
#else
  __shared__ __align__(16) float a_tile[2][DEPTH][TILE], b_tile[2][DEPTH][TILE];
#endif
  const int x = threadIdx.x, y = threadIdx.y;
  const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;

  float sums[4][4] = {};
#ifdef STARTER
  // TODO, third: prefetch the next tiles, with two buffers and one barrier in each iteration.
  for (int first_k = 0; first_k < k; first_k += DEPTH) {
    const float4 a_part = fetch(a, k, m, first_k, top), b_part = fetch(b, k, n, first_k, left);
    *(float4*)&a_tile[y][4 * x] = a_part;
    *(float4*)&b_tile[y][4 * x] = b_part;
    __syncthreads();
#else
  float4 a_next = fetch(a, k, m, 0, top), b_next = fetch(b, k, n, 0, left);
  for (int first_k = 0, buffer = 0; first_k < k; first_k += DEPTH, buffer ^= 1) {
    *(float4*)&a_tile[buffer][y][4 * x] = a_next;
    *(float4*)&b_tile[buffer][y][4 * x] = b_next;
    a_next = fetch(a, k, m, first_k + DEPTH, top);
    b_next = fetch(b, k, n, first_k + DEPTH, left);
    __syncthreads();
#endif
    for (int d = 0; d < DEPTH; ++d) {
#ifdef STARTER
      // TODO, second: two loads of 16 bytes, in place of these eight.
      const float *u = &a_tile[d][4 * y], *v = &b_tile[d][4 * x];
      const float a_held[4] = {u[0], u[1], u[2], u[3]}, b_held[4] = {v[0], v[1], v[2], v[3]};
#else
      const float4 u = *(const float4*)&a_tile[buffer][d][4 * y];
      const float4 v = *(const float4*)&b_tile[buffer][d][4 * x];
      const float a_held[4] = {u.x, u.y, u.z, u.w}, b_held[4] = {v.x, v.y, v.z, v.w};
#endif
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums[i][j] += a_held[i] * b_held[j];
      }
    }
#ifdef STARTER
    __syncthreads();
#endif
  }

  for (int i = 0; i < 4; ++i) {
    const int row = top + 4 * y + i, col = left + 4 * x;
    const float4 results = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
    if (row < m && col < n) *(float4*)&out[row * n + col] = results;
  }
}

extern "C" void gradient(const float* a, const float* b, float* out, int m, int n, int k) {
  const dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
  gradient_kernel<<<grid, dim3(SIDE, SIDE)>>>(a, b, out, m, n, k);
}
