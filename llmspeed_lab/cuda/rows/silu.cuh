// SiLU, the activation of Llama's MLP: x * sigmoid(x).
#pragma once
#include "../attention/softmax.cuh"
#include "../common/ptx.cuh"

__device__ __forceinline__ float silu(float x) { return __fdividef(x, 1 + ptx::exp2(-x * LOG2_E)); }
