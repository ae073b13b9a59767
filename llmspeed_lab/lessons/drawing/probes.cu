// One warp's product on tensor cores, which shows the pictures what each lane holds.
#include "common/fragment.cuh"
#include "common/swizzled_tile.cuh"

// Multiplies 16x16 matrices. Each lane reports what it holds for the left half of the product.
__global__ void held_by_lanes(const half* a, const half* b, half* of_a, half* of_b,
                              float* of_sums) {
  __shared__ SwizzledTile<16, 32> a_tile, b_tile;
  const int lane = threadIdx.x, row = lane / 2, col = lane % 2 * CHUNK;
  vector_at<CHUNK>(a_tile.chunk(row, col)) = vector_at<CHUNK>(a + lane * CHUNK);
  vector_at<CHUNK>(b_tile.chunk(row, col)) = vector_at<CHUNK>(b + lane * CHUNK);
  __syncthreads();

  const FragmentA a_fragment = load_fragment_a<true>(a_tile, 0, 0, 0);
  const FragmentB b_fragment = load_fragment_b<false>(b_tile, 0, 0, 0);
  Sums left = {}, right = {};
  multiply_add(left, right, a_fragment, b_fragment);

  for (int i = 0; i < 4; ++i) reinterpret_cast<uint32_t*>(of_a)[4 * lane + i] = a_fragment.regs[i];
  for (int i = 0; i < 2; ++i) reinterpret_cast<uint32_t*>(of_b)[2 * lane + i] = b_fragment.regs[i];
  for (int i = 0; i < 4; ++i) of_sums[4 * lane + i] = left.at[i];
}

extern "C" void multiply(const half* a, const half* b, half* of_a, half* of_b, float* of_sums) {
  held_by_lanes<<<1, WARP_SIZE>>>(a, b, of_a, of_b, of_sums);
}
