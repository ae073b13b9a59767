#include "common/fragment.cuh"
#include "common/swizzled_tile.cuh"

constexpr int DEPTH = 64;

struct alignas(128) Tile {
  half data[16 * DEPTH];  // no room for padding

  // Where the chunk that starts at (row + down, col + right) is kept.
  __device__ half* chunk(int row, int col, int down = 0, int right = 0) {
    const int r = row + down, c = (col + right) / CHUNK;
#ifdef STARTER
    return &data[r * DEPTH + c * CHUNK];  // TODO, third: no bank conflicts
#else
    return &data[r * DEPTH + (c ^ r % 8) * CHUNK];
#endif
  }
};

// out (m x n) = a (m x DEPTH) @ w.t(), where w is n x DEPTH. A block is one warp, and does 16x16.
__global__ void project_kernel(const half* a, const half* w, float* out, int m, int n) {
  __shared__ Tile a_tile, w_tile;
  const int lane = threadIdx.x, top = blockIdx.y * 16, left = blockIdx.x * 16;
  for (int e = lane * CHUNK; e < 16 * DEPTH; e += WARP_SIZE * CHUNK) {
    const int row = e / DEPTH, k = e % DEPTH;
    start_copy(a_tile.chunk(row, k), a + top * DEPTH + e, top + row < m);
    start_copy(w_tile.chunk(row, k), w + left * DEPTH + e, left + row < n);
  }
#ifdef STARTER
  // TODO, first: the copies have only been started.
#else
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
#endif

  Sums sums[2] = {};  // the left and the right 16x8
  for (int k = 0; k < DEPTH; k += 16) {
    const FragmentA a_slice = load_fragment_a<true>(a_tile, 0, 0, k);
    const FragmentB w_slice = load_fragment_b<true>(w_tile, 0, 0, k);
    multiply_add(sums[0], sums[1], a_slice, w_slice);
  }

  for (int side = 0; side < 2; ++side) {
    for (int i = 0; i < 4; ++i) {
#ifdef STARTER
      const int row = top, col = left + 8 * side;  // TODO, second: where does this sum belong?
#else
      const int row = top + i / 2 * 8 + lane / 4, col = left + 8 * side + lane % 4 * 2 + i % 2;
#endif
      if (row < m && col < n) out[row * n + col] = sums[side].at[i];
    }
  }
}

extern "C" void project(const half* a, const half* w, float* out, int m, int n) {
  project_kernel<<<dim3(ceil_div(n, 16), ceil_div(m, 16)), WARP_SIZE>>>(a, w, out, m, n);
}
