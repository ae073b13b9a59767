// float4 and its relatives, with the alignment that makes each one a single access.
#pragma once
#include "emulator.h"

#define EMU_VECTORS(name, T)                                                    \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  EMU_INLINE name##1 make_##name##1(T x) { return {x}; }                        \
  EMU_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                \
  EMU_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }        \
  EMU_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

EMU_VECTORS(char, signed char)
EMU_VECTORS(uchar, unsigned char)
EMU_VECTORS(short, short)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(long, long)
EMU_VECTORS(ulong, unsigned long)
EMU_VECTORS(longlong, long long)
EMU_VECTORS(ulonglong, unsigned long long)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)
#undef EMU_VECTORS

using double4_16a = double4;

constexpr dim3::dim3(const uint3& sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
constexpr dim3::operator uint3() const { return {x, y, z}; }
