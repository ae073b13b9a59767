// N values as they came from memory, in whole 32-bit words.
//
// The compiler may give each 16-bit value of a Vector a register of its own as soon as it is
// loaded. That doubles the registers, and waits for one load before it starts the next.
#pragma once
#include "element.cuh"

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packed {
  uint32_t words[N * sizeof(T) / 4];

  static __device__ __forceinline__ Packed load(const T* first) {
    return *reinterpret_cast<const Packed*>(first);
  }

  static __device__ __forceinline__ Packed of(Vector<T, N> values) {
    return same_bits_as<Packed>(values);
  }

  __device__ __forceinline__ Vector<T, N> values() const {
    Vector<T, N> values;
    reinterpret_cast<Packed&>(values) = *this;
    return values;
  }

  __device__ __forceinline__ Vector<float, N> floats() const {
    if constexpr (!is_bf16<T>) return to_float(values());
    Vector<float, N> wide;  // a BF16 is the upper half of a float
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t word = words[i / 2];
      wide.at[i] = same_bits_as<float>(i % 2 ? word & 0xffff0000 : word << 16);
    }
    return wide;
  }
};
