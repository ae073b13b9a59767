// bfloat16.
#pragma once
#include "cuda_fp16.h"

using __nv_bfloat16 = emu::Float16<emu::Format::bf16>;
using __nv_bfloat162 = emu::Pair16<emu::Format::bf16>;
using __nv_bfloat16_raw = emu::Raw16<emu::Format::bf16>;
using __nv_bfloat162_raw = emu::RawPair16<emu::Format::bf16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

EMU_CONVERSIONS(bfloat16, __nv_bfloat16, __nv_bfloat162, emu::Format::bf16)

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
