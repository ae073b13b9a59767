// Quantised weights as the kernels read them: in groups of 32 neighbours of a row.
//
// A weight is scale * code + offset, where the code is a small unsigned integer. The types differ
// in its bits, and in how scales and offsets are stored. A file in types/ has one of GGUF's blocks:
//
//   WEIGHTS, BITS       in a block, and in a code
//   SCALES              in a group: 1, or 2 if each half has its own
//   code(i)             of the block's i-th weight
//   block_scale         what the whole block shares, and group_scale(g) what its g-th group adds
//   affine(b, g, half)  the scale and the offset that those two stand for
//
// GGUF's blocks are 18 to 210 bytes long, so hardly one is aligned for a vector load. 75_convert.cu
// sorts their fields into planes, in which the groups of the whole matrix follow one another.
#pragma once
#include "../common/launch.cuh"
#include "../token/stream.cuh"

constexpr int GROUP = 32;

struct Affine {
  float scale, offset;
};

// The group_scale of a block that is one group.
struct Nothing {};

// (bits & mask) | rest, in one instruction. The compiler makes two of it if both are constants.
__device__ __forceinline__ uint32_t masked_into(uint32_t rest, uint32_t bits, uint32_t mask) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
  return result;
}

// A group in registers. Four codes at a time come out as the bytes of a word, by masks and shifts.
template <class Type>
struct Group {
  static constexpr int HIGH_BITS = Type::BITS - 4;
  using High = Vector<uint32_t, HIGH_BITS ? HIGH_BITS : 1>;

  Vector<uint32_t, 4> low;  // four bits of each code
  High high;                // and the rest
  typename Type::BlockScale block_scale;
  typename Type::GroupScale group_scale;

  // Neighbours lie two bytes apart, where one mask leaves them as the halves of a word.
  static __device__ __forceinline__ int byte_of(int weight) {
    return weight % 2 * 2 + weight / 2 % 2;
  }

  // Those of weights 4 i to 4 i + 3.
  __device__ __forceinline__ uint32_t codes(int i) const {
    constexpr uint32_t HIGH_MASK = ((1 << HIGH_BITS) - 1) * 0x01010101;
    const uint32_t lower = low.at[i / 2] >> i % 2 * 4 & 0x0f0f0f0f;
    return lower | (high.at[i * HIGH_BITS / 8] >> i * HIGH_BITS % 8 & HIGH_MASK) << 4;
  }

  // Those of weights 2 n and 2 n + 1, in the low bits of the two halves of `rest`.
  __device__ __forceinline__ uint32_t pair_in(uint32_t rest, int n) const {
    const int i = n / 2, byte = n % 2 * 8;
    rest = masked_into(rest, low.at[i / 2] >> (byte + i % 2 * 4), 0x000f000f);
    if (HIGH_BITS == 0) return rest;
    const uint32_t upper = high.at[i * HIGH_BITS / 8] >> (byte + i * HIGH_BITS % 8) << 4;
    return masked_into(rest, upper, ((1 << HIGH_BITS) - 1) * 0x00100010);
  }

  // Its codes must have been zero.
  __device__ __forceinline__ void set_code(int weight, uint32_t code) {
    const int i = weight / 4, byte = 8 * byte_of(weight);
    low.at[i / 2] |= (code & 15) << (byte + i % 2 * 4);
    high.at[i * HIGH_BITS / 8] |= (code >> 4) << (byte + i * HIGH_BITS % 8);
  }

  __device__ __forceinline__ Affine affine(int weight) const {
    return Type::affine(block_scale, group_scale, weight * Type::SCALES / GROUP);
  }
};

// families/weights/storage.py packs the same fields.
struct QuantizedMatrix {
  char* planes;
  int rows, groups;  // in a row
};

// One plane for each field of a Group. The widest come first, so all are aligned.
template <class Type>
struct Planes {
  using High = typename Group<Type>::High;
  using BlockScale = typename Type::BlockScale;
  using GroupScale = typename Type::GroupScale;
  static constexpr int BLOCK_GROUPS = Type::WEIGHTS / GROUP;

  Vector<uint32_t, 4>* low;
  High* high;
  GroupScale* group_scales;
  BlockScale* block_scales;

  __device__ __forceinline__ explicit Planes(const QuantizedMatrix& matrix) {
    const uint32_t count = uint32_t(matrix.rows) * matrix.groups;
    low = reinterpret_cast<Vector<uint32_t, 4>*>(matrix.planes);
    high = reinterpret_cast<High*>(low + count);
    group_scales = reinterpret_cast<GroupScale*>(high + (Type::BITS > 4 ? count : 0));
    block_scales = reinterpret_cast<BlockScale*>(group_scales + (BLOCK_GROUPS > 1 ? count : 0));
  }

  __device__ __forceinline__ Group<Type> load(uint32_t index) const {
    Group<Type> group = {low[index]};
    if constexpr (Type::BITS > 4) group.high = high[index];
    if constexpr (BLOCK_GROUPS > 1) group.group_scale = group_scales[index];
    group.block_scale = block_scales[index / BLOCK_GROUPS];
    return group;
  }

  __device__ __forceinline__ void prefetch(uint32_t index) const {
    prefetch_to_l2(&low[index]), prefetch_to_l2(&block_scales[index / BLOCK_GROUPS]);
    if constexpr (Type::BITS > 4) prefetch_to_l2(&high[index]);
    if constexpr (BLOCK_GROUPS > 1) prefetch_to_l2(&group_scales[index]);
  }

  __device__ __forceinline__ void store(uint32_t index, const Group<Type>& group) const {
    low[index] = group.low;
    if constexpr (Type::BITS > 4) high[index] = group.high;
    if constexpr (BLOCK_GROUPS > 1) group_scales[index] = group.group_scale;
    if (index % BLOCK_GROUPS == 0) block_scales[index / BLOCK_GROUPS] = group.block_scale;
  }
};

// Scales stay plain bits until they are used, so that nothing waits for their loads before then.
__device__ __forceinline__ float fp16_at(uint32_t bits, int index = 0) {
  return __half2float(__ushort_as_half(bits >> 16 * index));
}

__device__ __forceinline__ uint16_t fp16_bits(float x) { return __half_as_ushort(__float2half(x)); }
