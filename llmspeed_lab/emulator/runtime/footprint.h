// What one launch has done to global memory: for each address, the last few accesses.
#pragma once
#include <algorithm>
#include <array>

#include "machine.h"

namespace emu {

// One access, in one word. Bit-fields would be stored one by one, which takes twice as long.
class Mark {
 public:
  Mark() = default;  // none, with a tick of 0
  // Later ticks are recorded as the last, which can hide a race but cannot make one up.
  Mark(uint64_t thread, uint32_t tick, uint64_t site, Use use)
      : bits_(thread << 36 | site % SITES << 22 | uint64_t(use) << 19 | std::min(tick, LAST_TICK)) {
  }

  uint32_t thread() const { return bits_ >> 36; }  // its number in the grid
  int site() const { return (bits_ >> 22) % SITES; }
  Use use() const { return Use(bits_ >> 19 & 7); }
  uint32_t tick() const { return bits_ & LAST_TICK; }

 private:
  static constexpr uint32_t SITES = 1 << 14, LAST_TICK = (1 << 19) - 1;
  uint64_t bits_ = 0;
};

// Of reads, and of atomic operations and polls, many can be unordered at once, and two are kept.
enum Role { WRITE, LAST_READ, OTHER_READ, LAST_ATOMIC, OTHER_ATOMIC, ROLES };

class Footprint {
 public:
  // Memory is cut into cells as wide as its narrowest access, with a mark for each role in use.
  class Page {
   public:
    static constexpr size_t BYTES = 4096;

    size_t cell_bytes() const { return size_t(1) << cell_bits_; }
    size_t cell_of(uintptr_t address) const { return address % BYTES >> cell_bits_; }
    bool is_one_cell(uintptr_t address, size_t bytes) const {
      return bytes == cell_bytes() && (address & (bytes - 1)) == 0;
    }
    bool has(Role role) const { return marks_[role] != nullptr; }
    Mark get(Role role, size_t cell) const { return has(role) ? marks_[role][cell] : Mark(); }

    void set(Role role, size_t cell, Mark mark) {
      if (!has(role)) [[unlikely]]
        add_role(role);
      marks_[role][cell] = mark;
    }

    void clear(size_t cell) {
      for (auto& marks : marks_) {
        if (marks) marks[cell] = Mark();
      }
    }

    void fit(uintptr_t address, size_t bytes) {
      const int bits = __builtin_ctzll(address | bytes);
      if (bits < cell_bits_) [[unlikely]]
        split_cells(bits);
    }

   private:
    [[gnu::noinline]] void add_role(Role role) {
      marks_[role] = std::make_unique<Mark[]>(BYTES >> cell_bits_);
    }

    void split_cells(int bits) {
      for (auto& marks : marks_) {
        if (!marks) continue;
        auto finer = std::make_unique<Mark[]>(BYTES >> bits);
        for (size_t cell = 0; cell < BYTES >> bits; ++cell) {
          finer[cell] = marks[cell >> (cell_bits_ - bits)];
        }
        marks = std::move(finer);
      }
      cell_bits_ = bits;
    }

    int cell_bits_ = 4;
    std::unique_ptr<Mark[]> marks_[ROLES];
  };

  Page& page_at(uintptr_t address) {
    const uintptr_t number = address / Page::BYTES;
    Recent& recent = recent_[number % recent_.size()];
    if (recent.number != number) [[unlikely]]
      recent = look_up(number);
    return *recent.page;
  }

  // Calls visit(page, cell) for the cells of these bytes, on the pages that have been touched.
  template <class Visit>
  void for_each_cell(Range bytes, Visit visit) {
    const uintptr_t end = bytes.start + bytes.bytes;
    for (uintptr_t start = bytes.start, next; start < end; start = next) {
      next = std::min((start / Page::BYTES + 1) * Page::BYTES, end);
      const auto found = pages_.find(start / Page::BYTES);
      if (found == pages_.end()) continue;
      Page& page = found->second;
      for (size_t cell = page.cell_of(start); cell <= page.cell_of(next - 1); ++cell) {
        visit(page, cell);
      }
    }
  }

  void forget(Range bytes) {
    for_each_cell(bytes, [](Page& page, size_t cell) { page.clear(cell); });
  }

 private:
  // Marks take two to six times the floats that they describe, so past 256 MB it starts afresh.
  static constexpr size_t MOST_PAGES = (256 << 20) / Page::BYTES;

  struct Recent {
    uintptr_t number = 0;
    Page* page = nullptr;
  };

  [[gnu::noinline]] Recent look_up(uintptr_t number) {
    if (pages_.size() == MOST_PAGES) pages_.clear(), recent_ = {};
    return {number, &pages_[number]};
  }

  std::unordered_map<uintptr_t, Page> pages_;
  std::array<Recent, 256> recent_;
};

inline std::unique_ptr<Footprint> footprint;  // of the running launch

}  // namespace emu
