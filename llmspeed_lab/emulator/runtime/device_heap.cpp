// malloc and new in a checked kernel, which include/library_hooks.h sends here. Host code in the
// same library comes here too, and is passed on.
#include <cstdlib>
#include <cstring>

#include "footprint.h"

namespace emu {
namespace {

constexpr size_t HEAP_BYTES = 8 << 20;  // a GPU's, by default
constexpr size_t HEAP_ALIGNMENT = 16;

alignas(HEAP_ALIGNMENT) char heap[HEAP_BYTES];
std::map<size_t, size_t> pieces;  // their sizes, by offset
size_t next_offset;

// Onwards from the last piece, so that what was freed stays free for as long as it can.
void* take_from_heap(size_t bytes) {
  if (bytes > HEAP_BYTES) return nullptr;
  const auto with_gap = [](size_t size) { return (size / HEAP_ALIGNMENT + 2) * HEAP_ALIGNMENT; };
  for (size_t offset : {next_offset, size_t(0)}) {
    auto next = pieces.lower_bound(offset);
    for (; next != pieces.end() && next->first < offset + with_gap(bytes); ++next) {
      offset = next->first + with_gap(next->second);
    }
    if (offset + with_gap(bytes) > HEAP_BYTES) continue;
    pieces[offset] = bytes;
    next_offset = offset + with_gap(bytes);
    return memset(heap + offset, 0xff, bytes);
  }
  return nullptr;
}

void return_to_heap(void* memory, uintptr_t where) {
  if (!memory) return;
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const auto piece = pieces.find(address - reinterpret_cast<uintptr_t>(heap));
  if (piece == pieces.end()) {
    fail("a kernel frees memory that no kernel has allocated, or that is free already,", where);
  }
  if (footprint) footprint->forget({address, piece->second});
  pieces.erase(piece);
}

}  // namespace

bool is_in_heap(uintptr_t address, size_t bytes) {
  const size_t offset = address - reinterpret_cast<uintptr_t>(heap);
  const auto after = pieces.upper_bound(offset);
  if (after == pieces.begin()) return false;
  const auto& [start, size] = *std::prev(after);
  return Range{start, size}.holds(offset, bytes);
}

extern "C" {

EMU_API void* emu_malloc(size_t bytes) { return self ? take_from_heap(bytes) : malloc(bytes); }
EMU_API void emu_free(void* memory) { self ? return_to_heap(memory, CALLER) : free(memory); }

EMU_API void* emu_new(size_t bytes) { return self ? take_from_heap(bytes) : operator new(bytes); }
EMU_API void emu_delete(void* memory) {
  self ? return_to_heap(memory, CALLER) : operator delete(memory);
}

}  // extern "C"
}  // namespace emu
