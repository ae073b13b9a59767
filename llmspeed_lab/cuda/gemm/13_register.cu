// gemm/register: each thread computes a tile of outputs, in registers.
//
// The tiled kernel reads shared memory twice per multiply-add. A thread that owns THREAD_M x
// THREAD_N outputs reads THREAD_M + THREAD_N values and multiplies every pair of them: at 8x16, 24
// values for 128 multiply-adds. Loads are vectorized, and run ahead of the arithmetic at two
// levels: the next tiles come from global memory, and the next k's operands from shared memory.
//
// Tunables: BLOCK_M, BLOCK_N, BLOCK_K, THREAD_M, THREAD_N. The build also says which way each
// operand lies in memory: A_K_MAJOR and B_K_MAJOR are 1 where k is the contiguous direction.
// Shared memory: two pairs of FP32 tiles, 25 KB at 128x256x8.
// Registers: THREAD_M * THREAD_N accumulators, and up to 100 more for operands and addresses.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 13_register.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DA_K_MAJOR=1 -DB_K_MAJOR=0 \
     -DBLOCK_M=128 -DBLOCK_N=256 -DBLOCK_K=8 -DTHREAD_M=8 -DTHREAD_N=16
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
        depth_(depth),
        whole_depth_(matrix_.template has_vectors<4>() && first + WIDTH <= outers ? depth : 0),
        next_(matrix_.data + offset(first + outer_of(threadIdx.x), k_of(threadIdx.x))) {}

  __device__ __forceinline__ bool is_whole(int first_k) const {
    return first_k + BLOCK_K <= whole_depth_;
  }

  // fetch() for the next tile, if that is whole.
  __device__ __forceinline__ void fetch_whole() {
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const Element* source = next_ + offset(outer_of(v * THREADS), k_of(v * THREADS));
      held_[v] = *reinterpret_cast<const Words*>(source);
    }
    next_ += offset(0, BLOCK_K);
  }

  // Takes the tiles in order, and only starts the loads: nothing waits for them until store().
  __device__ __forceinline__ void fetch(int first_k) {
    if (is_whole(first_k)) return fetch_whole();
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const unsigned index = v * THREADS + threadIdx.x;
      const int outer = first_ + outer_of(index), k = first_k + k_of(index);
      held_[v] = same_bits_as<Words>(K_MAJOR ? load_vector<4>(matrix_, outer, k, outers_, depth_)
                                             : load_vector<4>(matrix_, k, outer, depth_, outers_));
    }
  }

  __device__ __forceinline__ void store(Tile<WIDTH>& tile) const {
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const Vector<float, 4> values = to_float(same_bits_as<Vector<Element, 4>>(held_[v]));
      const int k = k_of(v * THREADS) + k_of(threadIdx.x);
      const int outer = outer_of(v * THREADS) + outer_of(threadIdx.x);
      if constexpr (K_MAJOR) {
#pragma unroll
        for (int i = 0; i < 4; ++i) tile.at[k + i][outer] = values.at[i];
      } else {
        vector_at<4>(&tile.at[k][outer]) = values;
      }
    }
  }

 private:
  // Four elements, still packed: taking 16-bit ones apart in fetch() would wait for the load.
  using Words = Vector<uint32_t, sizeof(Element)>;
  static constexpr int VECTORS = WIDTH * BLOCK_K / 4 / THREADS;  // per thread and tile
  static_assert(VECTORS > 0, "the tile is too small for this many threads: raise BLOCK_K");

  // Where a tile's vector starts. Along k, lanes go in pairs: an FP32 sector. Thread t has vectors
  // t, t + THREADS and so on, which lie as far from its first as thread 0's do from the corner.
  static __device__ __forceinline__ int outer_of(unsigned index) {
    return K_MAJOR ? index / 2 % WIDTH : index % (WIDTH / 4) * 4;
  }
  static __device__ __forceinline__ int k_of(unsigned index) {
    return K_MAJOR ? index / (2 * WIDTH) * 8 + index % 2 * 4 : index / (WIDTH / 4);
  }

  __device__ __forceinline__ int64_t offset(int outer, int k) const {
    return K_MAJOR ? outer * matrix_.row_stride + k : k * matrix_.row_stride + outer;
  }

  Matrix<const Element> matrix_;
  int first_, outers_, depth_;
  int whole_depth_;      // up to here, tiles are whole and aligned, and need no checks
  const Element* next_;  // this thread's first vector in the next such tile
  Words held_[VECTORS];
};

// What a thread multiplies for one k: part of a column of a, and part of a row of b.
struct Operands {
  Vector<float, 4> a[THREAD_M / 4], b[THREAD_N / 4];
};

// The order is a snake's, down one column and up the next. So each multiply-add has an operand of
// the one before, which the hardware keeps at hand: it can read only two registers in a cycle.
__device__ __forceinline__ void add_outer_product(float (&sums)[THREAD_M][THREAD_N],
                                                  const Operands& x) {
#pragma unroll
  for (int j = 0; j < THREAD_N; ++j) {
#pragma unroll
    for (int along = 0; along < THREAD_M; ++along) {
      const int i = j % 2 == 0 ? along : THREAD_M - 1 - along;
      sums[i][j] += x.a[i / 4].at[i % 4] * x.b[j / 4].at[j % 4];
    }
  }
}

// The arithmetic is one k behind the reads: `held` has been read, and not yet multiplied.
__device__ __forceinline__ void multiply_tiles(float (&sums)[THREAD_M][THREAD_N], Operands& held,
                                               const Tile<BLOCK_M>& a_tile,
                                               const Tile<BLOCK_N>& b_tile, int row, int col) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; ++k) {
    Operands next;
#pragma unroll
    for (int i = 0; i < THREAD_M / 4; ++i) {
      next.a[i] = vector_at<4>(&a_tile.at[k][row + i * 4 * LANES_M]);
    }
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j) {
      next.b[j] = vector_at<4>(&b_tile.at[k][col + j * 4 * LANES_N]);
    }
    add_outer_product(sums, held);
    held = next;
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
  Operands held = {};  // so the first outer product adds zeros
  for (int k = 0, buffer = 0; k < p.k; k += BLOCK_K, buffer ^= 1) {
    a.store(shared.a[buffer]);
    b.store(shared.b[buffer]);
    // One barrier is enough: a thread that runs ahead fills the other buffer, not this one.
    __syncthreads();
    if (a.is_whole(k + BLOCK_K) && b.is_whole(k + BLOCK_K)) {  // one branch for both
      a.fetch_whole();
      b.fetch_whole();
    } else if (k + BLOCK_K < p.k) {
      a.fetch(k + BLOCK_K);
      b.fetch(k + BLOCK_K);
    }
    multiply_tiles(sums, held, shared.a[buffer], shared.b[buffer], row, col);
  }
  add_outer_product(sums, held);

  // Most tiles need none of the checks that store_results() makes for each vector.
  if (p.beta == 0 && p.out.has_vectors<4>() && block_row + BLOCK_M <= p.m &&
      block_col + BLOCK_N <= p.n) {
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
      const int out_row = block_row + row + i / 4 * 4 * LANES_M + i % 4;
      Output* first = p.out.data + out_row * p.out.row_stride + block_col + col;
#pragma unroll
      for (int j = 0; j < THREAD_N; j += 4) {
        Vector<float, 4> results;
#pragma unroll
        for (int n = 0; n < 4; ++n) results.at[n] = p.alpha * sums[i][j + n];
        vector_at<4>(first + j * LANES_N) = from_float<Output>(results);
      }
    }
    return;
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
