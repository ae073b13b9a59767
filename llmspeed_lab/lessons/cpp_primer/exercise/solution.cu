#include <cuda_fp16.h>

template <class T>
struct View {
  const T* data;
  int rows, cols, row_stride, col_stride;

  __device__ const T& operator()(int row, int col) const {
#ifdef STARTER
    return data[row * cols + col];  // TODO, third: this is right only for a contiguous tensor
#else
    return data[row * row_stride + col * col_stride];
#endif
  }
};

struct Range {
  float low, high;
};

#ifdef STARTER
// TODO, second: this widens only a copy of the caller's range.
__device__ void widen(Range range, float value) {
#else
__device__ void widen(Range& range, float value) {
#endif
  range = {fminf(range.low, value), fmaxf(range.high, value)};
}

template <class T, class Function>
__device__ void for_each_in_row(const View<T>& x, int row, Function function) {
  for (int col = 0; col < x.cols; ++col) function(float(x(row, col)));
}

// low and high get the least and the greatest value of each row. One thread takes one row.
template <class T>
__global__ void range_kernel(View<T> x, float* low, float* high) {
  const int row = blockIdx.x;
  Range range = {INFINITY, -INFINITY};
#ifdef STARTER
  // TODO, first: call for_each_in_row, with a lambda that widens `range`.
#else
  for_each_in_row(x, row, [&](float value) { widen(range, value); });
#endif
  low[row] = range.low;
  high[row] = range.high;
}

extern "C" void row_ranges(const void* x, bool is_half, float* low, float* high, int rows, int cols,
                           int row_stride, int col_stride) {
#ifdef STARTER
  // TODO, fourth: if is_half, x points to `half`s.
  const View<float> view = {static_cast<const float*>(x), rows, cols, row_stride, col_stride};
  range_kernel<<<rows, 1>>>(view, low, high);
#else
  if (is_half) {
    const View<half> view = {static_cast<const half*>(x), rows, cols, row_stride, col_stride};
    range_kernel<<<rows, 1>>>(view, low, high);
  } else {
    const View<float> view = {static_cast<const float*>(x), rows, cols, row_stride, col_stride};
    range_kernel<<<rows, 1>>>(view, low, high);
  }
#endif
}
