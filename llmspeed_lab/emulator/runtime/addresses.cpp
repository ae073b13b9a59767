// PTX's addresses, which are each within one kind of memory.
#include <device_addresses.h>

#include "machine.h"

namespace emu {

bool is_local(const void* address) {
  return self->stack.holds(reinterpret_cast<uintptr_t>(address), 1);
}

void* global_pointer(uint64_t address) {
  void* const pointer = reinterpret_cast<void*>(address);
  if (self && (is_shared(pointer) || is_local(pointer))) {
    fail("an address has to be in global memory, but is not", CALLER);
  }
  return pointer;
}

void* shared_pointer(uint64_t offset) {
  if (offset >= SharedMemory::CAPACITY) {
    fail("out-of-bounds offset into shared memory (a pointer needs __cvta_generic_to_shared)",
         CALLER);
  }
  return block->shared.at(offset);
}

}  // namespace emu
