// IEEE half precision.
#pragma once
#include "float16.h"

using __half = emu::Float16<emu::Format::fp16>;
using __half2 = emu::Pair16<emu::Format::fp16>;
using __half_raw = emu::Raw16<emu::Format::fp16>;
using __half2_raw = emu::RawPair16<emu::Format::fp16>;
using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;

EMU_CONVERSIONS(half, __half, __half2, emu::Format::fp16)
EMU_UNARY_FUNCTIONS(EMU_DECLARE_FOR_HALF)

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
