// nvcuda::wmma, from the instructions that nvcc turns it into: ldmatrix and mma.sync.
// CUDA does not specify a fragment's layout, so a kernel must not depend on the one used here.
#pragma once
#include "cuda_bf16.h"
#include "device_warps.h"
#include "tensor_cores.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

EMU_INLINE float __float_to_tf32(float x) {
  return __uint_as_float(emu::narrow(x, emu::Format::tf32, emu::Rounding::nearest_away));
}

namespace detail {

using emu::Format;

// How a type is stored, how deep its products are, and from which architecture on.
template <class T, Format FORMAT, int DEPTH, int FIRST_ARCH>
struct Described {
  using Stored = T;
  static constexpr Format format = FORMAT;
  static constexpr int depth = DEPTH, first_arch = FIRST_ARCH;
};

// clang-format off
template <class T> struct Traits { static_assert(!sizeof(T*), "the emulator lacks wmma for this type"); };
template <> struct Traits<__half> : Described<__half, Format::fp16, 16, 70> {};
template <> struct Traits<__nv_bfloat16> : Described<__nv_bfloat16, Format::bf16, 16, 80> {};
template <> struct Traits<precision::tf32> : Described<float, Format::tf32, 8, 80> {};
template <> struct Traits<signed char> : Described<signed char, Format::s8, 16, 72> {};
template <> struct Traits<unsigned char> : Described<unsigned char, Format::u8, 16, 72> {};
template <> struct Traits<float> : Described<float, Format::fp32, 0, 70> {};
template <> struct Traits<int> : Described<int, Format::s32, 0, 72> {};
template <> struct Traits<double> : Described<double, Format::fp32, 4, 80> {};
// clang-format on

constexpr bool has_shape(int m, int n, int k) {
  return k == 16 ? m * n == 256 && m >= 8 && n >= 8 : (k == 8 || k == 4) && m == 2 * k && n == m;
}

template <class T>
EMU_INLINE void check_alignment(const T* matrix, unsigned stride) {
  if (reinterpret_cast<uintptr_t>(matrix) % 16 || stride * sizeof(T) % 16) {
    emu::reject("every row of a wmma matrix must start at a multiple of 16 bytes");
  }
}

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

}  // namespace detail

// A fragment is made of blocks, which go down the matrix first, then across. A block has 8 rows
// of a or of the sums, or 8 columns of b, and lane l holds a run of neighbours in number l / 4.
template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  using element_type = T;
  using storage_element_type = typename detail::Traits<T>::Stored;
  static constexpr bool IS_A = emu::same<Use, matrix_a>, IS_B = emu::same<Use, matrix_b>;
  static_assert(detail::has_shape(M, N, K) && (!(IS_A || IS_B) || K == detail::Traits<T>::depth),
                "wmma has no fragment of this shape and type");
  static_assert(ARCH >= detail::Traits<T>::first_arch, "this wmma type needs sm_80 or later");

  static constexpr int ROWS = IS_B ? K : M, COLS = IS_A ? K : N;
  static constexpr int num_elements = ROWS * COLS / 32, num_storage_elements = num_elements;
  static constexpr int RUN = !(IS_A || IS_B) ? 2 : K == 16 ? 4 / sizeof(storage_element_type) : 1;
  static constexpr int BLOCKS = num_elements / RUN, BLOCKS_DOWN = ROWS / (IS_B ? 4 * RUN : 8);

  alignas(4) alignas(storage_element_type) storage_element_type x[num_elements];

  static EMU_INLINE int top_of(int block) { return block % BLOCKS_DOWN * (IS_B ? 4 * RUN : 8); }
  static EMU_INLINE int left_of(int block) { return block / BLOCKS_DOWN * (IS_B ? 8 : 4 * RUN); }

  static EMU_INLINE size_t offset_of(int i, int lane, size_t stride, bool is_row_major) {
    const int outer = lane / 4, inner = lane % 4 * RUN + i % RUN;
    const int row = top_of(i / RUN) + (IS_B ? inner : outer);
    const int col = left_of(i / RUN) + (IS_B ? outer : inner);
    return is_row_major ? row * stride + col : col * stride + row;
  }
};

template <class Fragment>
EMU_INLINE void fill_fragment(Fragment& destination,
                              typename Fragment::storage_element_type value) {
  for (auto& element : destination.x) element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
EMU_INLINE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& to,
                                 const typename detail::Traits<T>::Stored* matrix,
                                 unsigned stride) {
  using Fragment = fragment<Use, M, N, K, T, Layout>;
  detail::check_alignment(matrix, stride);
  constexpr bool is_row_major = emu::same<Layout, row_major>;
  const int lane = emu::lane_id();
  if (sizeof *matrix != 2 || !emu::is_shared(matrix)) {
    for (int i = 0; i < Fragment::num_elements; ++i) {
      to.x[i] = matrix[Fragment::offset_of(i, lane, stride, is_row_major)];
    }
    return;
  }
  constexpr int AT_ONCE = Fragment::BLOCKS < 4 ? Fragment::BLOCKS : 4;
  for (int first = 0; first < Fragment::BLOCKS; first += AT_ONCE) {
    const int block = first + lane / 8 % AT_ONCE;
    const int top = Fragment::top_of(block), left = Fragment::left_of(block);
    const auto* corner = matrix + (is_row_major ? top * stride + left : left * stride + top);
    emu::ldmatrix(corner + lane % 8 * stride, (uint32_t*)to.x + first, AT_ONCE,
                  Fragment::IS_A != is_row_major);
  }
}

template <int M, int N, int K, class T>
EMU_INLINE void load_matrix_sync(fragment<accumulator, M, N, K, T>& sums, const T* matrix,
                                 unsigned stride, layout_t layout) {
  detail::check_alignment(matrix, stride);
  const int lane = emu::lane_id();
  for (int i = 0; i < sums.num_elements; ++i) {
    sums.x[i] = matrix[sums.offset_of(i, lane, stride, layout == mem_row_major)];
  }
}

template <int M, int N, int K, class T>
EMU_INLINE void store_matrix_sync(T* matrix, const fragment<accumulator, M, N, K, T>& sums,
                                  unsigned stride, layout_t layout) {
  detail::check_alignment(matrix, stride);
  const int lane = emu::lane_id();
  for (int i = 0; i < sums.num_elements; i += 2) {
    T* const at = matrix + sums.offset_of(i, lane, stride, layout == mem_row_major);
    const detail::Pair<T> pair = {sums.x[i], sums.x[i + 1]};
    if (layout == mem_row_major) {
      *reinterpret_cast<detail::Pair<T>*>(at) = pair;
    } else {
      at[0] = pair.first;
      at[stride] = pair.second;
    }
  }
}

// One mma.sync for each 8 columns and up to 16 rows.
template <int M, int N, int K, class T, class Sum, class LayoutA, class LayoutB>
EMU_INLINE void mma_sync(fragment<accumulator, M, N, K, Sum>& d,
                         const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                         const fragment<matrix_b, M, N, K, T, LayoutB>& b,
                         const fragment<accumulator, M, N, K, Sum>& c, bool saturates = false) {
  constexpr emu::Format INPUTS = detail::Traits<T>::format, SUMS = detail::Traits<Sum>::format;
  static_assert(SUMS == (INPUTS >= emu::Format::s8 ? emu::Format::s32 : emu::Format::fp32) ||
                    (SUMS == emu::Format::fp16 && INPUTS == SUMS),
                "wmma has no product of these types");
  constexpr int ROWS = M < 16 ? M : 16;
  constexpr int DEEP = sizeof b.x / 4 / (N / 8), SUM_WORDS = ROWS * sizeof(Sum) / 16;
  const uint32_t *left = (uint32_t*)a.x, *const right = (uint32_t*)b.x;
  for (int part = 0; part < M * N / (8 * ROWS); ++part) {
    uint32_t gathered[4];
    if constexpr (M == 32) {
      for (int i = 0; i < 2 * DEEP; ++i)
        gathered[i] = ((uint32_t*)a.x)[i / 2 * 4 + 2 * part + i % 2];
      left = gathered;
    }
    emu::mma({ROWS, K, INPUTS, INPUTS, SUMS, saturates}, (uint32_t*)d.x + part * SUM_WORDS, left,
             right + (M == 32 ? 0 : part * DEEP), (uint32_t*)c.x + part * SUM_WORDS);
  }
}

template <int M, class LayoutA, class LayoutB>
EMU_INLINE void mma_sync(fragment<accumulator, M, M, 4, double>& d,
                         const fragment<matrix_a, M, M, 4, double, LayoutA>& a,
                         const fragment<matrix_b, M, M, 4, double, LayoutB>& b,
                         const fragment<accumulator, M, M, 4, double>& c) {
  const int lane = emu::lane_id();
  d = c;
  for (int k = 0; k < 4; ++k) {
    const double left = __shfl_sync(~0u, a.x[0], k, 4);
    for (int i = 0; i < 2; ++i) {
      d.x[i] = fma(left, __shfl_sync(~0u, b.x[0], (lane % 4 * 2 + i) * 4 + k), d.x[i]);
    }
  }
}

}  // namespace nvcuda::wmma
