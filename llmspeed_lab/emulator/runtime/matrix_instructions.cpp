// A warp's instructions on matrices: ldmatrix and its kin, and mma.sync. Lane l holds neighbours
// from row l / 4 of each block of 8 rows.
#include <cstring>

#include "fragments.h"
#include "machine.h"

namespace emu {
namespace {

// An asm statement's operands may lie in memory, and are then accesses like any other.
void observe_registers(const uint32_t* registers, int count, Use use, uintptr_t where) {
  for (int i = 0; i < count; ++i) observe_operand(registers + i, use, where);
}

using Matrix = uint16_t[8][8];

template <bool TRANSPOSED>
uint16_t& element_of(Matrix& matrix, int lane, int i) {
  return TRANSPOSED ? matrix[lane % 4 * 2 + i][lane / 4] : matrix[lane / 4][lane % 4 * 2 + i];
}

template <bool TRANSPOSED>
uint32_t word_of(Matrix& matrix, int lane) {
  return element_of<TRANSPOSED>(matrix, lane, 0) | element_of<TRANSPOSED>(matrix, lane, 1) << 16;
}

template <bool TRANSPOSED>
void set_word(Matrix& matrix, int lane, uint32_t word) {
  for (int i = 0; i < 2; ++i) element_of<TRANSPOSED>(matrix, lane, i) = word >> 16 * i;
}

struct LoadMatrix {
  const void* row;
  uint32_t* registers;
};

template <int COUNT, bool TRANSPOSED>
void run_ldmatrix(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "ldmatrix");
  ++call.usage.matrix_loads;
  Matrix matrices[COUNT];
  for (int l = 0; l < 8 * COUNT; ++l) {
    memcpy(matrices[l / 8][l % 8], operands_of<LoadMatrix>(lanes[l]).row, 16);
  }
  for (int l = 0; l < WARP_SIZE; ++l) {
    uint32_t* own = operands_of<LoadMatrix>(lanes[l]).registers;
    for (int m = 0; m < COUNT; ++m) own[m] = word_of<TRANSPOSED>(matrices[m], l);
  }
}

struct StoreMatrix {
  void* row;
  const uint32_t* registers;
};

template <int COUNT, bool TRANSPOSED>
void run_stmatrix(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "stmatrix");
  Matrix matrices[COUNT];
  for (int l = 0; l < WARP_SIZE; ++l) {
    const uint32_t* own = operands_of<StoreMatrix>(lanes[l]).registers;
    for (int m = 0; m < COUNT; ++m) set_word<TRANSPOSED>(matrices[m], l, own[m]);
  }
  for (int l = 0; l < 8 * COUNT; ++l) {
    memcpy(operands_of<StoreMatrix>(lanes[l]).row, matrices[l / 8][l % 8], 16);
  }
}

void run_movmatrix(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "movmatrix");
  Matrix matrix;
  for (int l = 0; l < WARP_SIZE; ++l) set_word<true>(matrix, l, operands_of<uint32_t>(lanes[l]));
  for (int l = 0; l < WARP_SIZE; ++l) operands_of<uint32_t>(lanes[l]) = word_of<false>(matrix, l);
}

// Only the lanes that point to a row need have an address.
void observe_row(const void* row, int count, Use use, const char* instruction, uintptr_t where) {
  if (lane() >= 8 * count) return;
  if (!is_shared(row)) {
    fail(std::string(instruction) + " was given an address outside shared memory", where);
  }
  observe(row, 16, use, 16, where);
}

struct Mma {
  MmaForm form;
  uint32_t* d;
  const uint32_t *a, *b, *c;
};

constexpr int MOST_DEPTH = 64;

// Eight columns, as two of the processor's vectors.
using FourFloats = float __attribute__((vector_size(16)));
using Row = FourFloats[2];

int registers_along_k(MmaForm form) { return form.depth * bits_of(form.a) / (4 * 32); }

// `product` is in the order of the lane's sums.
template <int COUNT>
void add_products(const Mma& own, const float (&product)[COUNT]) {
  if (own.form.sums == Format::fp32) {
    float sums[COUNT];
    for (int i = 0; i < COUNT; ++i) sums[i] = std::bit_cast<float>(own.c[i]) + product[i];
    memcpy(own.d, sums, sizeof sums);
  } else if (own.form.sums == Format::s32) {
    for (int i = 0; i < COUNT; ++i) {
      const int64_t sum = int32_t(own.c[i]) + int64_t(product[i]);
      own.d[i] = own.form.saturates ? saturate<int32_t>(sum) : sum;
    }
  } else {
    for (int i = 0; i < COUNT / 2; ++i) {
      own.d[i] = pack_fp16(fp16_to_float(own.c[i]) + product[2 * i],
                           fp16_to_float(own.c[i] >> 16) + product[2 * i + 1]);
    }
  }
}

// Sums are rounded to nearest after every addition. A tensor core keeps a few more bits and then
// truncates, so the last bit or two can differ.
template <int ROWS, int ALONG_K>
void run_mma(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "mma");
  const MmaForm form = operands_of<Mma>(*self).form;
  const int depth = form.depth;
  call.usage.mma_multiply_adds += ROWS * 8 * depth;
  uint32_t a_words[ROWS][ALONG_K][4], b_words[8][ALONG_K][4];
  for (int l = 0; l < WARP_SIZE; ++l) {
    const Mma& own = operands_of<Mma>(lanes[l]);
    if (memcmp(&own.form, &form, sizeof form)) {
      fail("the lanes of a warp execute different mmas", self->waiting_at);
    }
    for (int k = 0; k < ALONG_K; ++k) {
      b_words[l / 4][k][l % 4] = own.b[k];
      for (int m = 0; m < ROWS / 8; ++m) {
        a_words[8 * m + l / 4][k][l % 4] = own.a[ROWS / 8 * k + m];
      }
    }
  }
  float a[ROWS * MOST_DEPTH], b_columns[8 * MOST_DEPTH];
  unpack(form.a, a_words[0][0], sizeof a_words / 4, a);
  unpack(form.b, b_words[0][0], sizeof b_words / 4, b_columns);
  Row b[MOST_DEPTH];
  for (int n = 0; n < 8; ++n) {
    for (int k = 0; k < depth; ++k) b[k][n / 4][n % 4] = b_columns[n * depth + k];
  }
  for (int row = 0; row < 8; ++row) {
    Row products[ROWS / 8] = {};
    for (int k = 0; k < depth; ++k) {
      for (int m = 0; m < ROWS / 8; ++m) {
        for (int h = 0; h < 2; ++h) products[m][h] += a[(8 * m + row) * depth + k] * b[k][h];
      }
    }
    for (int pair = 0; pair < 4; ++pair) {
      float own[ROWS / 4];
      for (int i = 0; i < ROWS / 4; ++i) own[i] = products[i / 2][pair / 2][pair % 2 * 2 + i % 2];
      add_products(operands_of<Mma>(lanes[4 * row + pair]), own);
    }
  }
}

}  // namespace

void ldmatrix(const void* row, uint32_t* registers, int count, bool transposed) {
  static constexpr WarpInstruction FORMS[][2] = {{run_ldmatrix<1, false>, run_ldmatrix<1, true>},
                                                 {run_ldmatrix<2, false>, run_ldmatrix<2, true>},
                                                 {run_ldmatrix<4, false>, run_ldmatrix<4, true>}};
  observe_row(row, count, Use::read, "ldmatrix", CALLER);
  if (call.checked()) observe_registers(registers, count, Use::write, CALLER);
  LoadMatrix operands = {row, registers};
  meet(FORMS[count / 2][transposed], ALL_LANES, &operands, CALLER);
}

void stmatrix(void* row, const uint32_t* registers, int count, bool transposed) {
  static constexpr WarpInstruction FORMS[][2] = {{run_stmatrix<1, false>, run_stmatrix<1, true>},
                                                 {run_stmatrix<2, false>, run_stmatrix<2, true>},
                                                 {run_stmatrix<4, false>, run_stmatrix<4, true>}};
  observe_row(row, count, Use::write, "stmatrix", CALLER);
  if (call.checked()) observe_registers(registers, count, Use::read, CALLER);
  StoreMatrix operands = {row, registers};
  meet(FORMS[count / 2][transposed], ALL_LANES, &operands, CALLER);
}

uint32_t movmatrix(uint32_t word) {
  meet(run_movmatrix, ALL_LANES, &word, CALLER);
  return word;
}

void mma(MmaForm form, uint32_t* d, const uint32_t* a, const uint32_t* b, const uint32_t* c) {
  static constexpr WarpInstruction FORMS[][2] = {{run_mma<8, 1>, run_mma<8, 2>},
                                                 {run_mma<16, 1>, run_mma<16, 2>}};
  const int blocks = form.rows / 8, along_k = registers_along_k(form);
  if (call.checked()) {
    const int sums = blocks * bits_of(form.sums) / 16;
    observe_registers(a, blocks * along_k, Use::read, CALLER);
    observe_registers(b, along_k, Use::read, CALLER);
    observe_registers(c, sums, Use::read, CALLER);
    observe_registers(d, sums, Use::write, CALLER);
  }
  Mma operands = {form, d, a, b, c};
  meet(FORMS[blocks - 1][along_k - 1], ALL_LANES, &operands, CALLER);
}

}  // namespace emu
