// Atomic and volatile accesses. Threads signal through them, and wait for each other by spinning on
// them, so one that keeps reading the same lets the others run.
#include <algorithm>
#include <cstring>

#include "machine.h"

namespace emu {
namespace {

// A loop over one flag shows at once. One over several is given up after so many reads.
constexpr int REPEATS_BEFORE_NAP = 2, POLLS_BEFORE_NAP = 256;

// The first store to shared memory is what fills it, however it is made.
Use use_of_flag_store(uintptr_t address) {
  return owner_of(address) && !was_written(address) ? Use::write : Use::atomic;
}

// Kernels that overlap may share counters and flags, and no update of those may get lost.
void note_atomic(const void* address) {
  if (is_early() && !owner_of(reinterpret_cast<uintptr_t>(address))) end_earlier_kernels();
}

void read(const void* address, void* value, size_t bytes, Use use, uintptr_t where) {
  if (self) {  // cuda::atomic is the host's too
    note_atomic(address);
    nap_if_spinning(where);
    observe(address, bytes, use, bytes, where);
    note_poll(reinterpret_cast<uintptr_t>(address), bytes);
  }
  memcpy(value, address, bytes);
}

}  // namespace

void nap_if_spinning(uintptr_t where) {
  const Polling& polling = self->polling;
  if (polling.repeats >= REPEATS_BEFORE_NAP || polling.count >= POLLS_BEFORE_NAP) nap_at(where);
}

void note_poll(uintptr_t address, size_t bytes) {
  uint64_t value = 0;
  memcpy(&value, reinterpret_cast<const void*>(address), std::min(bytes, sizeof value));
  const Polling last = self->polling;
  const bool is_repeat = last.address == address && last.value == value;
  self->polling = {address, value, is_repeat ? last.repeats + 1 : 0, last.count + 1};
  acquire_through(address);
}

// `volatile` alone orders nothing. It makes a flag after a fence, or where a thread spins on it.
Use use_of_volatile_store(uintptr_t address) {
  ++grid.changes;
  const auto spins_on_it = [&](const Thread* other) { return other->polling.address == address; };
  const bool is_flag =
      self->fenced != NO_NEWS || std::ranges::any_of(cluster->napping, spins_on_it);
  return is_flag ? use_of_flag_store(address) : Use::volatile_write;
}

void atomic_load(const void* address, void* value, size_t bytes) {
  read(address, value, bytes, Use::poll, CALLER);
}

void atomic_store(void* address, const void* value, size_t bytes) {
  const auto flag = reinterpret_cast<uintptr_t>(address);
  if (self) note_atomic(address);
  if (self) observe(address, bytes, use_of_flag_store(flag), bytes, CALLER);
  atomic_write(address, value, bytes);
}

void atomic_read(const void* address, void* value, size_t bytes, Scope scope) {
  read(address, value, bytes, scope == Scope::block ? Use::block_atomic : Use::atomic, CALLER);
}

void atomic_write(void* address, const void* value, size_t bytes) {
  const bool changes = memcmp(address, value, bytes) != 0;
  memcpy(address, value, bytes);
  if (!self) return;
  if (changes) {
    ++grid.changes;
    self->polling.count = self->polling.repeats = 0;
  }
  release_through(reinterpret_cast<uintptr_t>(address));
}

}  // namespace emu
