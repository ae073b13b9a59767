// How rows are shared out among blocks and threads, and how a thread moves its share.
#pragma once
#include "../common/dependent_launch.cuh"
#include "../common/packed.cuh"

constexpr int ROW_WIDTH = 16 / sizeof(Element);  // elements in a vector
template <class T>
using RowVector = Vector<T, ROW_WIDTH>;
template <class T>
using Loaded = Packed<T, ROW_WIDTH>;

// families/rows/grid.py packs the same fields.
struct RowGrid {
  int rows, cols;
  int warps;        // that take a row, or one part of it
  int parts;        // blocks that share a row
  void* workspace;  // through which those merge their results; null if they are a cluster

  LaunchShape shape() const {
    const int block_rows = warps == 1 && parts == 1 ? 4 : 1;  // one warp would be a small block
    return {dim3(ceil_div(rows, block_rows) * parts), dim3(warps * WARP_SIZE, block_rows)};
  }

  LaunchShape in_clusters() const { return {shape().grid, shape().block, unsigned(parts)}; }

  __device__ __forceinline__ int row() const {
    return blockIdx.x / parts * blockDim.y + threadIdx.y;
  }
  __device__ __forceinline__ int part() const { return blockIdx.x % parts; }
};

// A matrix whose rows are contiguous.
template <class T>
struct Rows {
  T* data;
  int64_t stride;  // 64 bits, because an offset can pass 2^31

  __device__ __forceinline__ T* operator[](int row) const { return data + row * stride; }
};

template <class T>
__device__ __forceinline__ bool is_whole_vector(const T* row, int col, int cols) {
  return col >= 0 && col + ROW_WIDTH <= cols && reinterpret_cast<uintptr_t>(row + col) % 16 == 0;
}

template <class T>
__device__ __forceinline__ RowVector<T> filled(float filler) {
  RowVector<T> values;
#pragma unroll
  for (T& value : values.at) value = from_float<T>(filler);
  return values;
}

// One instruction where the address allows it. What lies outside the row reads as `filler`.
template <class T>
__device__ __forceinline__ Loaded<T> load_from_row(const T* row, int col, int cols, float filler) {
  const T* first = row + col;
  if (is_whole_vector(row, col, cols)) return Loaded<T>::load(first);
  RowVector<T> values = filled<T>(filler);
  if (col >= cols) return Loaded<T>::of(values);
#pragma unroll
  for (int i = 0; i < ROW_WIDTH; ++i) {
    if (unsigned(col + i) < unsigned(cols)) values.at[i] = first[i];
  }
  return Loaded<T>::of(values);
}

__device__ __forceinline__ void store_to_row(Element* row, int col, int cols,
                                             RowVector<Element> values) {
  Element* first = row + col;
  if (is_whole_vector(row, col, cols)) {
    vector_at<ROW_WIDTH>(first) = values;
  } else if (col < cols) {
#pragma unroll
    for (int i = 0; i < ROW_WIDTH; ++i) {
      if (unsigned(col + i) < unsigned(cols)) first[i] = values.at[i];
    }
  }
}

// A thread's share of a row: COUNT vectors, each beside those of the neighbouring threads.
// If all rows are WHOLE, aligned vectors, that spares the code and the registers for their ends.
template <int COUNT, bool WHOLE>
struct RowSlice {
  int row, cols, first_col;

  // Vectors start at the aligned addresses of a contiguous matrix. So a row of odd length, such as
  // 50,257, moves in whole vectors too, but for its two ends.
  __device__ __forceinline__ explicit RowSlice(const RowGrid& grid)
      : row(grid.row()), cols(grid.cols) {
    const int lead = WHOLE ? 0 : unsigned(row) * cols % ROW_WIDTH;
    first_col = (grid.part() * COUNT * blockDim.x + threadIdx.x) * ROW_WIDTH - lead;
  }

  __device__ __forceinline__ int col(int v) const { return first_col + v * blockDim.x * ROW_WIDTH; }

  template <class T>
  __device__ __forceinline__ Loaded<T> load(Rows<const T> from, int v, float filler = 0) const {
    if (!WHOLE) return load_from_row(from[row], col(v), cols, filler);
    return col(v) < cols ? Loaded<T>::load(from[row] + col(v)) : Loaded<T>::of(filled<T>(filler));
  }

  __device__ __forceinline__ void store(Rows<Element> to, int v, RowVector<Element> values) const {
    if (!WHOLE) return store_to_row(to[row], col(v), cols, values);
    if (col(v) < cols) vector_at<ROW_WIDTH>(to[row] + col(v)) = values;
  }
};
