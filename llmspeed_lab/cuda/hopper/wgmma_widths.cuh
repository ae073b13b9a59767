// PTX wants every register of a wgmma spelled out, and numbered. This spells them, for each width.
#pragma once

// clang-format off
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_144 NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NAMES_160 NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_176 NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NAMES_192 NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_208 NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NAMES_224 NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_240 NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NAMES_256 NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

// The operands, from an array `d` that holds all the sums.
#define FLOAT_SUM(i) "+f"(d[i])
#define INT_SUM(i) "+r"(d[i])
#define SUMS_16(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7)
#define SUMS_32(X) SUMS_16(X), X(8), X(9), X(10), X(11), X(12), X(13), X(14), X(15)
#define SUMS_48(X) SUMS_32(X), X(16), X(17), X(18), X(19), X(20), X(21), X(22), X(23)
#define SUMS_64(X) SUMS_48(X), X(24), X(25), X(26), X(27), X(28), X(29), X(30), X(31)
#define SUMS_80(X) SUMS_64(X), X(32), X(33), X(34), X(35), X(36), X(37), X(38), X(39)
#define SUMS_96(X) SUMS_80(X), X(40), X(41), X(42), X(43), X(44), X(45), X(46), X(47)
#define SUMS_112(X) SUMS_96(X), X(48), X(49), X(50), X(51), X(52), X(53), X(54), X(55)
#define SUMS_128(X) SUMS_112(X), X(56), X(57), X(58), X(59), X(60), X(61), X(62), X(63)
#define SUMS_144(X) SUMS_128(X), X(64), X(65), X(66), X(67), X(68), X(69), X(70), X(71)
#define SUMS_160(X) SUMS_144(X), X(72), X(73), X(74), X(75), X(76), X(77), X(78), X(79)
#define SUMS_176(X) SUMS_160(X), X(80), X(81), X(82), X(83), X(84), X(85), X(86), X(87)
#define SUMS_192(X) SUMS_176(X), X(88), X(89), X(90), X(91), X(92), X(93), X(94), X(95)
#define SUMS_208(X) SUMS_192(X), X(96), X(97), X(98), X(99), X(100), X(101), X(102), X(103)
#define SUMS_224(X) SUMS_208(X), X(104), X(105), X(106), X(107), X(108), X(109), X(110), X(111)
#define SUMS_240(X) SUMS_224(X), X(112), X(113), X(114), X(115), X(116), X(117), X(118), X(119)
#define SUMS_256(X) SUMS_240(X), X(120), X(121), X(122), X(123), X(124), X(125), X(126), X(127)

// X(the width, and the numbers of the operands that follow its sums)
#define FOR_EACH_WIDTH(X) \
  X(16, 8, 9, 10, 11, 12, 13, 14) \
  X(32, 16, 17, 18, 19, 20, 21, 22) \
  X(48, 24, 25, 26, 27, 28, 29, 30) \
  X(64, 32, 33, 34, 35, 36, 37, 38) \
  X(80, 40, 41, 42, 43, 44, 45, 46) \
  X(96, 48, 49, 50, 51, 52, 53, 54) \
  X(112, 56, 57, 58, 59, 60, 61, 62) \
  X(128, 64, 65, 66, 67, 68, 69, 70) \
  X(144, 72, 73, 74, 75, 76, 77, 78) \
  X(160, 80, 81, 82, 83, 84, 85, 86) \
  X(176, 88, 89, 90, 91, 92, 93, 94) \
  X(192, 96, 97, 98, 99, 100, 101, 102) \
  X(208, 104, 105, 106, 107, 108, 109, 110) \
  X(224, 112, 113, 114, 115, 116, 117, 118) \
  X(240, 120, 121, 122, 123, 124, 125, 126) \
  X(256, 128, 129, 130, 131, 132, 133, 134)

// PTX's name for the ELEMENT.
#define PTX_fp16 "f16"
#define PTX_bf16 "bf16"
#define PTX_fp32 "f16"  // which wgmma does not take, but a kernel may include this all the same
#define PTX_NAMED(name) PTX_##name
#define PTX_TYPE(element) PTX_NAMED(element)

// The instruction up to its sums, then OPERANDS, which name the inputs that come last.
#define WGMMA_IF_THAT_WIDE(N, OPERANDS, ...) \
  if constexpr (8 * BLOCKS == N) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." PTX_TYPE(ELEMENT) "." \
                 PTX_TYPE(ELEMENT) " {" NAMES_##N "}, " OPERANDS ";" \
                 : SUMS_##N(FLOAT_SUM) : __VA_ARGS__ : "memory");

// The two ones say to negate neither operand.
#define WGMMA_FROM_SHARED(N, A, B, ADD, TRANSPOSE_A, TRANSPOSE_B, ...) \
  WGMMA_IF_THAT_WIDE(N, "%" #A ", %" #B ", %" #ADD ", 1, 1, %" #TRANSPOSE_A ", %" #TRANSPOSE_B, \
                     "l"(a), "l"(b), "n"(int(ADDS)), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)))
#define WGMMA_FROM_REGISTERS(N, A0, A1, A2, A3, B, ADD, TRANSPOSE_B) \
  WGMMA_IF_THAT_WIDE(N, "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", %" #ADD ", 1, 1, %" \
                     #TRANSPOSE_B, "r"(a.regs[0]), "r"(a.regs[1]), "r"(a.regs[2]), \
                     "r"(a.regs[3]), "l"(b), "n"(int(ADDS)), "n"(int(!B_ALONG_K)))
// clang-format on
