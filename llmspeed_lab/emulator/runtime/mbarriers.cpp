// mbarriers. Their state is kept beside the block, under their address in its shared memory.
#include <cstring>
#include <utility>

#include "events.h"

namespace emu {
namespace {

constexpr int MOST_ARRIVALS = (1 << 20) - 1;

Block& block_with(const void* barrier, uintptr_t where) {
  Block* owner = owner_of(reinterpret_cast<uintptr_t>(barrier));
  if (!owner) fail("an mbarrier has to be in shared memory, but is not", where);
  if (owner->alive == 0) fail("an mbarrier is used after its block has ended", where);
  return *owner;
}

Barrier& find_mbarrier(void* address, uintptr_t where) {
  auto& known = block_with(address, where).mbarriers;
  const auto found = known.find(address);
  if (found == known.end() || !found->second.expected_arrivals) {
    fail("an mbarrier is used before mbarrier_init (a missing barrier after it?)", where);
  }
  check_access(address, sizeof(uint64_t), Use::atomic, sizeof(uint64_t), where);
  return found->second;
}

void complete_if_due(Barrier& barrier) {
  if (barrier.arrivals == barrier.expected_arrivals && barrier.missing_bytes == 0) {
    complete_phase(barrier);
  }
}

void land_deliveries(Barrier& barrier) {
  std::erase_if(barrier.deliveries, [&](const Delivery& delivery) {
    if (delivery.phase == barrier.phase) return false;
    memcpy(delivery.destination, delivery.data.data(), delivery.data.size());
    if (call.checked()) mark_delivered(delivery, number_of(barrier));
    return true;
  });
}

bool is_open(const Barrier& barrier, unsigned parity) {
  return (barrier.phase - barrier.first_phase) % 2 != parity;
}

void go_through(Barrier& barrier) {
  barrier.seen[self->id] = barrier.phase;
  self->awaited_mbarrier = nullptr;
  land_deliveries(barrier);
  pass(barrier);
}

std::string count_of(int64_t count, const char* thing) {
  return std::to_string(count) + " " + thing + (count == 1 ? "" : "s");
}

}  // namespace

void mbarrier_init(void* address, int arrivals) {
  if (arrivals < 1 || arrivals > MOST_ARRIVALS) {
    fail("an mbarrier has to expect from 1 to 2^20 - 1 arrivals", CALLER);
  }
  Barrier& barrier = block_with(address, CALLER).mbarriers[address];
  // Several threads may all store the same.
  const bool is_unused = barrier.phase == barrier.first_phase && barrier.arrivals == 0;
  if (is_unused && barrier.expected_arrivals == arrivals && barrier.missing_bytes == 0) return;
  check_access(address, sizeof(uint64_t), Use::write, sizeof(uint64_t), CALLER);
  barrier.expected_arrivals = arrivals;
  barrier.arrivals = barrier.missing_bytes = 0;
  barrier.first_phase = barrier.phase;
  barrier.seen.assign(block->threads.size(), barrier.phase);
}

void mbarrier_invalidate(void* address) { find_mbarrier(address, CALLER).expected_arrivals = 0; }

void mbarrier_expect(void* address, int more_bytes) {
  find_mbarrier(address, CALLER).missing_bytes += more_bytes;
}

uint32_t mbarrier_arrive(void* address, int more_bytes, int arrivals) {
  Barrier& barrier = find_mbarrier(address, CALLER);
  if (arrivals < 1) fail("an arrival at an mbarrier has to count for one or more", CALLER);
  if (arrivals > barrier.expected_arrivals - barrier.arrivals) {
    fail("an mbarrier that " + describe_lack(barrier) + " gets one arrival too many", CALLER);
  }
  const uint32_t phase = barrier.phase - barrier.first_phase;
  barrier.missing_bytes += more_bytes;
  log_event(Event::arrive, &barrier, barrier.phase);
  barrier.arrivals += arrivals - 1;
  arrive(barrier);
  complete_if_due(barrier);
  return phase;
}

void mbarrier_wait(void* address, unsigned parity) {
  Barrier& barrier = find_mbarrier(address, CALLER);
  self->awaited_mbarrier = &barrier;
  // A wait for a phase that this thread has seen already is most likely wrong. On a GPU it passes
  // if it comes early and hangs if it comes late, so here it comes as late as it can.
  if (is_open(barrier, parity) && barrier.seen[self->id] == barrier.phase) linger();
  while (!is_open(barrier, parity)) sleep_at(barrier, CALLER);
  go_through(barrier);
}

bool mbarrier_test(void* address, unsigned parity) {
  Barrier& barrier = find_mbarrier(address, CALLER);
  if (is_open(barrier, parity)) {
    go_through(barrier);
    return true;
  }
  self->awaited_mbarrier = &barrier;
  nap_at(CALLER);
  self->awaited_mbarrier = nullptr;
  return false;
}

void mbarrier_take_copies(void* address) {
  for (const Copy& copy : std::exchange(self->copies, {})) {
    find_mbarrier(address, CALLER).missing_bytes += copy.bytes;
    deliver(address, {copy.destination, {copy.data, copy.data + copy.bytes}, 0, copy.site}, CALLER);
  }
}

void store_async(void* shared, const void* data, int bytes, void* barrier) {
  const auto address = reinterpret_cast<uintptr_t>(shared);
  if (owner_of(address) != &block_with(barrier, CALLER)) {
    fail("st.async needs its destination and its mbarrier in the same block", CALLER);
  }
  const int site = observe(shared, bytes, Use::write, bytes, CALLER);
  memset(shared, 0xff, bytes);
  if (call.checked()) mark_in_flight(address, bytes, Carrier::st_async);
  const auto* first = static_cast<const char*>(data);
  deliver(barrier, {static_cast<char*>(shared), {first, first + bytes}, 0, site}, CALLER);
}

void deliver(void* address, Delivery delivery, uintptr_t where) {
  Barrier& barrier = find_mbarrier(address, where);
  delivery.phase = barrier.phase;
  log_event(Event::load, &barrier, barrier.phase, delivery.data.size());
  barrier.missing_bytes -= delivery.data.size();
  barrier.deliveries.push_back(std::move(delivery));
  complete_if_due(barrier);
}

std::string describe_lack(const Barrier& barrier) {
  const int64_t bytes = barrier.missing_bytes;
  return "is in phase " + std::to_string(barrier.phase - barrier.first_phase) + ", has " +
         std::to_string(barrier.arrivals) + " of " +
         count_of(barrier.expected_arrivals, "arrival") +
         (bytes > 0   ? " and lacks " + count_of(bytes, "byte")
          : bytes < 0 ? " and " + count_of(-bytes, "byte") + " more than it expects"
                      : "");
}

}  // namespace emu
