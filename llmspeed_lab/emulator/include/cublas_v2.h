// The part of cuBLAS that people check their kernels against, computed on the CPU.
#pragma once
#define CUBLAS_API_H_  // by which other people's headers tell that this one is there
#include <math.h>

#include "blas.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "runtime_api.h"

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_MAPPING_ERROR = 11,
  CUBLAS_STATUS_EXECUTION_FAILED = 13,
  CUBLAS_STATUS_INTERNAL_ERROR = 14,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_STATUS_LICENSE_ERROR = 16,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasGemmAlgo_t {
  CUBLAS_GEMM_DEFAULT = -1,
  CUBLAS_GEMM_DFALT = -1,
  CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
};
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH,
  CUBLAS_TENSOR_OP_MATH,
  CUBLAS_PEDANTIC_MATH,
  CUBLAS_TF32_TENSOR_OP_MATH,
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32I = 72,
  CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_16BF = 75,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};
using cublasDataType_t = cudaDataType;

struct cublasContext {
  cublasPointerMode_t scalars_on_device = CUBLAS_POINTER_MODE_HOST;
};
using cublasHandle_t = cublasContext*;

inline const char* cublasGetStatusName(cublasStatus_t status) {
  return status ? "a cuBLAS error" : "CUBLAS_STATUS_SUCCESS";
}

inline const char* cublasGetStatusString(cublasStatus_t status) {
  return status ? "a cuBLAS error" : "success";
}

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  handle->scalars_on_device = mode;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return {}; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return {}; }
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return {}; }

inline cublasStatus_t cublasSetMatrix(int rows, int columns, int size, const void* from,
                                      int from_leading, void* to, int to_leading) {
  cudaMemcpy2D(to, size_t(to_leading) * size, from, size_t(from_leading) * size,
               size_t(rows) * size, columns, cudaMemcpyHostToDevice);
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasGetMatrix(int rows, int columns, int size, const void* from,
                                      int from_leading, void* to, int to_leading) {
  cudaMemcpy2D(to, size_t(to_leading) * size, from, size_t(from_leading) * size,
               size_t(rows) * size, columns, cudaMemcpyDeviceToHost);
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetVector(int n, int size, const void* from, int from_step, void* to,
                                      int to_step) {
  return cublasSetMatrix(1, n, size, from, from_step, to, to_step);
}

inline cublasStatus_t cublasGetVector(int n, int size, const void* from, int from_step, void* to,
                                      int to_step) {
  return cublasGetMatrix(1, n, size, from, from_step, to, to_step);
}

namespace emu::blas {

template <class T>
constexpr cudaDataType TYPE = same<T, float>    ? CUDA_R_32F
                              : same<T, double> ? CUDA_R_64F
                                                : CUDA_R_16F;

// Of alpha and beta. Before CUDA 11, this was what a call named as its compute type.
inline cudaDataType scalar_type(cudaDataType type) { return type; }
inline cudaDataType scalar_type(cublasComputeType_t type) {
  return type == CUBLAS_COMPUTE_16F   ? CUDA_R_16F
         : type == CUBLAS_COMPUTE_64F ? CUDA_R_64F
         : type == CUBLAS_COMPUTE_32I ? CUDA_R_32I
                                      : CUDA_R_32F;
}

inline double scalar(cublasHandle_t handle, const void* where, cudaDataType type) {
  return read_scalar(where, type, handle->scalars_on_device);
}

// A column-major matrix that has these rows and columns once `operation` is applied.
inline Matrix operand(cublasOperation_t operation, const void* data, cudaDataType type,
                      int64_t rows, int64_t columns, int64_t leading) {
  if (rows < 0 || columns < 0) reject("cuBLAS was given a negative size");
  if (leading < (operation == CUBLAS_OP_N ? rows : columns)) {
    reject("cuBLAS was given a leading dimension that is less than the length of a column,");
  }
  if (operation == CUBLAS_OP_N) return {data, type, rows, columns, 1, leading};
  return {data, type, rows, columns, leading, 1};
}

// With a negative step, BLAS starts at the far end.
template <class T>
Matrix column(const T* data, int64_t length, int64_t step) {
  return {data, TYPE<T>, length, 1, step, 0, step < 0 ? (1 - length) * step : 0};
}

template <class T>
cublasStatus_t result(cublasHandle_t handle, T* where, double value) {
  write_scalar(where, TYPE<T>, handle->scalars_on_device, value);
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t run(const Product& product) {
  multiply(product);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace emu::blas

template <class ComputeType>
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch, ComputeType compute,
                                          cublasGemmAlgo_t) {
  using namespace emu::blas;
  for (int i = 0; i < batch; ++i) {
    const Matrix out = operand(CUBLAS_OP_N, c, c_type, m, n, ldc).moved(i * c_stride);
    multiply({out, scalar(handle, alpha, scalar_type(compute)),
              operand(op_a, a, a_type, m, k, lda).moved(i * a_stride),
              operand(op_b, b, b_type, k, n, ldb).moved(i * b_stride),
              scalar(handle, beta, scalar_type(compute)), out});
  }
  return CUBLAS_STATUS_SUCCESS;
}

template <class ComputeType>
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            ComputeType compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

// The arrays of pointers are in device memory.
template <class ComputeType>
cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                   cublasOperation_t op_b, int m, int n, int k, const void* alpha,
                                   const void* const a[], cudaDataType a_type, int lda,
                                   const void* const b[], cudaDataType b_type, int ldb,
                                   const void* beta, void* const c[], cudaDataType c_type, int ldc,
                                   int batch, ComputeType compute, cublasGemmAlgo_t algorithm) {
  const auto fetch = [](const void* const* pointer) {
    void* fetched;
    cudaMemcpyAsync(&fetched, pointer, sizeof fetched, cudaMemcpyDeviceToHost);
    return fetched;
  };
  for (int i = 0; i < batch; ++i) {
    cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, fetch(a + i), a_type, lda, fetch(b + i),
                 b_type, ldb, beta, fetch(c + i), c_type, ldc, compute, algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSgemmEx(cublasHandle_t handle, cublasOperation_t op_a,
                                    cublasOperation_t op_b, int m, int n, int k, const float* alpha,
                                    const void* a, cudaDataType a_type, int lda, const void* b,
                                    cudaDataType b_type, int ldb, const float* beta, void* c,
                                    cudaDataType c_type, int ldc) {
  return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                      c_type, ldc, CUDA_R_32F, CUBLAS_GEMM_DEFAULT);
}

// cuBLAS names each routine once for each type: cublasSgemm, cublasDgemm and cublasHgemm.
namespace emu::blas {

template <class T>
cublasStatus_t gemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                  cublasOperation_t op_b, int m, int n, int k, const T* alpha,
                                  const T* a, int lda, long long a_stride, const T* b, int ldb,
                                  long long b_stride, const T* beta, T* c, int ldc,
                                  long long c_stride, int batch) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, TYPE<T>, lda, a_stride,
                                    b, TYPE<T>, ldb, b_stride, beta, c, TYPE<T>, ldc, c_stride,
                                    batch, TYPE<T>, CUBLAS_GEMM_DEFAULT);
}

template <class T>
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                    int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb,
                    const T* beta, T* c, int ldc) {
  return gemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc,
                            0, 1);
}

template <class T>
cublasStatus_t gemmBatched(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const T* alpha, const T* const a[], int lda,
                           const T* const b[], int ldb, const T* beta, T* const c[], int ldc,
                           int batch) {
  return cublasGemmBatchedEx(handle, op_a, op_b, m, n, k, alpha, (const void* const*)a, TYPE<T>,
                             lda, (const void* const*)b, TYPE<T>, ldb, beta, (void* const*)c,
                             TYPE<T>, ldc, batch, TYPE<T>, CUBLAS_GEMM_DEFAULT);
}

template <class T>
cublasStatus_t geam(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                    int n, const T* alpha, const T* a, int lda, const T* beta, const T* b, int ldb,
                    T* c, int ldc) {
  return run({operand(CUBLAS_OP_N, c, TYPE<T>, m, n, ldc), scalar(handle, alpha, TYPE<T>),
              operand(op_a, a, TYPE<T>, m, n, lda), Matrix(), scalar(handle, beta, TYPE<T>),
              operand(op_b, b, TYPE<T>, m, n, ldb)});
}

template <class T>
cublasStatus_t gemv(cublasHandle_t handle, cublasOperation_t operation, int m, int n,
                    const T* alpha, const T* a, int lda, const T* x, int x_step, const T* beta,
                    T* y, int y_step) {
  const Matrix stored = operand(CUBLAS_OP_N, a, TYPE<T>, m, n, lda);
  const Matrix matrix = operation == CUBLAS_OP_N ? stored : stored.transposed();
  const Matrix out = column(y, matrix.rows, y_step);
  return run({out, scalar(handle, alpha, TYPE<T>), matrix, column(x, matrix.columns, x_step),
              scalar(handle, beta, TYPE<T>), out});
}

template <class T>
cublasStatus_t axpy(cublasHandle_t handle, int n, const T* alpha, const T* x, int x_step, T* y,
                    int y_step) {
  const Matrix out = column(y, n, y_step);
  return run({out, scalar(handle, alpha, TYPE<T>), column(x, n, x_step), Matrix(), 1, out});
}

template <class T>
cublasStatus_t scal(cublasHandle_t handle, int n, const T* alpha, T* x, int step) {
  const Matrix out = column(x, n, step);
  return run({out, scalar(handle, alpha, TYPE<T>), out, Matrix(), 0, Matrix()});
}

template <class T>
cublasStatus_t copy(cublasHandle_t, int n, const T* x, int x_step, T* y, int y_step) {
  return run({column(y, n, y_step), 1, column(x, n, x_step), Matrix(), 0, Matrix()});
}

template <class T>
cublasStatus_t dot(cublasHandle_t handle, int n, const T* x, int x_step, const T* y, int y_step,
                   T* sum) {
  return result(handle, sum, dot(column(x, n, x_step), column(y, n, y_step)));
}

template <class T>
cublasStatus_t nrm2(cublasHandle_t handle, int n, const T* x, int step, T* norm) {
  return result(handle, norm, sqrt(dot(column(x, n, step), column(x, n, step))));
}

template <class T>
cublasStatus_t asum(cublasHandle_t handle, int n, const T* x, int step, T* sum) {
  return result(handle, sum, sum_of_magnitudes(column(x, n, step)));
}

}  // namespace emu::blas

// clang-format off
#define EMU_ROUTINE(letter, T, name) static constexpr auto& cublas##letter##name = emu::blas::name<T>;
#define EMU_PRODUCTS(letter, T) \
  EMU_ROUTINE(letter, T, gemm) EMU_ROUTINE(letter, T, gemmBatched) \
  EMU_ROUTINE(letter, T, gemmStridedBatched)
#define EMU_OTHERS(letter, T) \
  EMU_ROUTINE(letter, T, geam) EMU_ROUTINE(letter, T, gemv) EMU_ROUTINE(letter, T, axpy) \
  EMU_ROUTINE(letter, T, scal) EMU_ROUTINE(letter, T, copy) EMU_ROUTINE(letter, T, dot) \
  EMU_ROUTINE(letter, T, nrm2) EMU_ROUTINE(letter, T, asum)
EMU_PRODUCTS(S, float) EMU_PRODUCTS(D, double) EMU_PRODUCTS(H, __half)
EMU_OTHERS(S, float) EMU_OTHERS(D, double)
#undef EMU_ROUTINE
#undef EMU_PRODUCTS
#undef EMU_OTHERS
    // clang-format on
