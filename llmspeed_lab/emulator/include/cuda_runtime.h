// CUDA's language for the host compiler. Included in every kernel, as nvcc does.
#pragma once
// Sources rely on these, which nvcc's own header brings along.
#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <time.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>

#include "device_atomics.h"
#include "device_math.h"
#include "device_warps.h"
#include "emulator.h"
#include "inline_ptx.h"
#include "launches.h"
#include "library_hooks.h"
#include "rewritten.h"
#include "runtime_api.h"
#include "vector_types.h"

// The front end rewrites these words. They are macros for the sources that ask if they are.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__
#define __forceinline__ EMU_INLINE
#define __align__(bytes) __attribute__((aligned(bytes)))

#define printf emu_printf
using emu::emu_printf;
// clang takes no steps in a function that always aborts, so the signal would come with no line.
[[noreturn]] EMU_INLINE void emu_abort() { emu::reject("abort() was called"); }
#define abort emu_abort
namespace std {
using ::emu_abort;
using emu::emu_printf;
}  // namespace std

static constexpr const dim3& threadIdx = emu::builtins.thread_idx;
static constexpr const dim3& blockIdx = emu::builtins.block_idx;
static constexpr const dim3& blockDim = emu::builtins.block_dim;
static constexpr const dim3& gridDim = emu::builtins.grid_dim;

EMU_INLINE void __syncthreads() { emu::sync_block(false); }
EMU_INLINE int __syncthreads_count(int vote) { return emu::sync_block(vote); }
EMU_INLINE int __syncthreads_or(int vote) { return emu::sync_block(vote) > 0; }
EMU_INLINE int __syncthreads_and(int vote) { return emu::sync_block(!vote) == 0; }

EMU_INLINE void __trap() { emu::reject("the kernel called __trap()"); }
