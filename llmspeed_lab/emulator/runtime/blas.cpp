// cuBLAS's arithmetic. Sums are in double precision, and are rounded once.
#include <blas.h>

#include <algorithm>
#include <cmath>

#include "machine.h"

namespace emu::blas {
namespace {

size_t size_of(cudaDataType type) {
  return type == CUDA_R_64F                         ? 8
         : type == CUDA_R_32F || type == CUDA_R_32I ? 4
         : type == CUDA_R_8I                        ? 1
                                                    : 2;
}

double load(const void* at, cudaDataType type) {
  switch (type) {
    case CUDA_R_64F:
      return *static_cast<const double*>(at);
    case CUDA_R_16F:
      return fp16_to_float(*static_cast<const uint16_t*>(at));
    case CUDA_R_16BF:
      return bf16_to_float(*static_cast<const uint16_t*>(at));
    case CUDA_R_8I:
      return *static_cast<const int8_t*>(at);
    case CUDA_R_32I:
      return *static_cast<const int32_t*>(at);
    default:
      return *static_cast<const float*>(at);
  }
}

void store(void* at, cudaDataType type, double value) {
  if (type == CUDA_R_64F) *static_cast<double*>(at) = value;
  if (type == CUDA_R_32F) *static_cast<float*>(at) = value;
  if (type == CUDA_R_16F) *static_cast<uint16_t*>(at) = float_to_fp16(value);
  if (type == CUDA_R_16BF) *static_cast<uint16_t*>(at) = float_to_bf16(value);
  if (type == CUDA_R_8I) *static_cast<int8_t*>(at) = std::clamp(std::rint(value), -128.0, 127.0);
  if (type == CUDA_R_32I) *static_cast<int32_t*>(at) = int64_t(value);
}

char* element(const Matrix& matrix, int64_t row, int64_t column) {
  const int64_t index = matrix.offset + row * matrix.row_step + column * matrix.column_step;
  return (char*)matrix.data + index * int64_t(size_of(matrix.type));
}

// From the first byte to the last, which have to lie in one piece of device memory.
Range checked_span(const Matrix& matrix, uintptr_t where) {
  if (matrix.rows <= 0 || matrix.columns <= 0) return {};
  const auto [first, last] =
      std::minmax({element(matrix, 0, 0), element(matrix, matrix.rows - 1, matrix.columns - 1)});
  const Range span = {reinterpret_cast<uintptr_t>(first), last - first + size_of(matrix.type)};
  if (!is_device_memory(span.start, span.bytes)) {
    fail("cuBLAS was given a " + std::to_string(matrix.rows) + " x " +
             std::to_string(matrix.columns) +
             " operand that is not in device memory, or runs out of its bounds,",
         where);
  }
  return span;
}

// Column by column.
std::vector<double> read(const Matrix& matrix, uintptr_t where) {
  call.usage.copied_bytes += checked_span(matrix, where).bytes;
  std::vector<double> values;
  for (int64_t column = 0; column < matrix.columns; ++column) {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      values.push_back(load(element(matrix, row, column), matrix.type));
    }
  }
  return values;
}

std::vector<double> product_of(const Matrix& a, const Matrix& b, uintptr_t where) {
  const std::vector<double> left = read(a, where), right = read(b, where);
  if (b.columns == 0) return left;
  std::vector<double> sums(a.rows * b.columns);
  for (int64_t column = 0; column < b.columns; ++column) {
    if (interrupted()) fail("interrupted", where);
    for (int64_t k = 0; k < b.rows; ++k) {
      const double factor = right[column * b.rows + k];
      for (int64_t row = 0; row < a.rows; ++row) {
        sums[column * a.rows + row] += left[k * a.rows + row] * factor;
      }
    }
  }
  return sums;
}

double activate(double x, Activation activation) {
  if (activation == Activation::relu) return std::max(x, 0.0);
  if (activation == Activation::none) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

void check_scalar(const void* scalar, bool on_device, uintptr_t where) {
  const Memory kind = memory_at(scalar);
  if (kind == (on_device ? Memory::pageable : Memory::device)) {
    fail("cuBLAS was given a scalar that is not where its pointer mode says,", where);
  }
}

}  // namespace

void multiply(const Product& p) {
  if (call.capture) return capture([p] { multiply(p); });
  finish_launches();
  const Matrix& out = p.out;
  const Range written = checked_span(out, CALLER);
  if (written.bytes == 0) return;
  const bool fits = p.a.rows == out.rows &&
                    (p.b.columns == 0 || (p.b.rows == p.a.columns && p.b.columns == out.columns)) &&
                    (p.beta == 0 || (p.c.rows == out.rows && p.c.columns == out.columns));
  if (!fits) fail("cuBLAS was given matrices whose sizes do not agree", CALLER);

  // An operand whose factor is 0 is not read, and may hold NaN.
  const std::vector<double> sums =
      product_of(p.alpha ? p.a : Matrix(), p.alpha ? p.b : Matrix(), CALLER);
  const std::vector<double> c = read(p.beta ? p.c : Matrix(), CALLER), bias = read(p.bias, CALLER);
  for (int64_t column = 0, i = 0; column < out.columns; ++column) {
    for (int64_t row = 0; row < out.rows; ++row, ++i) {
      const double value = (p.alpha ? p.alpha * sums[i] : 0) + (p.beta ? p.beta * c[i] : 0) +
                           (bias.empty() ? 0 : bias[row]);
      store(element(out, row, column), out.type, activate(value, p.activation));
    }
  }
  note_device_access(written.start, written.bytes, true);
}

double dot(const Matrix& x, const Matrix& y) {
  finish_launches();
  return x.rows > 0 ? product_of(x.transposed(), y, CALLER)[0] : 0;
}

double sum_of_magnitudes(const Matrix& x) {
  finish_launches();
  double sum = 0;
  for (double value : read(x, CALLER)) sum += std::abs(value);
  return sum;
}

double read_scalar(const void* scalar, cudaDataType type, bool on_device) {
  finish_launches();
  check_scalar(scalar, on_device, CALLER);
  return load(scalar, type);
}

void write_scalar(void* scalar, cudaDataType type, bool on_device, double value) {
  check_scalar(scalar, on_device, CALLER);
  store(scalar, type, value);
  if (!on_device) synchronize();
}

}  // namespace emu::blas
