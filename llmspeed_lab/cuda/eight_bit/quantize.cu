// quantize_fp8: to e4m3, with a scale for each 128 columns of BLOCK_ROWS rows (1 or 128).
//
// A scale depends on all of its values, and each value on its scale. A block of threads keeps
// 128x128 values in its registers meanwhile, so that x is read only once.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c quantize.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=bf16 -DBLOCK_ROWS=1
*/
#include <float.h>

#include "../common/e4m3.cuh"
#include "../common/launch.cuh"
#include "../common/matrix.cuh"

constexpr int SIDE = 128, THREADS = 256, LANE_VALUES = 8;
constexpr int ROW_LANES = SIDE / LANE_VALUES, PASS_ROWS = THREADS / ROW_LANES;
constexpr int PASSES = SIDE / PASS_ROWS;

// A stack of matrices, `stride` elements apart.
template <class T>
struct Stack {
  Matrix<T> first;
  int64_t stride;

  __device__ __forceinline__ Matrix<T> operator[](int index) const {
    return {first.data + index * stride, first.row_stride, first.col_stride};
  }
};

// families/gemm/eight_bit/quantize.py packs the same fields.
struct QuantizeParams {
  Stack<const Element> x;
  Stack<uint8_t> values;
  Stack<float> scales;
  int count, rows, cols;
};

// Magnitudes are compared by their bits. That gives the same order, but unlike fmaxf it does not
// pass over a NaN.
__device__ __forceinline__ int largest_of(const Vector<Element, LANE_VALUES>& x) {
  int bits = 0;
#pragma unroll
  for (int i = 0; i < LANE_VALUES; ++i) {
    bits = max(bits, same_bits_as<int>(to_float(x.at[i])) & 0x7fffffff);
  }
  return bits;
}

template <int LANES>
__device__ __forceinline__ int largest_over_lanes(int bits) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, distance));
  }
  return bits;
}

__device__ __forceinline__ int largest_over_block(int bits) {
  __shared__ int of_warps[THREADS / WARP_SIZE];
  bits = largest_over_lanes<WARP_SIZE>(bits);
  if (threadIdx.x % WARP_SIZE == 0) of_warps[threadIdx.x / WARP_SIZE] = bits;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < THREADS / WARP_SIZE; ++warp) bits = max(bits, of_warps[warp]);
  return bits;
}

// The scale maps the largest magnitude to 448. Zeros get a tiny one, NaN or infinity gets NaN.
__device__ __forceinline__ float scale_for(int largest_bits) {
  const float largest = same_bits_as<float>(largest_bits);
  return largest <= FLT_MAX ? fmaxf(largest / E4M3_MAX, FLT_MIN) : NAN;
}

__device__ __forceinline__ Vector<uint8_t, LANE_VALUES> narrow(Vector<float, LANE_VALUES> x,
                                                               float scale) {
  Vector<uint16_t, LANE_VALUES / 2> pairs;
#pragma unroll
  for (int i = 0; i < LANE_VALUES / 2; ++i) {
    pairs.at[i] = to_e4m3_pair(x.at[2 * i] / scale, x.at[2 * i + 1] / scale);
  }
  return same_bits_as<Vector<uint8_t, LANE_VALUES>>(pairs);
}

__global__ void __launch_bounds__(THREADS, 1) quantize_fp8(const QuantizeParams p) {
  const unsigned down = ceil_div(p.rows, SIDE), across = ceil_div(p.cols, SIDE);
  const int matrix = blockIdx.x / (down * across), block_col = blockIdx.x % across;
  const int first_row = blockIdx.x / across % down * SIDE + threadIdx.x / ROW_LANES;
  const int col = block_col * SIDE + threadIdx.x % ROW_LANES * LANE_VALUES;

  Vector<Element, LANE_VALUES> x[PASSES];
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    const int row = first_row + pass * PASS_ROWS;
    x[pass] = load_vector<LANE_VALUES>(p.x[matrix], row, col, p.rows, p.cols);
  }

  int largest = 0;
  if constexpr (BLOCK_ROWS == SIDE) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) largest = max(largest, largest_of(x[pass]));
    largest = largest_over_block(largest);
  }
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    if constexpr (BLOCK_ROWS == 1) largest = largest_over_lanes<ROW_LANES>(largest_of(x[pass]));
    const int row = first_row + pass * PASS_ROWS;
    const float scale = scale_for(largest);
    store_vector(p.values[matrix], row, col, p.rows, p.cols, narrow(to_float(x[pass]), scale));
    if (row < p.rows && row % BLOCK_ROWS == 0 && col % SIDE == 0) {
      p.scales[matrix](row / BLOCK_ROWS, block_col) = scale;
    }
  }
}

EXPORT int launch(const QuantizeParams* p, cudaStream_t stream) {
  const int blocks = p->count * ceil_div(p->rows, SIDE) * ceil_div(p->cols, SIDE);
  quantize_fp8<<<blocks, THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
