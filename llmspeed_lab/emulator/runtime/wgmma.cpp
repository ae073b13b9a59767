// wgmma, with the worst timing that the hardware allows: the sums turn to NaN when it starts, and
// it reads its operands only when it is waited for. Each warp computes its own 16 rows.
#include <algorithm>
#include <cstring>

#include "byte_products.h"
#include "events.h"
#include "fragments.h"
#include "sites.h"
#include "undefined.h"

namespace emu {
namespace {

constexpr int WARPGROUP_WARPS = 4;

struct Issue {
  WgmmaForm form;
  const WgmmaOperand &a, &b;
  std::initializer_list<Registers> sums;
};

// Calls visit(chunk, outer, k) for each 16 bytes of an operand, from `first` to `first + count` of
// its outer dimension. A chunk's values run along k, or else along that dimension. To descriptors
// all values have 16 bits, so k counts pairs of bytes.
template <class Visit>
void for_each_operand_chunk(const WgmmaOperand& operand, int first, int count, Visit visit) {
  constexpr int DEPTH = BYTE_DEPTH / 2, CHUNK_VALUES = 8;
  const auto field = [&](int bit) { return size_t(operand.descriptor >> bit & 0x3fff) * 16; };
  const int mode = operand.descriptor >> 62, panel_bits = mode ? 8 - mode : 4;
  const size_t start = field(0), panel_bytes = 1 << panel_bits;
  size_t to_next_panel = field(16), to_next_8_rows = field(32);
  if (!mode && !operand.along_k) std::swap(to_next_panel, to_next_8_rows);

  const int outer_step = operand.along_k ? 1 : CHUNK_VALUES, k_step = CHUNK_VALUES / outer_step;
  for (int outer = first; outer < first + count; outer += outer_step) {
    for (int k = 0; k < DEPTH; k += k_step) {
      const size_t row = operand.along_k ? outer : k, byte = 2 * (operand.along_k ? k : outer);
      const size_t offset = start + row / 8 * to_next_8_rows + row % 8 * panel_bytes +
                            (byte >> panel_bits) * to_next_panel + (byte & (panel_bytes - 1));
      visit(block->shared.at(swizzle(offset, panel_bytes)), outer - first, k);
    }
  }
}

int first_row_of_warp() { return self->id / WARP_SIZE % WARPGROUP_WARPS * WARP_ROWS; }

void check_operands(const Product& product) {
  uintptr_t chunks[(WARP_ROWS + MOST_WIDTH) * sizeof(ByteRow) / 16];
  size_t count = 0;
  const auto check = [&](const char* chunk, int, int) {
    const auto address = reinterpret_cast<uintptr_t>(chunk);
    if (!block->shared.holds(address, 16)) {
      fail("out-of-bounds wgmma: a descriptor leads outside shared memory", product.where);
    }
    chunks[count++] = address;
  };
  if (!product.a.in_registers) {
    for_each_operand_chunk(product.a, first_row_of_warp(), WARP_ROWS, check);
  }
  for_each_operand_chunk(product.b, 0, product.form.width, check);
  if (call.checked()) check_async_reads({chunks, count}, 16, product.site);
}

// Gives each of `count` rows of a, or columns of b, with its values in the order of k.
void read_operand(ByteRow* rows, const WgmmaOperand& operand, int first, int count) {
  for_each_operand_chunk(operand, first, count, [&](const char* chunk, int outer, int k) {
    if (operand.along_k) return void(memcpy(&rows[outer][2 * k], chunk, 16));
    for (int i = 0; i < 8; ++i) memcpy(&rows[outer + i][2 * k], chunk + 2 * i, 2);
  });
}

// Rounds as run_mma does.
template <int DEPTH>
void add_float_products(float* sums, const ByteRow* a_rows, const ByteRow* b_rows, WgmmaForm form) {
  static float a[WARP_ROWS][DEPTH], b_columns[MOST_WIDTH][DEPTH], b[DEPTH][MOST_WIDTH];
  constexpr int ROW_WORDS = sizeof(ByteRow) / 4;
  unpack(form.inputs, reinterpret_cast<const uint32_t*>(a_rows), WARP_ROWS * ROW_WORDS, a[0]);
  unpack(form.inputs, reinterpret_cast<const uint32_t*>(b_rows), form.width * ROW_WORDS,
         b_columns[0]);
  for (int n = 0; n < form.width; ++n) {
    for (int k = 0; k < DEPTH; ++k) b[k][n] = b_columns[n][k];
  }
  for (int m = 0; m < WARP_ROWS; ++m, sums += form.width) {
    float row[MOST_WIDTH] = {};
    for (int k = 0; k < DEPTH; ++k) {
      for (int n = 0; n < form.width; ++n) row[n] += a[m][k] * b[k][n];
    }
    for (int n = 0; n < form.width; ++n) sums[n] += row[n];
    if (form.sums != Format::fp16) continue;
    for (int n = 0; n < form.width; ++n) sums[n] = fp16_to_float(float_to_fp16(sums[n]));
  }
}

void negate(ByteRow* rows, Format format) {
  const int bytes = bits_of(format) / 8;
  for (int row = 0; row < WARP_ROWS; ++row) {
    for (int last = bytes - 1; last < BYTE_DEPTH; last += bytes) rows[row][last] ^= 0x80;
  }
}

void finish(const Product& product) {
  const WgmmaForm& form = product.form;
  alignas(16) static ByteRow a[WARP_ROWS], b[MOST_WIDTH];
  if (product.a.in_registers) {
    memcpy(a, product.fragments, sizeof a);
  } else {
    read_operand(a, product.a, first_row_of_warp(), WARP_ROWS);
  }
  read_operand(b, product.b, 0, form.width);
  if (form.sign < 0) negate(a, form.inputs);
  std::vector<float>& sums = product.sums->values;
  if (!form.adds) std::fill(sums.begin(), sums.end(), 0);
  switch (form.inputs) {
    case Format::s8:
      return add_s8_products(sums.data(), a, b, form.width);
    case Format::e4m3:
      return add_e4m3_products(sums.data(), a, b, form.width);
    case Format::tf32:
      return add_float_products<8>(sums.data(), a, b, form);
    default:
      return add_float_products<16>(sums.data(), a, b, form);
  }
}

// Calls visit(a lane's register, the first of its values in the warp's 16 rows).
template <class Visit>
void for_each_sum(LentSums& sums, WgmmaForm form, Visit visit) {
  const int step = 32 / bits_of(form.sums);
  for (int l = 0; l < WARP_SIZE; ++l) {
    float* const values = &sums.values[l / 4 * form.width + l % 4 * 2];
    size_t i = 0;
    for (const auto& [first, count] : sums.of(l)) {
      for (uint32_t* own = first; own < first + count; ++own, i += step) {
        visit(*own, values + i % 4 / 2 * 8 * form.width + i / 4 * 8 + i % 2);
      }
    }
  }
}

void note_lent(Thread& owner, Registers run) {
  Range& lent = owner.lent;
  const auto first = reinterpret_cast<uintptr_t>(run.first);
  if (lent.bytes == 0) lent.start = first;
  const uintptr_t end = std::max(lent.start + lent.bytes, first + run.count * sizeof *run.first);
  lent.start = std::min(lent.start, first);
  lent.bytes = end - lent.start;
}

// A wgmma may follow another on the same sums without a wait.
std::shared_ptr<LentSums> borrow_sums(Thread* lanes, WgmmaForm form) {
  const auto registers_of = [&](int l) { return operands_of<Issue>(lanes[l]).sums; };
  for (const Product& earlier : warp().products) {
    if (earlier.form.width == form.width && earlier.form.sums == form.sums &&
        earlier.sums->registers[0].first == registers_of(0).begin()->first) {
      return earlier.sums;
    }
  }
  auto sums = std::make_shared<LentSums>();
  sums->runs = registers_of(0).size();
  for (int l = 0; l < WARP_SIZE; ++l) {
    sums->registers.insert(sums->registers.end(), registers_of(l));
    for (const Registers& run : registers_of(l)) note_lent(lanes[l], run);
  }
  sums->values.resize(WARP_ROWS * form.width);
  for_each_sum(*sums, form, [&](uint32_t& own, float* values) {
    if (form.sums == Format::fp16) {
      unpack(Format::fp16, &own, 1, values);
    } else {
      *values = std::bit_cast<float>(own);
    }
    own = ~0u;
  });
  return sums;
}

void return_sums(const Product& product) {
  const bool in_pairs = product.form.sums == Format::fp16;
  for_each_sum(*product.sums, product.form, [&](uint32_t& own, float* values) {
    own = in_pairs ? pack_fp16(values[0], values[1]) : std::bit_cast<uint32_t>(*values);
  });
}

void run_issue(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "wgmma");
  const Issue& own = operands_of<Issue>(*self);
  Product product = {own.form, own.a, own.b, self->waiting_at};
  for (int l = 0; l < WARP_SIZE; ++l) {
    const Issue& other = operands_of<Issue>(lanes[l]);
    if (other.a.descriptor != own.a.descriptor || other.b.descriptor != own.b.descriptor ||
        other.form.width != own.form.width || other.sums.size() != own.sums.size()) {
      fail("the lanes of a warp give wgmma different descriptors", product.where);
    }
    for (int i = 0; i < 4; ++i) {
      product.fragments[l / 4 + i % 2 * 8][i / 2 * 4 + l % 4] = other.a.fragment[i];
    }
  }
  if (call.checked()) product.site = find_site(product.where, Access::shared_load);
  check_operands(product);
  product.group = warp().committed_products;
  product.sums = borrow_sums(lanes, own.form);
  call.steps += WARP_ROWS * own.form.width;
  const int depth = 8 * BYTE_DEPTH / bits_of(own.form.inputs);
  log_event(Event::multiply, nullptr, product.group, WARP_ROWS * own.form.width * depth);
  warp().products.push_back(product);
}

void run_commit(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "wgmma_commit");
  ++warp().committed_products;
}

// The operands count as read now, and by the whole warp: any lane may then release them.
void run_wait(Thread* lanes, uint32_t present) {
  require_all_lanes(lanes, present, "wgmma_wait");
  const int unfinished = warp().committed_products - *static_cast<int*>(self->operands);
  auto& products = warp().products;
  for (; !products.empty() && products.front().group < unfinished; products.pop_front()) {
    const Product& product = products.front();
    if (call.checked()) check_operands(product);
    finish(product);
    if (product.sums.use_count() == 1) return_sums(product);
  }
  for (int l = 0; l < WARP_SIZE && products.empty(); ++l) lanes[l].lent = {};
  log_event(Event::multiply_wait, nullptr, unfinished - 1);
  if (call.checked()) synchronize_lanes(lanes, present);
}

}  // namespace

void wgmma(WgmmaForm form, WgmmaOperand a, WgmmaOperand b, std::initializer_list<Registers> sums) {
  constexpr int WARPGROUP_SIZE = WARPGROUP_WARPS * WARP_SIZE;
  if (self->id / WARPGROUP_SIZE >= int(block->threads.size()) / WARPGROUP_SIZE) {
    fail("wgmma needs a whole warpgroup of 128 threads, but some are missing", CALLER);
  }
  if ((a.descriptor | b.descriptor) >> 49 & 7) {
    fail("the emulator lacks wgmma descriptors with a base offset, as", CALLER);
  }
  if (call.checked() && form.adds) {
    for (const auto& [first, count] : sums) check_written(uintptr_t(first), sizeof *first, CALLER);
  }
  Issue issue = {form, a, b, sums};
  meet(run_issue, ALL_LANES, &issue, CALLER);
}

void wgmma_commit() { meet(run_commit, ALL_LANES, nullptr, CALLER); }
void wgmma_wait(int pending_groups) { meet(run_wait, ALL_LANES, &pending_groups, CALLER); }

void check_not_lent(uintptr_t address, uintptr_t where) {
  for (const Product& product : warp().products) {
    for (const auto& [first, count] : product.sums->of(lane())) {
      if (address - uintptr_t(first) >= count * sizeof *first) continue;
      fail("the wgmma at " + describe_site(product.site) +
               " has not been waited for, but its sums are used",
           where);
    }
  }
}

}  // namespace emu
