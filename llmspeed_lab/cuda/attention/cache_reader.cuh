// Reads a KV cache, 16-bit or FP8, from global memory straight into the registers of fragments.
//
// A sum over the head dimension may be taken in any order, as long as both operands keep to it. So
// a lane simply loads whole vectors, and whatever it has got is its part of the fragments.
#pragma once
#include "../common/e4m3.cuh"
#include "../common/fragment.cuh"

// What the tensor cores get. FP8 is widened to FP16, whatever the queries' type.
template <bool IN_FP8>
struct OperandOf {
  using Type = Element;
};
template <>
struct OperandOf<true> {
  using Type = fp16;
};

// The 1 / LANES of a row that one lane holds: its vector of each run of LANES vectors.
template <int DIM, int LANES, bool IN_FP8>
struct RowPart {
  static constexpr int VALUES = DIM / LANES, VALUE_BYTES = IN_FP8 ? 1 : 2;
  static constexpr int VECTOR_VALUES = VALUES * VALUE_BYTES < 16 ? VALUES : 16 / VALUE_BYTES;
  static constexpr int VECTOR_WORDS = VECTOR_VALUES * VALUE_BYTES / 4;

  Vector<uint32_t, VECTOR_WORDS> vectors[VALUES / VECTOR_VALUES];

  // Where in the row the lane's i-th value is.
  static __device__ __forceinline__ int column_of(int lane, int i) {
    return (i / VECTOR_VALUES * LANES + lane) * VECTOR_VALUES + i % VECTOR_VALUES;
  }

  // In shared memory, chunk c of a row's 16-byte chunks lies at c XOR swizzle.
  __device__ __forceinline__ void load(const void* row, int lane, int swizzle = 0) {
#pragma unroll
    for (int i = 0; i < VALUES; i += VECTOR_VALUES) {
      const int word = (column_of(lane, i) * VALUE_BYTES / 4) ^ (4 * swizzle);
      vectors[i / VECTOR_VALUES] =
          vector_at<VECTOR_WORDS>(static_cast<const uint32_t*>(row) + word);
    }
  }

  // Values i and i + 1, as operands in one register.
  __device__ __forceinline__ uint32_t pair(int i) const {
    const uint32_t word = vectors[i / VECTOR_VALUES].at[i % VECTOR_VALUES * VALUE_BYTES / 4];
    return IN_FP8 ? e4m3_pair_to_fp16(word >> i % 4 * 8) : word;
  }
};

// sums (16x8) += a (16x16) @ b (16x8)
template <class Operand>
__device__ __forceinline__ void multiply_add(Sums& sums, const FragmentA& a, uint32_t b0,
                                             uint32_t b1) {
#if ARCH >= 80
  ptx::mma_m16n8k16<Operand>(sums.at, a.regs, b0, b1);
#else
  static_assert(!is_bf16<Operand>, "tensor cores take BF16 from sm_80 on");
  ptx::mma_m16n8k8(sums.at, a.regs[0], a.regs[1], b0);
  ptx::mma_m16n8k8(sums.at, a.regs[2], a.regs[3], b1);
#endif
}
