// Complex numbers as pairs. The functions for float end in f.
#pragma once
#include <math.h>

#include "vector_types.h"

// clang-format off
#define EMU_COMPLEX(Z, T, f) \
  using Z = T##2; \
  EMU_INLINE Z make_##Z(T real, T imaginary) { return {real, imaginary}; } \
  EMU_INLINE T cuCreal##f(Z z) { return z.x; } \
  EMU_INLINE T cuCimag##f(Z z) { return z.y; } \
  EMU_INLINE T cuCabs##f(Z z) { return hypot##f(z.x, z.y); } \
  EMU_INLINE Z cuConj##f(Z z) { return {z.x, -z.y}; } \
  EMU_INLINE Z cuCadd##f(Z a, Z b) { return {a.x + b.x, a.y + b.y}; } \
  EMU_INLINE Z cuCsub##f(Z a, Z b) { return {a.x - b.x, a.y - b.y}; } \
  EMU_INLINE Z cuCmul##f(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  EMU_INLINE Z cuCfma##f(Z a, Z b, Z c) { return cuCadd##f(cuCmul##f(a, b), c); } \
  EMU_INLINE Z cuCdiv##f(Z a, Z b) { \
    const T length = cuCabs##f(b); /* whose square might overflow */ \
    return cuCmul##f({a.x / length, a.y / length}, {b.x / length, -b.y / length}); \
  }
EMU_COMPLEX(cuFloatComplex, float, f)
EMU_COMPLEX(cuDoubleComplex, double, )
#undef EMU_COMPLEX
// clang-format on

using cuComplex = cuFloatComplex;
EMU_INLINE cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
