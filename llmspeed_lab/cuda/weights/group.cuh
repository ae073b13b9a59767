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

// Eight codes of a group: pairs t, t + 4, t + 8 and t + 12 of its sixteen, for t from 0 to 3. They
// are the ones that a tensor core wants from lane t of four. A pair's codes lie two bytes apart,
// where one mask leaves them as the halves of a word.
template <int BITS>
struct Quarter {
  static constexpr int HIGH_BITS = BITS - 4, HIGH_MASK = (1 << HIGH_BITS) - 1;

  uint32_t low, high;  // four bits of each code, and the rest

  // Its four codes in one half of the group, as the bytes of a word.
  __device__ __forceinline__ uint32_t codes(int half) const {
    const uint32_t lower = low >> 4 * half & 0x0f0f0f0f;
    return lower | (high >> HIGH_BITS * half & HIGH_MASK * 0x01010101) << 4;
  }

  // Its n-th pair, in the low bits of the two halves of `rest`.
  __device__ __forceinline__ uint32_t pair_in(uint32_t rest, int n) const {
    const int half = n / 2, byte = n % 2 * 8;
    rest = masked_into(rest, low >> (byte + 4 * half), 0x000f000f);
    if (HIGH_BITS == 0) return rest;
    return masked_into(rest, high >> (byte + HIGH_BITS * half) << 4, HIGH_MASK * 0x00100010);
  }

  // Which word of the group's high bits has those of quarter t, and where in each byte they start.
  static __device__ __forceinline__ int high_word(int t) { return t * HIGH_BITS / 4; }
  static __device__ __forceinline__ int high_shift(int t) { return t * HIGH_BITS % 4 * 2; }
};

template <class Type>
struct Scales {
  typename Type::BlockScale block_scale;
  typename Type::GroupScale group_scale;

  __device__ __forceinline__ Affine affine(int weight) const {
    return Type::affine(block_scale, group_scale, weight * Type::SCALES / GROUP);
  }
};

// A group in registers.
template <class Type>
struct Group {
  using Codes = Quarter<Type::BITS>;
  using High = Vector<uint32_t, Codes::HIGH_BITS ? Codes::HIGH_BITS : 1>;

  Vector<uint32_t, 4> low;
  High high;
  Scales<Type> scales;

  __device__ __forceinline__ Codes quarter(int t) const {
    return {low.at[t], high.at[Codes::high_word(t)] >> Codes::high_shift(t)};
  }

  // Its codes must have been zero.
  __device__ __forceinline__ void set_code(int weight, uint32_t code) {
    const int t = weight / 2 % 4, half = weight / 16, byte = weight % 2 * 16 + weight / 8 % 2 * 8;
    low.at[t] |= (code & 15) << (byte + 4 * half);
    high.at[Codes::high_word(t)] |= (code >> 4)
                                    << (byte + Codes::high_shift(t) + Codes::HIGH_BITS * half);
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

  __device__ __forceinline__ Scales<Type> load_scales(uint32_t index) const {
    Scales<Type> scales = {block_scales[index / BLOCK_GROUPS]};
    if constexpr (BLOCK_GROUPS > 1) scales.group_scale = group_scales[index];
    return scales;
  }

  __device__ __forceinline__ Group<Type> load(uint32_t index) const {
    Group<Type> group = {low[index]};
    if constexpr (Type::BITS > 4) group.high = high[index];
    group.scales = load_scales(index);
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
    if constexpr (BLOCK_GROUPS > 1) group_scales[index] = group.scales.group_scale;
    if (index % BLOCK_GROUPS == 0) block_scales[index / BLOCK_GROUPS] = group.scales.block_scale;
  }
};

// Scales stay plain bits until they are used, so that nothing waits for their loads before then.
__device__ __forceinline__ float fp16_at(uint32_t bits, int index = 0) {
  return __half2float(__ushort_as_half(bits >> 16 * index));
}

__device__ __forceinline__ uint16_t fp16_bits(float x) { return __half_as_ushort(__float2half(x)); }
