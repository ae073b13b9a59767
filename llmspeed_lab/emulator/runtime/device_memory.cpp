// Global memory: the tensors of the call, and what cudaMalloc has handed out.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "machine.h"

namespace emu {
namespace {

constexpr size_t ALIGNMENT = 256;
constexpr size_t MOST_BYTES = size_t(1) << 30;

std::vector<Range> allocations;  // they outlive a call, as on a GPU

bool any_holds(const std::vector<Range>& ranges, uintptr_t address, size_t bytes) {
  return std::any_of(ranges.begin(), ranges.end(),
                     [&](const Range& range) { return range.holds(address, bytes); });
}

}  // namespace

bool is_device_memory(uintptr_t address, size_t bytes) {
  return any_holds(call.tensors, address, bytes) || any_holds(allocations, address, bytes);
}

void check_device_range(const void* start, size_t bytes) {
  if (bytes > 0 &&
      (bytes > PTRDIFF_MAX || !is_device_memory(reinterpret_cast<uintptr_t>(start), bytes))) {
    fail("a copy or fill of " + std::to_string(bytes) + " bytes runs out of bounds", CALLER);
  }
}

void fill_bytes(void* start, int byte, size_t bytes) {
  finish_launches();
  memset(start, byte, bytes);
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  finish_launches();
  if (is_device_memory(reinterpret_cast<uintptr_t>(from), 1)) call.usage.copied_bytes += bytes;
  memmove(to, from, bytes);
}

void* allocate(size_t bytes) {
  if (bytes > MOST_BYTES) fail("cudaMalloc has at most 1 GiB on the emulator,", CALLER);
  void* memory = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 2) * ALIGNMENT);  // and a gap after
  memset(memory, 0xff, bytes);
  allocations.push_back({reinterpret_cast<uintptr_t>(memory), bytes});
  return memory;
}

void release(void* memory) {
  const auto is_it = [&](const Range& each) {
    return each.start == reinterpret_cast<uintptr_t>(memory);
  };
  if (memory && std::erase_if(allocations, is_it) == 0) {
    fail("cudaFree was given memory that is not cudaMalloc's, or is free already,", CALLER);
  }
  finish_launches();
  free(memory);
}

}  // namespace emu
