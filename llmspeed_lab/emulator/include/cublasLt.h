// cuBLASLt's matmul, with a bias and an activation, computed on the CPU.
#pragma once
#include "cublas_v2.h"

enum cublasLtOrder_t { CUBLASLT_ORDER_COL, CUBLASLT_ORDER_ROW };
// Each part of an epilogue has a bit.
enum cublasLtEpilogue_t {
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_RELU_BIAS = 6,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_EPILOGUE_GELU_BIAS = 36,
};

struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, columns, leading, batch_stride = 0;
  int batch = 1;
  cublasLtOrder_t order = CUBLASLT_ORDER_COL;

  emu::blas::Matrix of(const void* data, cublasOperation_t operation, int in_batch) const {
    const cublasOperation_t stored = order == CUBLASLT_ORDER_COL ? CUBLAS_OP_N : CUBLAS_OP_T;
    const auto matrix = emu::blas::operand(stored, data, type, rows, columns, leading);
    return (operation == CUBLAS_OP_N ? matrix : matrix.transposed()).moved(in_batch * batch_stride);
  }
};

struct cublasLtMatmulDescOpaque_t {
  cudaDataType scalar_type;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  int bias_type = -1;  // the result's
};

// An attribute is the offset of its field.
enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_ORDER = offsetof(cublasLtMatrixLayoutOpaque_t, order),
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = offsetof(cublasLtMatrixLayoutOpaque_t, batch),
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET =
      offsetof(cublasLtMatrixLayoutOpaque_t, batch_stride),
};
enum cublasLtMatmulDescAttributes_t {
  CUBLASLT_MATMUL_DESC_SCALE_TYPE = offsetof(cublasLtMatmulDescOpaque_t, scalar_type),
  CUBLASLT_MATMUL_DESC_TRANSA = offsetof(cublasLtMatmulDescOpaque_t, op_a),
  CUBLASLT_MATMUL_DESC_TRANSB = offsetof(cublasLtMatmulDescOpaque_t, op_b),
  CUBLASLT_MATMUL_DESC_EPILOGUE = offsetof(cublasLtMatmulDescOpaque_t, epilogue),
  CUBLASLT_MATMUL_DESC_BIAS_POINTER = offsetof(cublasLtMatmulDescOpaque_t, bias),
  CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = offsetof(cublasLtMatmulDescOpaque_t, bias_type),
};
enum cublasLtMatmulPreferenceAttributes_t { CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES };

using cublasLtHandle_t = struct cublasLtContext*;
using cublasLtMatmulPreference_t = struct cublasLtMatmulPreferenceOpaque_t*;
using cublasLtMatrixLayout_t = cublasLtMatrixLayoutOpaque_t*;
using cublasLtMatmulDesc_t = cublasLtMatmulDescOpaque_t*;

namespace emu::blas {
template <class T>
cublasStatus_t make(T** made, T value) {
  *made = new T(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t discard(T* made) {
  delete made;
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Attribute>
cublasStatus_t set(T* made, Attribute offset, const void* value, size_t bytes) {
  if (offset + bytes > sizeof(T)) reject("cuBLASLt was given an attribute of the wrong size");
  memcpy((char*)made + offset, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}
}  // namespace emu::blas

inline cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                 int64_t rows, int64_t columns, int64_t leading) {
  return emu::blas::make(layout, {type, rows, columns, leading});
}

inline cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t,
                                               cudaDataType scalar_type) {
  return emu::blas::make(matmul, {scalar_type});
}

static constexpr auto& cublasLtMatrixLayoutSetAttribute =
    emu::blas::set<cublasLtMatrixLayoutOpaque_t, cublasLtMatrixLayoutAttribute_t>;
static constexpr auto& cublasLtMatmulDescSetAttribute =
    emu::blas::set<cublasLtMatmulDescOpaque_t, cublasLtMatmulDescAttributes_t>;
static constexpr auto& cublasLtMatrixLayoutDestroy =
    emu::blas::discard<cublasLtMatrixLayoutOpaque_t>;
static constexpr auto& cublasLtMatmulDescDestroy = emu::blas::discard<cublasLtMatmulDescOpaque_t>;

// There is one algorithm, and it needs neither a handle nor a workspace.
struct cublasLtMatmulAlgo_t {};
struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  cublasStatus_t state;
};

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return {}; }
inline cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) { return {}; }
inline cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                           cublasLtMatmulPreferenceAttributes_t,
                                                           const void*, size_t) {
  return {};
}

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatmulPreference_t, int,
                                                     cublasLtMatmulHeuristicResult_t* results,
                                                     int* count) {
  *results = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t matmul,
                                     const void* alpha, const void* a,
                                     cublasLtMatrixLayout_t a_layout, const void* b,
                                     cublasLtMatrixLayout_t b_layout, const void* beta,
                                     const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                     cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*,
                                     void*, size_t, cudaStream_t) {
  using namespace emu::blas;
  const auto bias_type = matmul->bias_type < 0 ? d_layout->type : cudaDataType(matmul->bias_type);
  const Matrix bias = {matmul->bias, bias_type, d_layout->rows, 1, 1};
  for (int i = 0; i < d_layout->batch; ++i) {
    multiply({d_layout->of(d, CUBLAS_OP_N, i), read_scalar(alpha, matmul->scalar_type, false),
              a_layout->of(a, matmul->op_a, i), b_layout->of(b, matmul->op_b, i),
              read_scalar(beta, matmul->scalar_type, false), c_layout->of(c, CUBLAS_OP_N, i),
              matmul->epilogue & CUBLASLT_EPILOGUE_BIAS ? bias : Matrix(),
              matmul->epilogue & CUBLASLT_EPILOGUE_RELU   ? Activation::relu
              : matmul->epilogue & CUBLASLT_EPILOGUE_GELU ? Activation::gelu
                                                          : Activation::none});
  }
  return CUBLAS_STATUS_SUCCESS;
}
