// Of the driver's API, the tensor maps. Textbooks include this header for cuda_runtime.h's sake.
#pragma once
#include <string.h>

#include "hopper.h"
#include "runtime_api.h"

using cuuint32_t = uint32_t;
using cuuint64_t = uint64_t;

// A call that fails ends in a report, and so never returns anything else.
enum CUresult { CUDA_SUCCESS };

inline CUresult cuGetErrorName(CUresult, const char** name) {
  *name = "CUDA_SUCCESS";
  return CUDA_SUCCESS;
}

inline CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "no error";
  return CUDA_SUCCESS;
}

struct alignas(64) CUtensorMap : emu::TensorMap {};

// A copy needs to know only an element's size, so that is what these stand for.
enum CUtensorMapDataType {
  CU_TENSOR_MAP_DATA_TYPE_UINT8 = 1,
  CU_TENSOR_MAP_DATA_TYPE_UINT16 = 2,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 2,
  CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 2,
  CU_TENSOR_MAP_DATA_TYPE_UINT32 = 4,
  CU_TENSOR_MAP_DATA_TYPE_INT32 = 4,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 4,
  CU_TENSOR_MAP_DATA_TYPE_UINT64 = 8,
  CU_TENSOR_MAP_DATA_TYPE_INT64 = 8,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
};
enum CUtensorMapSwizzle {
  CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_32B = 32,
  CU_TENSOR_MAP_SWIZZLE_64B = 64,
  CU_TENSOR_MAP_SWIZZLE_128B = 128,
};
enum CUtensorMapL2promotion {
  CU_TENSOR_MAP_L2_PROMOTION_NONE,
  CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
  CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
};
enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE };
enum CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE };

inline CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType element_bytes,
                                       cuuint32_t dimensions, void* data, const cuuint64_t* sizes,
                                       const cuuint64_t* outer_strides, const cuuint32_t* box,
                                       const cuuint32_t* steps, CUtensorMapInterleave,
                                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                       CUtensorMapFloatOOBfill) {
  if (dimensions < 1 || dimensions > map->MOST_DIMENSIONS) {
    emu::reject("a tensor map needs 1 to 5 dimensions");
  }
  *map = {};
  map->data = static_cast<char*>(data);
  map->dimensions = dimensions;
  map->swizzled_bytes = swizzle;
  for (unsigned d = 0; d < dimensions; ++d) {
    if (steps[d] != 1) emu::reject("the emulator lacks tensor maps that skip elements, as");
    map->strides[d] = d == 0 ? element_bytes : outer_strides[d - 1];
    map->sizes[d] = sizes[d];
    map->box[d] = box[d] <= UINT16_MAX ? box[d] : 0;
  }
  if (const char* fault = emu::fault_of(*map)) emu::reject(fault);
  return CUDA_SUCCESS;
}

constexpr int cudaEnableDefault = 0;
enum cudaDriverEntryPointQueryResult { cudaDriverEntryPointSuccess };

inline cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, int,
                                           cudaDriverEntryPointQueryResult* result = nullptr) {
  if (strcmp(name, "cuTensorMapEncodeTiled")) {
    emu::reject("the emulator lacks that driver function");
  }
  *function = reinterpret_cast<void*>(&cuTensorMapEncodeTiled);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

inline cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned, int flags,
    cudaDriverEntryPointQueryResult* result = nullptr) {
  return cudaGetDriverEntryPoint(name, function, flags, result);
}
