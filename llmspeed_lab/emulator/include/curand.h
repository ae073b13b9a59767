// cuRAND on the host. The numbers have the right distributions, but are not those of a GPU.
#pragma once
#include <math.h>

#include "runtime_api.h"

namespace emu {

// SplitMix64: a counter, scrambled.
struct Random {
  static constexpr uint64_t STEP = 0x9e3779b97f4a7c15;
  uint64_t counter;

  static EMU_INLINE uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  static EMU_INLINE Random at(uint64_t seed, uint64_t sequence, uint64_t offset) {
    return {scramble(scramble(seed + STEP) + sequence) + offset * STEP};
  }

  EMU_INLINE uint64_t bits() { return scramble(counter += STEP); }
  EMU_INLINE double uniform() { return ((bits() >> 11) + 1) * 0x1p-53; }  // in (0, 1]

  EMU_INLINE double normal() {  // by Box and Muller's method
    const double radius = sqrt(-2 * log(uniform()));
    return radius * cos(2 * M_PI * uniform());
  }
};

}  // namespace emu

enum curandStatus_t { CURAND_STATUS_SUCCESS };
enum curandRngType_t {
  CURAND_RNG_PSEUDO_DEFAULT,
  CURAND_RNG_PSEUDO_XORWOW,
  CURAND_RNG_PSEUDO_MRG32K3A,
  CURAND_RNG_PSEUDO_MTGP32,
  CURAND_RNG_PSEUDO_PHILOX4_32_10,
};

struct curandGenerator_st {
  uint64_t seed = 0, offset = 0;

  template <class T, class Draw>
  curandStatus_t fill(T* out, size_t count, Draw draw) {
    emu::check_device_range(out, count * sizeof(T));
    for (size_t i = 0; i < count; ++i) {
      const T value = draw(emu::Random::at(seed, offset++, 0));
      emu::copy_bytes(out + i, &value, sizeof value);
    }
    return CURAND_STATUS_SUCCESS;
  }
};
using curandGenerator_t = curandGenerator_st*;

inline curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
  *generator = new curandGenerator_st;
  return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  delete generator;
  return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t it, uint64_t seed) {
  *it = {seed};
  return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetGeneratorOffset(curandGenerator_t it, uint64_t offset) {
  it->offset = offset;
  return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetStream(curandGenerator_t, cudaStream_t) { return {}; }

inline curandStatus_t curandGenerate(curandGenerator_t it, unsigned* out, size_t count) {
  return it->fill(out, count, [](emu::Random random) { return random.bits() >> 32; });
}

inline curandStatus_t curandGenerateUniform(curandGenerator_t it, float* out, size_t count) {
  return it->fill(out, count, [](emu::Random random) { return random.uniform(); });
}

inline curandStatus_t curandGenerateUniformDouble(curandGenerator_t it, double* out, size_t count) {
  return it->fill(out, count, [](emu::Random random) { return random.uniform(); });
}

inline curandStatus_t curandGenerateNormal(curandGenerator_t it, float* out, size_t count,
                                           float mean, float deviation) {
  return it->fill(out, count, [=](emu::Random r) { return mean + deviation * r.normal(); });
}
