// From codes to 16-bit weights, two at a time, for the tensor cores.
#pragma once
#include <type_traits>

#include "../common/fragment.cuh"
#include "group.cuh"

// That weight's scale and offset, as two Elements in one register. Counted from the middle code,
// the offset is small, and rounding it to 16 bits costs little.
template <class Type>
__device__ __forceinline__ uint32_t narrowed(const Scales<Type>& scales, int weight) {
  const auto [scale, offset] = scales.affine(weight);
  return pack_pair(scale, fmaf(1 << (Type::BITS - 1), scale, offset));
}

// A quarter's n-th pair of weights, in one register. No conversion is needed: in the low bits of
// the FP16 number 1024 a code makes 1024 + code, and in BF16's 128 likewise.
template <int BITS>
__device__ __forceinline__ uint32_t unpack_pair(Quarter<BITS> quarter, int n, uint32_t affine) {
  using Pair = std::conditional_t<is_bf16<Element>, __nv_bfloat162, __half2>;
  constexpr float MAGIC = is_bf16<Element> ? 128 : 1024, MIDDLE = 1 << (BITS - 1);
  Pair centred;
  if constexpr (2 * MIDDLE > MAGIC) {  // BF16 has no room for eight bits
    const uint32_t codes = quarter.pair_in(0, n);
    centred = same_bits_as<Pair>(pack_pair(codes % 256 - MIDDLE, (codes >> 16) - MIDDLE));
  } else {
    const uint32_t raised = quarter.pair_in(is_bf16<Element> ? 0x43004300 : 0x64006400, n);
    const uint32_t middle = pack_pair(MAGIC + MIDDLE, MAGIC + MIDDLE);
    centred = __hsub2(same_bits_as<Pair>(raised), same_bits_as<Pair>(middle));
  }
  const Pair both = same_bits_as<Pair>(affine), scale = {both.x, both.x}, offset = {both.y, both.y};
  return same_bits_as<uint32_t>(__hfma2(centred, scale, offset));
}
