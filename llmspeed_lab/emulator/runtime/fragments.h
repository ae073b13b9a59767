// The numbers in a fragment's registers, for mma and wgmma.
#pragma once
#include <tensor_cores.h>

#include <bit>

namespace emu {

constexpr int bits_of(Format format) {
  constexpr int BITS[] = {32, 32, 16, 16, 8, 8, 32, 8, 8, 4, 4};  // in the order of Format
  return BITS[int(format)];
}

template <int BITS, class Decode>
void unpack(const uint32_t* words, int count, float* values, Decode decode) {
  for (int w = 0; w < count; ++w) {
    for (int i = 0; i < 32 / BITS; ++i) values[32 / BITS * w + i] = decode(words[w] >> BITS * i);
  }
}

// A float holds each of these numbers, and any mma's sum of products of integers, exactly.
inline void unpack(Format format, const uint32_t* words, int count, float* values) {
  const auto fp8 = [=](uint32_t x) { return widen(x, format); };
  const auto tf32 = [](uint32_t x) { return std::bit_cast<float>(x & 0xffffe000); };
  switch (format) {
    case Format::fp16:
      return unpack<16>(words, count, values, [](uint16_t x) { return fp16_to_float(x); });
    case Format::bf16:
      return unpack<16>(words, count, values, [](uint16_t x) { return bf16_to_float(x); });
    case Format::tf32:
      return unpack<32>(words, count, values, tf32);
    case Format::s8:
      return unpack<8>(words, count, values, [](int8_t x) { return x; });
    case Format::u8:
      return unpack<8>(words, count, values, [](uint8_t x) { return x; });
    case Format::s4:
      return unpack<4>(words, count, values, [](uint32_t x) { return int8_t(x << 4) >> 4; });
    case Format::u4:
      return unpack<4>(words, count, values, [](uint32_t x) { return x & 15; });
    default:
      return unpack<8>(words, count, values, fp8);
  }
}

inline uint32_t pack_fp16(float low, float high) {
  return float_to_fp16(low) | uint32_t(float_to_fp16(high)) << 16;
}

}  // namespace emu
