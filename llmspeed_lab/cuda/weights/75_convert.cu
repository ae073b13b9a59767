// Makes the planes of group.cuh from GGUF's blocks or from floats, and floats from the planes.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     75_convert.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DTYPE=Q4_K
*/
#include "types.cuh"

constexpr int THREADS = 128;

enum Direction { REPACK, QUANTIZE, DEQUANTIZE };

// families/weights/storage.py packs the same fields.
struct ConvertParams {
  QuantizedMatrix matrix;
  void* other;           // GGUF's blocks, or contiguous Elements
  const int64_t* picks;  // which rows to dequantise; null for those from first_row on
  int first_row, rows;
  int direction;
};

template <class Type>
__global__ void repack(const ConvertParams p) {
  constexpr int BLOCK_GROUPS = Type::WEIGHTS / GROUP;
  const uint32_t index = blockIdx.x * THREADS + threadIdx.x, g = index % BLOCK_GROUPS;
  if (index >= uint32_t(p.rows) * p.matrix.groups) return;
  const Type& block = static_cast<const Type*>(p.other)[index / BLOCK_GROUPS];
  Group<Type> group = {{}, {}, {block.block_scale, block.group_scale(g)}};
#pragma unroll
  for (int i = 0; i < GROUP; ++i) group.set_code(i, block.code(g * GROUP + i));
  Planes<Type>(p.matrix).store(index, group);
}

// Threads past the end do the last group again, because every lane has to join the shuffles.
template <class Type>
__global__ void __launch_bounds__(THREADS, 1) quantize(const ConvertParams p) {
  const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
  const uint32_t count = uint32_t(p.rows) * p.matrix.groups;
  const Element* own = static_cast<const Element*>(p.other) + size_t(min(index, count - 1)) * GROUP;
  float weights[GROUP];
#pragma unroll
  for (int i = 0; i < GROUP; ++i) weights[i] = to_float(own[i]);

  Group<Type> group = {};
  Type::fit(weights, group.scales.block_scale, group.scales.group_scale);
#pragma unroll
  for (int i = 0; i < GROUP; ++i) {
    group.set_code(i, nearest_code(weights[i], group.scales.affine(i), (1 << Type::BITS) - 1));
  }
  if (index < count) Planes<Type>(p.matrix).store(index, group);
}

// Four threads share a group, so that a warp writes neighbouring vectors.
template <class Type>
__global__ void dequantize(const ConvertParams p) {
  const uint32_t index = blockIdx.x * (THREADS / 4) + threadIdx.x / 4, part = threadIdx.x % 4;
  const uint32_t row = index / p.matrix.groups;
  if (row >= p.rows) return;
  const uint32_t from = p.picks ? p.picks[row] : p.first_row + row;
  const Group<Type> group = Planes<Type>(p.matrix).load(index + (from - row) * p.matrix.groups);

  const auto [scale, offset] = group.scales.affine(8 * part);
  Vector<float, 8> weights;
#pragma unroll
  for (int t = 0; t < 4; ++t) {
    const uint32_t pair = group.quarter(t).pair_in(0, part);
    weights.at[2 * t] = scale * (pair & 255) + offset;
    weights.at[2 * t + 1] = scale * (pair >> 16) + offset;
  }
  Element* out = static_cast<Element*>(p.other) + size_t(index) * GROUP + 8 * part;
  vector_at<8>(out) = from_float<Element>(weights);
}

template <class Type>
void start(const ConvertParams& p, cudaStream_t stream) {
  const int64_t groups = int64_t(p.rows) * p.matrix.groups;
  if (p.direction == REPACK) repack<Type><<<ceil_div(groups, THREADS), THREADS, 0, stream>>>(p);
  if (p.direction == DEQUANTIZE) {
    dequantize<Type><<<ceil_div(4 * groups, THREADS), THREADS, 0, stream>>>(p);
  }
  if constexpr (requires { &Type::fit; }) {
    if (p.direction == QUANTIZE) {
      quantize<Type><<<ceil_div(groups, THREADS), THREADS, 0, stream>>>(p);
    }
  }
}

EXPORT int launch(const ConvertParams* p, cudaStream_t stream) {
  start<TYPE>(*p, stream);
  return cudaGetLastError();
}
