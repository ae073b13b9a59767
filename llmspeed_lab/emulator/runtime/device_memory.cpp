// Global memory: the tensors of the call, and what cudaMalloc and its relatives have handed out.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "machine.h"

namespace emu {
namespace {

constexpr size_t ALIGNMENT = 256;
constexpr uint8_t BEING_READ = 1, BEING_WRITTEN = 2;

struct Allocation : Range {
  Memory kind;
  bool borrowed = false;
  // For each byte, what a GPU could still be doing with it. Empty after a synchronisation.
  std::vector<uint8_t> unfinished;
};

std::vector<Allocation> allocations;  // they outlive a call, as on a GPU

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

template <class Ranges>
auto* holder_of(Ranges& ranges, uintptr_t address, size_t bytes) {
  const auto holds = [&](const Range& range) { return range.holds(address, bytes); };
  const auto found = std::find_if(ranges.begin(), ranges.end(), holds);
  return found == ranges.end() ? nullptr : &*found;
}

void add(Allocation allocation) {
  has_memory_of_both_sides |= allocation.kind != Memory::device;
  allocations.push_back(std::move(allocation));
}

void check_bounds(const void* start, size_t bytes, uintptr_t where) {
  if (bytes > 0 && (bytes > PTRDIFF_MAX || !is_device_memory(address_of(start), bytes))) {
    const bool starts_there = is_device_memory(address_of(start), 1);
    fail("a copy or fill of " + std::to_string(bytes) + " bytes runs out of bounds" +
             (starts_there ? "" : ": it does not even start in device memory,"),
         where);
  }
}

}  // namespace

bool is_device_memory(uintptr_t address, size_t bytes) {
  return holder_of(call.tensors, address, bytes) || holder_of(allocations, address, bytes) ||
         holder_of(call.shared_tensors, address, bytes) || is_in_heap(address, bytes);
}

std::vector<Range> device_memory() {
  std::vector<Range> all = call.tensors;
  all.insert(all.end(), allocations.begin(), allocations.end());
  return all;
}

size_t device_bytes() {
  size_t bytes = 0;
  for (const Range& tensor : call.tensors) bytes += tensor.bytes;
  for (const Range& allocation : allocations) bytes += allocation.bytes;
  return bytes;
}

Memory memory_at(const void* pointer) {
  const uintptr_t address = address_of(pointer);
  if (const Allocation* allocation = holder_of(allocations, address, 1)) return allocation->kind;
  if (holder_of(call.shared_tensors, address, 1)) return Memory::managed;
  return holder_of(call.tensors, address, 1) ? Memory::device : Memory::pageable;
}

void note_device_access(uintptr_t address, size_t bytes, bool write) {
  Allocation* const allocation = holder_of(allocations, address, bytes);
  if (!call.checked() || !allocation || allocation->kind == Memory::device) return;
  allocation->unfinished.resize(allocation->bytes);
  uint8_t* const marks = &allocation->unfinished[address - allocation->start];
  for (size_t i = 0; i < bytes; ++i) marks[i] |= write ? BEING_WRITTEN : BEING_READ;
}

void check_host_access(uintptr_t address, size_t bytes, bool write, uintptr_t where) {
  const Allocation* const allocation = holder_of(allocations, address, bytes);
  if (allocation ? allocation->kind == Memory::device
                 : holder_of(call.tensors, address, bytes) &&
                       !holder_of(call.shared_tensors, address, bytes)) {
    fail("host code touches device memory, which only a kernel or cudaMemcpy can do,", where);
  }
  if (!allocation) return;
  call.usage.copied_bytes += write ? 0 : bytes;
  if (allocation->unfinished.empty()) return;
  const uint8_t* const marks = &allocation->unfinished[address - allocation->start];
  const uint8_t mark = *std::max_element(marks, marks + bytes);
  if (mark >= (write ? BEING_READ : BEING_WRITTEN)) {
    fail(std::string("synchronise first: a kernel or a copy may still be ") +
             (mark >= BEING_WRITTEN ? "writing" : "reading") + " the " +
             (allocation->kind == Memory::pinned ? "pinned" : "managed") +
             " memory that host code " + (write ? "writes" : "reads"),
         where);
  }
}

void synchronize() {
  if (call.capture) fail("the host cannot wait for the device while it captures a graph,", CALLER);
  finish_launches();
  for (Allocation& allocation : allocations) allocation.unfinished.clear();
}

void check_device_range(const void* start, size_t bytes) { check_bounds(start, bytes, CALLER); }

void fill_bytes(void* start, int byte, size_t bytes) {
  if (call.capture) return capture([=] { fill_bytes(start, byte, bytes); });
  finish_launches();
  note_device_access(address_of(start), bytes, true);
  memset(start, byte, bytes);
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (call.capture) return capture([=] { copy_bytes(to, from, bytes); });
  finish_launches();
  for (const void* end : {static_cast<const void*>(to), from}) {
    if (is_device_memory(address_of(end), 1)) check_bounds(end, bytes, CALLER);
  }
  if (is_device_memory(address_of(from), 1)) call.usage.copied_bytes += bytes;
  note_device_access(address_of(from), bytes, false);
  note_device_access(address_of(to), bytes, true);
  memmove(to, from, bytes);
}

void* allocate(size_t bytes, Memory kind) {
  if (bytes > MOST_ALLOCATED_BYTES) fail("cudaMalloc has at most 1 GiB on the emulator,", CALLER);
  void* memory = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 2) * ALIGNMENT);  // and a gap after
  if (!memory) fail("this machine's memory is used up", CALLER);
  memset(memory, 0xff, bytes);
  add({{address_of(memory), bytes}, kind});
  return memory;
}

void release(void* memory, bool pinned) {
  finish_launches();
  const auto is_it = [&](const Allocation& each) {
    return each.start == address_of(memory) && !each.borrowed &&
           (each.kind == Memory::pinned) == pinned;
  };
  if (memory && std::erase_if(allocations, is_it) == 0) {
    fail(pinned ? "cudaFreeHost was given memory that is not cudaMallocHost's, or is free already,"
                : "cudaFree was given memory that is not cudaMalloc's, or is free already,",
         CALLER);
  }
  free(memory);
}

void borrow(const void* start, size_t bytes, Memory kind) {
  if (!holder_of(allocations, address_of(start), bytes)) {
    add({{address_of(start), bytes}, kind, true});
  }
}

void give_back(const void* start) {
  const auto is_it = [&](const Allocation& each) {
    return each.start == address_of(start) && each.borrowed;
  };
  if (std::erase_if(allocations, is_it) == 0) fail("that memory is not registered", CALLER);
}

void share_tensor(const void* start, size_t bytes) {
  const Range tensor = {address_of(start), bytes};
  // What lies inside it has been freed, and would only slow the search down.
  std::erase_if(call.shared_tensors, [&](Range old) { return tensor.holds(old.start, old.bytes); });
  if (bytes > 0) call.shared_tensors.push_back(tensor);
}

}  // namespace emu
