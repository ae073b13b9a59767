// cuRAND in a kernel. The numbers have the right distributions, but are not those of a GPU.
#pragma once
#include <math.h>

#include "curand.h"
#include "vector_types.h"

using curandState = emu::Random;
using curandState_t = emu::Random;
using curandStateXORWOW = emu::Random;
using curandStateXORWOW_t = emu::Random;
using curandStatePhilox4_32_10_t = emu::Random;

EMU_INLINE void curand_init(unsigned long long seed, unsigned long long sequence,
                            unsigned long long offset, curandState* state) {
  *state = emu::Random::at(seed, sequence, offset);
}

EMU_INLINE unsigned curand(curandState* state) { return state->bits() >> 32; }
EMU_INLINE float curand_uniform(curandState* state) { return state->uniform(); }
EMU_INLINE double curand_uniform_double(curandState* state) { return state->uniform(); }
EMU_INLINE float curand_normal(curandState* state) { return state->normal(); }
EMU_INLINE double curand_normal_double(curandState* state) { return state->normal(); }

EMU_INLINE float4 curand_uniform4(curandState* s) {
  return {curand_uniform(s), curand_uniform(s), curand_uniform(s), curand_uniform(s)};
}

EMU_INLINE float4 curand_normal4(curandState* s) {
  return {curand_normal(s), curand_normal(s), curand_normal(s), curand_normal(s)};
}
