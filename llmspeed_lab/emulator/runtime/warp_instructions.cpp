// The instructions that a warp executes together. Each lane describes its operands and waits; the
// function that gets them all is the instruction's definition.
#include <device_warps.h>

#include <cstring>

#include "machine.h"

namespace emu {
namespace {

void require_own_lane(unsigned mask, uintptr_t where) {
  if (!(mask >> lane() & 1))
    fail("a lane executes a warp instruction whose mask leaves it out,", where);
}

template <class Visit>
void for_each_lane(uint32_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

void run_sync_warp(Thread* lanes, uint32_t present) {
  if (call.checked()) synchronize_lanes(lanes, present);
}

struct Shuffle {
  uint64_t sent, received;
  int source;
  uint32_t mask;
};

void run_shuffle(Thread* lanes, uint32_t present) {
  ++call.usage.shuffles;
  for_each_lane(present, [&](int l) {
    Shuffle& own = operands_of<Shuffle>(lanes[l]);
    own.received = present >> own.source & 1 ? operands_of<Shuffle>(lanes[own.source]).sent
                                             : stray_value(lanes[l], own.source, own.mask);
  });
}

// A lane brings its vote, and leaves with everyone's.
void run_ballot(Thread* lanes, uint32_t present) {
  uint32_t votes = 0;
  for_each_lane(present, [&](int l) { votes |= operands_of<uint32_t>(lanes[l]) << l; });
  for_each_lane(present, [&](int l) { operands_of<uint32_t>(lanes[l]) = votes; });
}

void run_active_mask(Thread* lanes, uint32_t present) {
  for_each_lane(present, [&](int l) {
    for_each_lane(present, [&](int other) {
      const bool together = lanes[other].waiting_at == lanes[l].waiting_at;
      operands_of<uint32_t>(lanes[l]) |= uint32_t(together) << other;
    });
  });
}

struct Match {
  uint64_t value;
  uint32_t alike;
};

void run_match(Thread* lanes, uint32_t present) {
  for_each_lane(present, [&](int l) {
    Match& own = operands_of<Match>(lanes[l]);
    for_each_lane(present, [&](int other) {
      own.alike |= uint32_t(operands_of<Match>(lanes[other]).value == own.value) << other;
    });
  });
}

struct Reduce {
  int64_t value;
  Reduction reduction;
};

int64_t combine(int64_t a, int64_t b, Reduction reduction) {
  const int64_t results[] = {a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b};
  return results[int(reduction)];
}

void run_reduce(Thread* lanes, uint32_t present) {
  Reduce total = operands_of<Reduce>(lanes[__builtin_ctz(present)]);
  for_each_lane(present & (present - 1), [&](int l) {
    total.value = combine(total.value, operands_of<Reduce>(lanes[l]).value, total.reduction);
  });
  for_each_lane(present, [&](int l) { operands_of<Reduce>(lanes[l]) = total; });
}

}  // namespace

void require_all_lanes(const Thread* lanes, uint32_t present, const char* instruction) {
  if (present == ALL_LANES) return;
  fail(std::string(instruction) + " needs all 32 lanes, but some are missing",
       lanes[__builtin_ctz(present)].waiting_at);
}

void sync_warp(unsigned mask) {
  require_own_lane(mask, CALLER);
  meet(run_sync_warp, mask, nullptr, CALLER);
}

void shuffle(unsigned mask, void* value, size_t bytes, int source_lane) {
  require_own_lane(mask, CALLER);
  Shuffle operands = {0, 0, source_lane & (WARP_SIZE - 1), mask};
  memcpy(&operands.sent, value, bytes);
  meet(run_shuffle, mask, &operands, CALLER);
  memcpy(value, &operands.received, bytes);
}

unsigned ballot(unsigned mask, bool vote) {
  require_own_lane(mask, CALLER);
  uint32_t votes = vote;
  meet(run_ballot, mask, &votes, CALLER);
  return votes;
}

unsigned active_mask() {
  uint32_t together = 0;
  meet(run_active_mask, WHOEVER_COMES, &together, CALLER);
  return together;
}

unsigned match(unsigned mask, const void* value, size_t bytes) {
  require_own_lane(mask, CALLER);
  Match operands = {};
  memcpy(&operands.value, value, bytes);
  meet(run_match, mask, &operands, CALLER);
  return operands.alike;
}

int64_t reduce(unsigned mask, int64_t value, Reduction reduction) {
  require_own_lane(mask, CALLER);
  Reduce operands = {value, reduction};
  meet(run_reduce, mask, &operands, CALLER);
  return operands.value;
}

}  // namespace emu
