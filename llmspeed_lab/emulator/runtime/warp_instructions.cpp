// The instructions that a warp executes together. Each lane describes its operands and waits; the
// function that gets them all is the instruction's definition.
#include <cstring>

#include "machine.h"

namespace emu {
namespace {

template <class Operands>
Operands& operands_of(const Thread& thread) {
  return *static_cast<Operands*>(thread.operands);
}

void require_own_lane(unsigned mask, uintptr_t where) {
  if (!(mask >> lane() & 1))
    fail("a lane executes a warp instruction whose mask leaves it out,", where);
}

template <class Visit>
void for_each_lane(uint32_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

void run_sync_warp(Thread* lanes, uint32_t present) {
  if (call.checked()) synchronize_lanes(lanes, present);
}

struct Shuffle {
  uint64_t sent, received;
  int source;
};

// What comes from a lane that takes no part is undefined, and fine to ignore. Here it is NaN.
void run_shuffle(Thread* lanes, uint32_t present) {
  ++call.usage.shuffles;
  for_each_lane(present, [&](int l) {
    Shuffle& own = operands_of<Shuffle>(lanes[l]);
    own.received = present >> own.source & 1 ? operands_of<Shuffle>(lanes[own.source]).sent : ~0ull;
  });
}

// A lane brings its vote, and leaves with everyone's.
void run_ballot(Thread* lanes, uint32_t present) {
  uint32_t votes = 0;
  for_each_lane(present, [&](int l) { votes |= operands_of<uint32_t>(lanes[l]) << l; });
  for_each_lane(present, [&](int l) { operands_of<uint32_t>(lanes[l]) = votes; });
}

void run_active_mask(Thread* lanes, uint32_t present) {
  for_each_lane(present, [&](int l) {
    for_each_lane(present, [&](int other) {
      const bool together = lanes[other].waiting_at == lanes[l].waiting_at;
      operands_of<uint32_t>(lanes[l]) |= uint32_t(together) << other;
    });
  });
}

struct LoadMatrix {
  uint32_t* regs;
  const uint16_t* row;
};

template <bool TRANSPOSE>
void run_ldmatrix(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "ldmatrix");
  ++call.usage.matrix_loads;
  uint16_t matrices[4][8][8];
  for (int l = 0; l < WARP_SIZE; ++l) {
    memcpy(matrices[l / 8][l % 8], operands_of<LoadMatrix>(lanes[l]).row, 16);
  }
  for (int l = 0; l < WARP_SIZE; ++l) {
    const int row = l / 4, col = l % 4 * 2;
    for (int m = 0; m < 4; ++m) {
      const uint32_t low = TRANSPOSE ? matrices[m][col][row] : matrices[m][row][col];
      const uint32_t high = TRANSPOSE ? matrices[m][col + 1][row] : matrices[m][row][col + 1];
      operands_of<LoadMatrix>(lanes[l]).regs[m] = low | high << 16;
    }
  }
}

struct StoreMatrix {
  const uint32_t* regs;
  uint32_t* row;
};

void run_stmatrix(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "stmatrix");
  for (int l = 0; l < WARP_SIZE; ++l) {
    for (int pair = 0; pair < 4; ++pair) {
      const StoreMatrix& holder = operands_of<StoreMatrix>(lanes[l % 8 * 4 + pair]);
      operands_of<StoreMatrix>(lanes[l]).row[pair] = holder.regs[l / 8];
    }
  }
}

struct Mma {
  float* sums;
  const uint32_t *a, *b;
};

// Sums are rounded to nearest after every addition. A tensor core keeps a few more bits and then
// truncates, so the last bit or two can differ.
template <int DEPTH, float (*decode)(uint16_t)>
void run_mma(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "mma");
  call.usage.mma_multiply_adds += 16 * 8 * DEPTH;
  float a[16][DEPTH], b[DEPTH][8];
  for (int l = 0; l < WARP_SIZE; ++l) {
    const Mma& own = operands_of<Mma>(lanes[l]);
    for (int block_k = 0; block_k < DEPTH / 8; ++block_k) {
      for (int e = 0; e < 2; ++e) {
        const int outer = l / 4, k = 8 * block_k + l % 4 * 2 + e;
        a[outer][k] = decode(own.a[2 * block_k] >> 16 * e);
        a[outer + 8][k] = decode(own.a[2 * block_k + 1] >> 16 * e);
        b[k][outer] = decode(own.b[block_k] >> 16 * e);
      }
    }
  }
  float product[16][8] = {};
  for (int k = 0; k < DEPTH; ++k) {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int l = 0; l < WARP_SIZE; ++l) {
    for (int i = 0; i < 4; ++i) {
      operands_of<Mma>(lanes[l]).sums[i] += product[l / 4 + i / 2 * 8][l % 4 * 2 + i % 2];
    }
  }
}

struct IntMma {
  int* sums;
  const uint32_t *a, *b;
};

// Made of 8x16 blocks, in which lane l holds four neighbours of row l / 4.
template <int ROWS>
void run_mma_s8(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "mma");
  constexpr int BLOCKS = ROWS / 8, DEPTH = 16 * BLOCKS;
  call.usage.mma_multiply_adds += ROWS * 8 * DEPTH;
  int8_t a[ROWS][DEPTH], b[8][DEPTH];
  for (int l = 0; l < WARP_SIZE; ++l) {
    const IntMma& own = operands_of<IntMma>(lanes[l]);
    for (int block_k = 0; block_k < BLOCKS; ++block_k) {
      const int k = 16 * block_k + l % 4 * 4;
      memcpy(&b[l / 4][k], &own.b[block_k], 4);
      for (int m = 0; m < BLOCKS; ++m) memcpy(&a[8 * m + l / 4][k], &own.a[2 * block_k + m], 4);
    }
  }
  for (int l = 0; l < WARP_SIZE; ++l) {
    for (int i = 0; i < 2 * BLOCKS; ++i) {
      uint32_t product = 0;  // unsigned, to wrap as the hardware does
      for (int k = 0; k < DEPTH; ++k) product += a[l / 4 + i / 2 * 8][k] * b[l % 4 * 2 + i % 2][k];
      operands_of<IntMma>(lanes[l]).sums[i] += product;
    }
  }
}

}  // namespace

void require_all_lanes(const Thread* lanes, uint32_t present, const char* instruction) {
  if (present == ALL_LANES) return;
  fail(std::string(instruction) + " needs all 32 lanes, but some are missing",
       lanes[__builtin_ctz(present)].waiting_at);
}

void sync_warp(unsigned mask) {
  require_own_lane(mask, CALLER);
  meet(run_sync_warp, mask, nullptr, CALLER);
}

void shuffle(unsigned mask, void* value, size_t bytes, int source_lane) {
  require_own_lane(mask, CALLER);
  Shuffle operands = {0, 0, source_lane & (WARP_SIZE - 1)};
  memcpy(&operands.sent, value, bytes);
  meet(run_shuffle, mask, &operands, CALLER);
  memcpy(value, &operands.received, bytes);
}

unsigned ballot(unsigned mask, bool vote) {
  require_own_lane(mask, CALLER);
  uint32_t votes = vote;
  meet(run_ballot, mask, &votes, CALLER);
  return votes;
}

unsigned active_mask() {
  uint32_t together = 0;
  meet(run_active_mask, WHOEVER_COMES, &together, CALLER);
  return together;
}

void ldmatrix(uint32_t* regs, const void* row, bool transpose) {
  if (!is_shared(row)) fail("ldmatrix was given an address outside shared memory", CALLER);
  observe(row, 16, Use::read, 16, CALLER);
  LoadMatrix operands = {regs, static_cast<const uint16_t*>(row)};
  meet(transpose ? run_ldmatrix<true> : run_ldmatrix<false>, ALL_LANES, &operands, CALLER);
}

void stmatrix(void* row, const uint32_t* regs) {
  if (!is_shared(row)) fail("stmatrix was given an address outside shared memory", CALLER);
  observe(row, 16, Use::write, 16, CALLER);
  StoreMatrix operands = {regs, static_cast<uint32_t*>(row)};
  meet(run_stmatrix, ALL_LANES, &operands, CALLER);
}

void mma(float* sums, const uint32_t* a, const uint32_t* b, int depth, Format format) {
  Mma operands = {sums, a, b};
  const WarpInstruction instruction = depth == 8               ? run_mma<8, fp16_to_float>
                                      : format == Format::fp16 ? run_mma<16, fp16_to_float>
                                                               : run_mma<16, bf16_to_float>;
  meet(instruction, ALL_LANES, &operands, CALLER);
}

void mma_s8(int* sums, const uint32_t* a, const uint32_t* b, int rows) {
  IntMma operands = {sums, a, b};
  meet(rows == 8 ? run_mma_s8<8> : run_mma_s8<16>, ALL_LANES, &operands, CALLER);
}

}  // namespace emu
