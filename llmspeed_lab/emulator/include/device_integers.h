// CUDA's intrinsics for integers: on their bits, and on the bytes or halves of a word.
#pragma once
#include "number_formats.h"

namespace emu {

// PTX's lop3: the bits of a, b and c at each place number a bit of the table.
EMU_INLINE uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  const auto when = [=](int row) __attribute__((always_inline)) {
    return (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
  };
  return when(0) | when(1) | when(2) | when(3) | when(4) | when(5) | when(6) | when(7);
}

// PTX's prmt: each of the selector's four lowest hex digits picks one of the eight bytes of
// high:low, or from 8 on, fills a byte with that one's sign.
EMU_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const int8_t byte = bytes >> 8 * (selector & 7);
    picked |= uint32_t(uint8_t(selector & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return picked;
}

template <class T>
EMU_INLINE T extract_bits(T value, uint8_t start, uint8_t length) {
  if (length == 0) return 0;
  const __int128_t moved = __int128_t(value) >> (start < 64 ? start : 64);
  const int spare = 64 - (length < 64 ? length : 64);
  return T(-1) < 0 ? int64_t(uint64_t(moved) << spare) >> spare : uint64_t(moved) << spare >> spare;
}

template <class T>
EMU_INLINE T insert_bits(T bits, T into, uint8_t start, uint8_t length) {
  if (start >= 64) return into;
  const uint64_t field = (length < 64 ? (1ull << length) - 1 : ~0ull) << start;
  return (into & ~field) | (uint64_t(bits) << start & field);
}

EMU_INLINE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum, bool signed_a, bool signed_b) {
  for (int i = 0; i < 4; ++i, a >>= 8, b >>= 8) {
    sum += (signed_a ? int8_t(a) : uint8_t(a)) * (signed_b ? int8_t(b) : uint8_t(b));
  }
  return sum;
}

// Applies a function to each pair of Parts, bytes or halves, of two words.
template <class Part, class Function>
EMU_INLINE uint32_t each_part(uint32_t a, uint32_t b, Function function) {
  constexpr uint32_t BITS = 8 * sizeof(Part), MASK = (1 << BITS) - 1;
  uint32_t word = 0;
  for (uint32_t at = 0; at < 32; at += BITS) {
    word |= (function(Part(a >> at), Part(b >> at)) & MASK) << at;
  }
  return word;
}

template <class Part>
EMU_INLINE uint32_t sum_of_distances(uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (int at = 0; at < 32; at += 8 * sizeof(Part)) {
    sum += __builtin_abs(Part(a >> at) - Part(b >> at));
  }
  return sum;
}

}  // namespace emu

// clang-format off
EMU_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
EMU_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMU_INLINE int __ffs(int x) { return __builtin_ffs(x); }
EMU_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
EMU_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMU_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

EMU_INLINE int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
EMU_INLINE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
EMU_INLINE long long __mul64hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
EMU_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
EMU_INLINE int __mul24(int a, int b) { return int64_t(emu::extract_bits(a, 0, 24)) * emu::extract_bits(b, 0, 24); }
EMU_INLINE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }

EMU_INLINE int __hadd(int a, int b) { return (int64_t(a) + b) >> 1; }
EMU_INLINE int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
EMU_INLINE unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t(a) + b) >> 1; }
EMU_INLINE unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t(a) + b + 1) >> 1; }
EMU_INLINE unsigned __sad(int a, int b, unsigned sum) { return sum + __builtin_llabs(int64_t(a) - b); }
EMU_INLINE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a < b ? b - a : a - b); }

EMU_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) << (by < 32 ? by : 32) >> 32; }
EMU_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) >> (by < 32 ? by : 32); }
EMU_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return __funnelshift_lc(low, high, by % 32); }
EMU_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return __funnelshift_rc(low, high, by % 32); }

EMU_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) { return emu::permute_bytes(low, high, selector & 0x7777); }

EMU_INLINE int __dp4a(int a, int b, int sum) { return emu::dot_bytes(a, b, sum, true, true); }
EMU_INLINE unsigned __dp4a(unsigned a, unsigned b, unsigned sum) { return emu::dot_bytes(a, b, sum, false, false); }
EMU_INLINE int __dp2a_lo(int a, int b, int sum) { return unsigned(sum) + int16_t(a) * int8_t(b) + (a >> 16) * int8_t(b >> 8); }
EMU_INLINE unsigned __dp2a_lo(unsigned a, unsigned b, unsigned sum) { return sum + uint16_t(a) * uint8_t(b) + (a >> 16) * uint8_t(b >> 8); }
EMU_INLINE int __dp2a_hi(int a, int b, int sum) { return __dp2a_lo(a, b >> 16, sum); }
EMU_INLINE unsigned __dp2a_hi(unsigned a, unsigned b, unsigned sum) { return __dp2a_lo(a, b >> 16, sum); }
// clang-format on

EMU_INLINE unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed |= (x >> bit & 1) << (63 - bit);
  return reversed;
}

EMU_INLINE unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

// __vadd4 and its kin work on four bytes, and __vadd2 on two halves. They are templates only so
// that they cost nothing to compile until they are used.
#define EMU_PARTS(name, Type, formula)                                       \
  template <class Part = Type>                                               \
  EMU_INLINE unsigned name(unsigned x, unsigned y = 0) {                     \
    return emu::each_part<Part>(x, y, [](int a, int b) { return formula; }); \
  }
#define EMU_SIGNED(name, formula) \
  EMU_PARTS(__v##name##4, int8_t, formula) EMU_PARTS(__v##name##2, int16_t, formula)
#define EMU_UNSIGNED(name, formula) \
  EMU_PARTS(__v##name##4, uint8_t, formula) EMU_PARTS(__v##name##2, uint16_t, formula)
#define EMU_BOTH(name, formula) EMU_SIGNED(name##s, formula) EMU_UNSIGNED(name##u, formula)
#define EMU_ORDER(name, op) EMU_BOTH(cmp##name, -(a op b)) EMU_BOTH(set##name, a op b)

EMU_SIGNED(add, a + b)
EMU_SIGNED(sub, a - b)
EMU_SIGNED(neg, -a)
EMU_SIGNED(abs, __builtin_abs(a))
EMU_SIGNED(addss, emu::saturate<Part>(a + b))
EMU_SIGNED(subss, emu::saturate<Part>(a - b))
EMU_SIGNED(negss, emu::saturate<Part>(-a))
EMU_SIGNED(absss, emu::saturate<Part>(__builtin_abs(a)))
EMU_UNSIGNED(addus, emu::saturate<Part>(a + b))
EMU_UNSIGNED(subus, emu::saturate<Part>(a - b))
EMU_UNSIGNED(haddu, (a + b) / 2)
EMU_BOTH(avg, (a + b + (a + b < 0 ? -1 : 1)) / 2)
EMU_BOTH(absdiff, __builtin_abs(a - b))
EMU_BOTH(min, a < b ? a : b)
EMU_BOTH(max, a < b ? b : a)
EMU_SIGNED(cmpeq, -(a == b))
EMU_SIGNED(cmpne, -(a != b))
EMU_SIGNED(seteq, a == b)
EMU_SIGNED(setne, a != b)
EMU_ORDER(lt, <)
EMU_ORDER(le, <=)
EMU_ORDER(gt, >)
EMU_ORDER(ge, >=)
#undef EMU_ORDER
#undef EMU_BOTH
#undef EMU_UNSIGNED
#undef EMU_SIGNED
#undef EMU_PARTS

EMU_INLINE unsigned __vsads4(unsigned a, unsigned b) { return emu::sum_of_distances<int8_t>(a, b); }
EMU_INLINE unsigned __vsadu4(unsigned a, unsigned b) {
  return emu::sum_of_distances<uint8_t>(a, b);
}
EMU_INLINE unsigned __vsads2(unsigned a, unsigned b) {
  return emu::sum_of_distances<int16_t>(a, b);
}
EMU_INLINE unsigned __vsadu2(unsigned a, unsigned b) {
  return emu::sum_of_distances<uint16_t>(a, b);
}
