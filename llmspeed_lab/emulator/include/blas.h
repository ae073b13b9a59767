// What cuBLAS asks of the runtime. Its arithmetic is in double precision, and is not traced.
#pragma once
#include "emulator.h"

enum cudaDataType_t {
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUDA_R_16F = 2,
  CUDA_R_8I = 3,
  CUDA_R_32I = 10,
  CUDA_R_16BF = 14,
};
using cudaDataType = cudaDataType_t;

namespace emu::blas {

// A matrix in device memory. The offset and the steps count elements.
struct Matrix {
  const void* data = nullptr;
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0, columns = 0, row_step = 0, column_step = 0, offset = 0;

  Matrix transposed() const { return {data, type, columns, rows, column_step, row_step, offset}; }
  Matrix moved(int64_t by) const {
    return {data, type, rows, columns, row_step, column_step, offset + by};
  }
};

enum class Activation { none, relu, gelu };

// out = activation(alpha * a @ b + beta * c + bias). A b of no columns stands for the identity.
struct Product {
  Matrix out;
  double alpha;
  Matrix a, b;
  double beta;
  Matrix c, bias = {};
  Activation activation = Activation::none;
};

EMU_API void multiply(const Product& product);
EMU_API double dot(const Matrix& x, const Matrix& y);
EMU_API double sum_of_magnitudes(const Matrix& x);

// A scalar is in device memory or the host's, as the handle's pointer mode says.
EMU_API double read_scalar(const void* scalar, cudaDataType type, bool on_device);
EMU_API void write_scalar(void* scalar, cudaDataType type, bool on_device, double value);

}  // namespace emu::blas
