// wgmma for a kernel that learns its tile's width only at run time. That may be any multiple of 8,
// so these are the widths between those of wgmma_widths.cuh.
#pragma once
#include "wgmma_ptx.cuh"

// clang-format off
#define NAMES_8 "%0, %1, %2, %3"
#define NAMES_24 NAMES_16 ", %8, %9, %10, %11"
#define NAMES_40 NAMES_32 ", %16, %17, %18, %19"
#define NAMES_56 NAMES_48 ", %24, %25, %26, %27"
#define NAMES_72 NAMES_64 ", %32, %33, %34, %35"
#define NAMES_88 NAMES_80 ", %40, %41, %42, %43"
#define NAMES_104 NAMES_96 ", %48, %49, %50, %51"
#define NAMES_120 NAMES_112 ", %56, %57, %58, %59"
#define NAMES_136 NAMES_128 ", %64, %65, %66, %67"
#define NAMES_152 NAMES_144 ", %72, %73, %74, %75"
#define NAMES_168 NAMES_160 ", %80, %81, %82, %83"
#define NAMES_184 NAMES_176 ", %88, %89, %90, %91"
#define NAMES_200 NAMES_192 ", %96, %97, %98, %99"
#define NAMES_216 NAMES_208 ", %104, %105, %106, %107"
#define NAMES_232 NAMES_224 ", %112, %113, %114, %115"
#define NAMES_248 NAMES_240 ", %120, %121, %122, %123"

#define SUMS_8(X) X(0), X(1), X(2), X(3)
#define SUMS_24(X) SUMS_16(X), X(8), X(9), X(10), X(11)
#define SUMS_40(X) SUMS_32(X), X(16), X(17), X(18), X(19)
#define SUMS_56(X) SUMS_48(X), X(24), X(25), X(26), X(27)
#define SUMS_72(X) SUMS_64(X), X(32), X(33), X(34), X(35)
#define SUMS_88(X) SUMS_80(X), X(40), X(41), X(42), X(43)
#define SUMS_104(X) SUMS_96(X), X(48), X(49), X(50), X(51)
#define SUMS_120(X) SUMS_112(X), X(56), X(57), X(58), X(59)
#define SUMS_136(X) SUMS_128(X), X(64), X(65), X(66), X(67)
#define SUMS_152(X) SUMS_144(X), X(72), X(73), X(74), X(75)
#define SUMS_168(X) SUMS_160(X), X(80), X(81), X(82), X(83)
#define SUMS_184(X) SUMS_176(X), X(88), X(89), X(90), X(91)
#define SUMS_200(X) SUMS_192(X), X(96), X(97), X(98), X(99)
#define SUMS_216(X) SUMS_208(X), X(104), X(105), X(106), X(107)
#define SUMS_232(X) SUMS_224(X), X(112), X(113), X(114), X(115)
#define SUMS_248(X) SUMS_240(X), X(120), X(121), X(122), X(123)

#define FOR_EACH_ODD_WIDTH(X) \
  X(8, 4, 5, 6, 7, 8) \
  X(24, 12, 13, 14, 15, 16) \
  X(40, 20, 21, 22, 23, 24) \
  X(56, 28, 29, 30, 31, 32) \
  X(72, 36, 37, 38, 39, 40) \
  X(88, 44, 45, 46, 47, 48) \
  X(104, 52, 53, 54, 55, 56) \
  X(120, 60, 61, 62, 63, 64) \
  X(136, 68, 69, 70, 71, 72) \
  X(152, 76, 77, 78, 79, 80) \
  X(168, 84, 85, 86, 87, 88) \
  X(184, 92, 93, 94, 95, 96) \
  X(200, 100, 101, 102, 103, 104) \
  X(216, 108, 109, 110, 111, 112) \
  X(232, 116, 117, 118, 119, 120) \
  X(248, 124, 125, 126, 127, 128)

#define WGMMA_THAT_MAY_ADD(N, A, B, ADD, TRANSPOSE_A, TRANSPOSE_B, ...) \
  if constexpr (WIDTH == N) \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #ADD ", 0; " \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." PTX_TYPE(ELEMENT) "." \
                 PTX_TYPE(ELEMENT) " {" NAMES_##N "}, %" #A ", %" #B ", adds, 1, 1, %" \
                 #TRANSPOSE_A ", %" #TRANSPOSE_B "; }" \
                 : SUMS_##N(FLOAT_SUM) \
                 : "l"(a), "l"(b), "r"(int(adds)), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)) \
                 : "memory");
// clang-format on

namespace ptx {

// wgmma() on the first WIDTH columns of the sums. Unless it `adds`, it overwrites them.
template <int WIDTH, bool A_ALONG_K, bool B_ALONG_K>
__device__ __forceinline__ void wgmma_of_width(Sums* sums, uint64_t a, uint64_t b, bool adds) {
  float* const d = reinterpret_cast<float*>(sums);
  FOR_EACH_WIDTH(WGMMA_THAT_MAY_ADD)
  FOR_EACH_ODD_WIDTH(WGMMA_THAT_MAY_ADD)
}

}  // namespace ptx

template <int COLUMNS>
struct Width {
  static constexpr int COLS = COLUMNS;
};

// Calls work(Width<width>()). A wgmma's width is a part of the instruction, so work() is compiled
// for each multiple of 8 from LEAST to MOST, and a binary search finds the one to run.
template <int LEAST, int MOST, class Work>
__device__ __forceinline__ void with_width(int width, Work work) {
  constexpr int MIDDLE = (LEAST + MOST) / 16 * 8;
  if constexpr (LEAST == MOST) {
    work(Width<LEAST>());
  } else if (width <= MIDDLE) {
    with_width<LEAST, MIDDLE>(width, work);
  } else {
    with_width<MIDDLE + 8, MOST>(width, work);
  }
}
