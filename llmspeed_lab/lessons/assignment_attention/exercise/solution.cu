#ifndef STARTER
// A block takes 64 queries of one head, and each of its four warps 16 of them. The keys and values
// pass through shared memory in tiles of 64, the next arriving while this one is used. Scores,
// probabilities and the output never leave the warp's registers.
#include "attention/softmax.cuh"     // max_over_lanes, sum_over_lanes, LOG2_E
#include "common/fragment.cuh"       // Sums, the fragments, multiply_add
#include "common/swizzled_tile.cuh"  // CHUNK, start_copy, commit_copies, wait_for_copies

constexpr int D = 64, TILE = 64, THREADS = 128;
constexpr float SCALE = LOG2_E / 8;  // 1 / sqrt(D), for exp2f

struct alignas(128) Tile {
  half data[TILE][D];

  // Chunk c of row r is kept at position c XOR r, so that ldmatrix meets no bank conflict.
  __device__ half* chunk(int row, int col, int down = 0, int right = 0) {
    return &data[row + down][(col + right) ^ row % 8 * CHUNK];  // down is a multiple of 8
  }

  // Rows past the end become zeros: a probability of 0 would not cancel a NaN.
  __device__ void start_loading(const half* matrix, int first, int length) {
#pragma unroll
    for (int e = 0; e < TILE * D; e += THREADS * CHUNK) {
      const int row = e / D + threadIdx.x / (D / CHUNK), col = threadIdx.x % (D / CHUNK) * CHUNK;
      start_copy(chunk(row, col), matrix + (first + row) * D + col, first + row < length);
    }
  }
};

// A warp's 16 x 64 accumulators. Of two rows, 8 apart, a lane has 16 columns each. The rest of
// those rows are with its three neighbours.
struct WarpTile {
  Sums parts[8] = {};

  __device__ float& at(int r, int c) { return parts[c / 2].at[2 * r + c % 2]; }
  static __device__ int row(int r) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r; }
  static __device__ int col(int c) { return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }

  // Adds a (16 x 64) times the tile, or with TRANSPOSED, times the tile's transpose.
  template <bool TRANSPOSED>
  __device__ void add_product(const FragmentA (&a)[4], Tile& tile) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const FragmentB b = load_fragment_b<TRANSPOSED>(tile, 0, 16 * n, 16 * k);
        multiply_add(parts[2 * n], parts[2 * n + 1], a[k], b);
      }
    }
  }
};

// One step of the online softmax, for the lane's row r. The scores become exp(score - top).
__device__ void advance_softmax(int r, WarpTile& scores, WarpTile& output, float& top, float& sum) {
  float new_top = top;
#pragma unroll
  for (int c = 0; c < 16; ++c) new_top = fmaxf(new_top, scores.at(r, c));
  new_top = max_over_lanes<4>(new_top);  // finite, since every query sees key 0

  const float correction = exp2f((top - new_top) * SCALE);
  top = new_top;
  sum *= correction;
#pragma unroll
  for (int c = 0; c < 16; ++c) {
    output.at(r, c) *= correction;
    scores.at(r, c) = exp2f((scores.at(r, c) - top) * SCALE);
    sum += scores.at(r, c);  // of this lane's columns: the four lanes add up only at the end
  }
}

__device__ void hide_later_keys(WarpTile& scores) {
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    if (WarpTile::col(i % 16) > WarpTile::row(i / 16)) scores.at(i / 16, i % 16) = -INFINITY;
  }
}

__global__ void __launch_bounds__(THREADS)
    attention_kernel(const half* q, const half* k, const half* v, half* out, int length) {
  __shared__ Tile q_tile, k_tiles[2], v_tiles[2];
  const int64_t head = int64_t(blockIdx.x) * length * D;
  // The last queries see the most keys, so their blocks start first.
  const int diagonal = gridDim.y - 1 - blockIdx.y, first_query = diagonal * TILE;
  const auto start_step = [&](int step) {
    k_tiles[step % 2].start_loading(k + head, step * TILE, length);
    v_tiles[step % 2].start_loading(v + head, step * TILE, length);
    commit_copies();
  };
  q_tile.start_loading(q + head, first_query, length);
  start_step(0);
  wait_for_copies<0>();
  __syncthreads();

  FragmentA queries[4], probabilities[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    queries[i] = load_fragment_a<true>(q_tile, threadIdx.x / WARP_SIZE * 16, 0, 16 * i);
  }

  WarpTile output;
  float top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
  for (int step = 0; step <= diagonal; ++step) {  // the mask hides all the tiles after that
    if (step < diagonal) start_step(step + 1);

    WarpTile scores;
    scores.add_product<true>(queries, k_tiles[step % 2]);
    if (step == diagonal) hide_later_keys(scores);  // and with them, those past the end
#pragma unroll
    for (int r = 0; r < 2; ++r) advance_softmax(r, scores, output, top[r], sum[r]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      probabilities[i] = as_fragment_a(scores.parts[2 * i], scores.parts[2 * i + 1]);
    }
    output.add_product<false>(probabilities, v_tiles[step % 2]);

    wait_for_copies<0>();
    __syncthreads();  // the next tiles have arrived, and these are free
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int query = first_query + WarpTile::row(r);
    const float normalizer = 1 / sum_over_lanes<4>(sum[r]);
    if (query >= length) continue;
#pragma unroll
    for (int c = 0; c < 16; c += 2) {
      *reinterpret_cast<half2*>(out + head + query * D + WarpTile::col(c)) =
          __floats2half2_rn(output.at(r, c) * normalizer, output.at(r, c + 1) * normalizer);
    }
  }
}

#else
#include <cuda_fp16.h>

#endif
// out = softmax(q @ k.t() / 8) @ v, in which query i sees the keys up to i. All four are
// heads x length x 64, and contiguous.
extern "C" void attention(const half* q, const half* k, const half* v, half* out, int heads,
                          int length, cudaStream_t stream) {
#ifdef STARTER
  // TODO: write your kernel above, and launch it here: kernel<<<grid, block, 0, stream>>>(...).
#else
  const dim3 grid(heads, ceil_div(length, TILE));
  attention_kernel<<<grid, THREADS, 0, stream>>>(q, k, v, out, length);
#endif
}
