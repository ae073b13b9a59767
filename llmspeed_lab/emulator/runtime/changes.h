// What one launch has changed in global memory, so that it can be taken back for a while.
//
// An optimised kernel shows the runtime none of its stores. So memory is copied before the launch,
// and compared after it.
#pragma once
#include <algorithm>
#include <cstring>

#include "machine.h"

namespace emu {

class Changes {
 public:
  // Of each tensor, or the copying would outweigh a kernel that uses little of a large one.
  static constexpr size_t MOST_WATCHED_BYTES = 1 << 20;

  static void watch(std::vector<Range> memory) {
    watched_ = std::move(memory);
    copy_.clear();
    for (Range& range : watched_) {
      range.bytes = std::min(range.bytes, MOST_WATCHED_BYTES);
      copy_.append(at(range.start), range.bytes);
    }
  }

  static Changes since_watch() {
    Changes found;
    const char* old = copy_.data();
    for (const Range& range : watched_) {
      for (size_t done = 0; done < range.bytes; done += PIECE_BYTES) {
        const size_t bytes = std::min(PIECE_BYTES, range.bytes - done);
        const uintptr_t start = range.start + done;
        if (memcmp(old + done, at(start), bytes) == 0) continue;
        found.pieces_.push_back({start, {old + done, bytes}, {at(start), bytes}});
      }
      old += range.bytes;
    }
    return found;
  }

  // Takes back those in `memory`, unless something else has written there since, and notes them.
  void undo(Range memory, Changes& undone) const {
    for (const auto& [start, before, after] : pieces_) {
      const uintptr_t first = std::max(start, memory.start);
      const uintptr_t end = std::min(start + after.size(), memory.start + memory.bytes);
      if (first >= end || memcmp(at(first), &after[first - start], end - first) != 0) continue;
      memcpy(at(first), &before[first - start], end - first);
      undone.pieces_.push_back({first, before.substr(first - start, end - first),
                                after.substr(first - start, end - first)});
    }
  }

  // The bytes between the changed ones may have been written meanwhile, and so are left alone.
  void redo() {
    for (; !pieces_.empty(); pieces_.pop_back()) {
      const auto& [start, before, after] = pieces_.back();
      for (size_t i = 0; i < after.size(); ++i) {
        if (before[i] != after[i]) at(start)[i] = after[i];
      }
    }
  }

  void forget(Range memory) {
    std::erase_if(pieces_, [&](const Piece& piece) {
      return piece.start < memory.start + memory.bytes &&
             memory.start < piece.start + piece.after.size();
    });
  }

  bool empty() const { return pieces_.empty(); }

 private:
  static constexpr size_t PIECE_BYTES = 1024;

  struct Piece {
    uintptr_t start;
    std::string before, after;
  };

  static char* at(uintptr_t address) { return reinterpret_cast<char*>(address); }

  static inline std::vector<Range> watched_;
  static inline std::string copy_;
  std::vector<Piece> pieces_;
};

}  // namespace emu
