// Shared memory: handed out block by block, and full of NaN until it is written.
#include <algorithm>
#include <cstring>

#include "machine.h"

namespace emu {

SharedMemory::SharedMemory(size_t dynamic_bytes)
    : bytes_(new Bytes), dynamic_bytes_(dynamic_bytes) {
  allocate(nullptr, dynamic_bytes);
}

void* SharedMemory::allocate(const void* key, size_t bytes) {
  constexpr size_t GAP = 1024;  // also the alignment, so every variable starts in bank 0
  char* start = bytes_->at + end_;
  end_ += (bytes + 2 * GAP - 1) / GAP * GAP;
  if (end_ > CAPACITY) fail("more __shared__ declarations than the emulator has room for", CALLER);
  memset(start, 0xff, bytes);  // NaN in every floating-point format
  variables_.push_back({key, {reinterpret_cast<uintptr_t>(start), bytes}});
  return start;
}

void* SharedMemory::variable(const void* key, size_t bytes) {
  for (const Variable& variable : variables_) {
    if (variable.key == key) return reinterpret_cast<void*>(variable.range.start);
  }
  static_bytes_ += bytes;
  check_shared_bytes(static_bytes_, CALLER);
  return allocate(key, bytes);
}

bool SharedMemory::holds(uintptr_t address, size_t size) const {
  return std::any_of(variables_.begin(), variables_.end(),
                     [&](const Variable& variable) { return variable.range.holds(address, size); });
}

void* dynamic_shared() { return block->shared.dynamic(); }

// Made in all the blocks of the cluster at once, so that it has the same offset in each.
void* static_shared(const void* key, size_t bytes) {
  for (Block& each : cluster->blocks) each.shared.variable(key, bytes);
  return block->shared.variable(key, bytes);
}

bool is_shared(const void* address) {
  return block->shared.in_arena(reinterpret_cast<uintptr_t>(address));
}

Block* owner_of(uintptr_t address) {
  if (block->shared.in_arena(address)) return block;
  if (grid.cluster_blocks == 1) return nullptr;
  for (Block& each : cluster->blocks) {
    if (each.shared.in_arena(address)) return &each;
  }
  return nullptr;
}

uint32_t shared_offset(const void* address) {
  if (!is_shared(address)) fail("an address has to be in shared memory, but is not", CALLER);
  return block->shared.offset_of(reinterpret_cast<uintptr_t>(address));
}

void* in_block(int rank, const void* own) {
  if (rank < 0 || rank >= int(cluster->blocks.size())) {
    fail("the cluster has no block of rank " + std::to_string(rank), CALLER);
  }
  if (!is_shared(own)) fail("an address has to be in shared memory, but is not", CALLER);
  Block& other = cluster->blocks[rank];
  if (other.alive == 0) fail("a block's shared memory is used after that block has ended", CALLER);
  return other.shared.at(shared_offset(own));
}

void* reach_into_block(int rank, const void* own) {
  self->has_reached_out |= rank != block->rank;
  return in_block(rank, own);
}

}  // namespace emu
