// What cooperative groups and libcu++ need beyond the instructions.
#include <groups.h>

#include "machine.h"

namespace emu {
namespace {

void meet_tile(int threads, uintptr_t where) {
  Barrier& barrier = block->tile_barriers[{self->id / threads, threads}];
  arrive(barrier);
  barrier.arrivals == threads ? complete_phase(barrier) : sleep_at(barrier, where);
  pass(barrier);
}

}  // namespace

int nth_lane(unsigned lanes, int rank) {
  while (rank-- > 0) lanes &= lanes - 1;
  return __builtin_ctz(lanes);
}

void sync_tile(int threads) { meet_tile(threads, CALLER); }

void shuffle_in_tile(int threads, void* value, size_t bytes, int source_rank) {
  std::string sent(static_cast<char*>(value), bytes);
  self->operands = sent.data();
  meet_tile(threads, CALLER);
  memcpy(value, block->threads[self->id / threads * threads + source_rank].operands, bytes);
  meet_tile(threads, CALLER);
}

int rank_of_owner(const void* address) {
  const Block* owner = owner_of(reinterpret_cast<uintptr_t>(address));
  if (!owner) fail("an address has to be in shared memory, but is not", CALLER);
  return owner->rank;
}

void cp_async_for_mbarrier(void* shared, const void* global, int bytes, void* barrier) {
  observe(global, bytes, Use::read, bytes, CALLER);
  const int site = observe(shared, bytes, Use::write, bytes, CALLER);
  const auto data = static_cast<const char*>(global);
  memset(shared, 0xff, bytes);
  if (call.checked()) mark_in_flight(reinterpret_cast<uintptr_t>(shared), bytes, Carrier::cp_async);
  mbarrier_expect(barrier, bytes);
  deliver(barrier, {static_cast<char*>(shared), {data, data + bytes}, 0, site}, CALLER);
}

}  // namespace emu
