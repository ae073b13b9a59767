// gemm/register: each thread computes a tile of outputs, in registers.
//
// The tiled kernel reads shared memory twice per multiply-add. A thread that owns THREAD_M x
// THREAD_N outputs reads THREAD_M + THREAD_N values and multiplies every pair of them: at 8x16, 24
// values for 128 multiply-adds. Loads are vectorized, and the next tiles are prefetched while
// the current ones are multiplied.
//
// Tunables: BLOCK_M, BLOCK_N, BLOCK_K, THREAD_M, THREAD_N. The build also says which way each
// operand lies in memory: A_K_MAJOR and B_K_MAJOR are 1 where k is the contiguous direction.
// Shared memory: two pairs of FP32 tiles, 49 KB at 128x256x16.
// Registers: THREAD_M * THREAD_N accumulators, and up to 100 more for operands and addresses.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 13_register.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DA_K_MAJOR=1 -DB_K_MAJOR=0 \
     -DBLOCK_M=128 -DBLOCK_N=256 -DBLOCK_K=16 -DTHREAD_M=8 -DTHREAD_N=16
*/
#include "params.cuh"

// A warp tile's lanes form a 4x8 grid. A thread tile is made of 4x4 squares, a grid's width apart,
// so that neighbouring lanes read neighbouring vectors: no bank conflicts.
constexpr int LANES_M = 4, LANES_N = 8;
constexpr int WARP_M = LANES_M * THREAD_M, WARP_N = LANES_N * THREAD_N;
constexpr int THREADS = (BLOCK_M / THREAD_M) * (BLOCK_N / THREAD_N);
static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "warps must cover the block's tile");

// Both operands are stored [k][m or n], so that what a thread needs for one k is contiguous.
template <int WIDTH>
struct alignas(16) Tile {
  // Padding each row by 4 floats avoids bank conflicts when an operand is stored transposed.
  float at[BLOCK_K][WIDTH + 4];
};

struct Shared {
  Tile<BLOCK_M> a[2];
  Tile<BLOCK_N> b[2];
};

// Carries one operand's tiles from global memory, through registers, to shared memory. `outer` is
// the operand's other dimension: m for a, n for b.
template <int WIDTH, bool K_MAJOR>
class Prefetcher {
 public:
  __device__ __forceinline__ Prefetcher(Matrix<const Element> outer_by_k, int first, int outers,
                                        int depth)
      : matrix_(K_MAJOR ? outer_by_k : outer_by_k.transposed()),
        first_(first),
        outers_(outers),
        depth_(depth) {}

  // Only starts the loads: nothing waits for them until store() needs the values.
  __device__ __forceinline__ void fetch(int first_k) {
    const bool whole_tile = matrix_.template has_vectors<4>() && first_ + WIDTH <= outers_ &&
                            first_k + BLOCK_K <= depth_;
    if (whole_tile) {
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const int outer = first_ + outer_of(v), k = first_k + k_of(v);
        const int row = K_MAJOR ? outer : k, col = K_MAJOR ? k : outer;
        held_[v] = *reinterpret_cast<const Words*>(matrix_.data + row * matrix_.row_stride + col);
      }
      return;
    }
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const int outer = first_ + outer_of(v), k = first_k + k_of(v);
      held_[v] = same_bits_as<Words>(K_MAJOR ? load_vector<4>(matrix_, outer, k, outers_, depth_)
                                             : load_vector<4>(matrix_, k, outer, depth_, outers_));
    }
  }

  __device__ __forceinline__ void store(Tile<WIDTH>& tile) const {
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const Vector<float, 4> values = to_float(same_bits_as<Vector<Element, 4>>(held_[v]));
      if constexpr (K_MAJOR) {
#pragma unroll
        for (int i = 0; i < 4; ++i) tile.at[k_of(v) + i][outer_of(v)] = values.at[i];
      } else {
        vector_at<4>(&tile.at[k_of(v)][outer_of(v)]) = values;
      }
    }
  }

 private:
  // Four elements, still packed: taking 16-bit ones apart in fetch() would wait for the load.
  using Words = Vector<uint32_t, sizeof(Element)>;
  static constexpr int VECTORS = WIDTH * BLOCK_K / 4 / THREADS;  // per thread and tile
  static_assert(VECTORS > 0, "the tile is too small for this many threads: raise BLOCK_K");

  // Where this thread's vector v starts in the tile. Along k, lanes go in pairs: an FP32 sector.
  static __device__ __forceinline__ int outer_of(int v) {
    const unsigned index = v * THREADS + threadIdx.x;
    return K_MAJOR ? index / 2 % WIDTH : index % (WIDTH / 4) * 4;
  }
  static __device__ __forceinline__ int k_of(int v) {
    const unsigned index = v * THREADS + threadIdx.x;
    return K_MAJOR ? index / (2 * WIDTH) * 8 + index % 2 * 4 : index / (WIDTH / 4);
  }

  Matrix<const Element> matrix_;
  int first_, outers_, depth_;
  Words held_[VECTORS];
};

// For each k: the outer product of a column of a and a row of b, added to the accumulators.
__device__ __forceinline__ void multiply_tiles(float (&sums)[THREAD_M][THREAD_N],
                                               const Tile<BLOCK_M>& a_tile,
                                               const Tile<BLOCK_N>& b_tile, int row, int col) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; ++k) {
    Vector<float, 4> a[THREAD_M / 4], b[THREAD_N / 4];
#pragma unroll
    for (int i = 0; i < THREAD_M / 4; ++i) {
      a[i] = vector_at<4>(&a_tile.at[k][row + i * 4 * LANES_M]);
    }
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j) {
      b[j] = vector_at<4>(&b_tile.at[k][col + j * 4 * LANES_N]);
    }
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
      for (int j = 0; j < THREAD_N; ++j) sums[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
    }
  }
}

__global__ void __launch_bounds__(THREADS, 1) gemm_register(const GemmParams p) {
  Shared& shared = shared_memory<Shared>();
  const int blocks_across = ceil_div(p.n, BLOCK_N);
  const int block_row = blockIdx.x / blocks_across * BLOCK_M;
  const int block_col = blockIdx.x % blocks_across * BLOCK_N;
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  const int row = warp / (BLOCK_N / WARP_N) * WARP_M + lane / LANES_N * 4;
  const int col = warp % (BLOCK_N / WARP_N) * WARP_N + lane % LANES_N * 4;

  Prefetcher<BLOCK_M, A_K_MAJOR> a(p.a, block_row, p.m, p.k);
  Prefetcher<BLOCK_N, B_K_MAJOR> b(p.b.transposed(), block_col, p.n, p.k);
  a.fetch(0);
  b.fetch(0);

  float sums[THREAD_M][THREAD_N] = {};
  for (int k = 0, buffer = 0; k < p.k; k += BLOCK_K, buffer ^= 1) {
    a.store(shared.a[buffer]);
    b.store(shared.b[buffer]);
    // One barrier is enough: a thread that runs ahead fills the other buffer, not this one.
    __syncthreads();
    if (k + BLOCK_K < p.k) {
      a.fetch(k + BLOCK_K);
      b.fetch(k + BLOCK_K);
    }
    multiply_tiles(sums, shared.a[buffer], shared.b[buffer], row, col);
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_N; j += 4) {
      store_results(p, block_row + row + i / 4 * 4 * LANES_M + i % 4, block_col + col + j * LANES_N,
                    {{sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]}});
    }
  }
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const int blocks = ceil_div(p->m, BLOCK_M) * ceil_div(p->n, BLOCK_N);
  return launch_with_shared<Shared>(gemm_register, blocks, THREADS, stream, *p);
}
