// Races, and the stores that may be one.
//
// Threads that all store the same value do not race: one of them wins, and it makes no difference
// which. But the tracer hears of a store before it is made, so the verdict has to wait until the
// thread stores again, or stops.
#pragma once
#include <cstring>

#include "sites.h"

namespace emu {

// Between an earlier access by `thread`, and the running thread's.
struct Race {
  std::string (*describe)(const Race&);
  int64_t thread;
  Use earlier_use, use;
  int earlier_site, site;
};

struct SuspectStore {
  Race race;
  const char* address;
  std::string old_bytes;
};
inline std::vector<SuspectStore> suspect_stores;

inline bool is_atomic(Use use) { return use == Use::atomic || use == Use::block_atomic; }

inline std::string describe_uses(const Race& race, const std::string& missing) {
  const Use first = race.earlier_use, second = race.use;
  return std::string(is_load(first)     ? " reads"
                     : is_atomic(first) ? " updates atomically"
                                        : " writes") +
         " at " + describe_site(race.earlier_site) + ", and with " + missing +
         " between, the same address is " +
         (is_load(second)     ? "read"
          : is_atomic(second) ? "updated"
                              : "written");
}

inline std::string describe(const Race& race) {
  return race.describe(race) + " at " + describe_site(race.site) + ", in thread " +
         to_text(self->index) + " of block " + to_text(block->index);
}

inline void report(const Race& race) {
  if (call.overlooks_races) return;
  call.error = describe(race);
  abandon_block();
}

void report_unless_peek(const Race& race);  // peeks.cpp

inline void suspect_store(Range bytes, const Race& race) {
  const auto address = reinterpret_cast<const char*>(bytes.start);
  suspect_stores.push_back({race, address, {address, bytes.bytes}});
}

// Once they have been made.
inline void judge_suspect_stores() {
  if (suspect_stores.empty()) [[likely]]
    return;
  for (const auto& [race, address, old_bytes] : suspect_stores) {
    if (memcmp(address, old_bytes.data(), old_bytes.size()) != 0) report(race);
  }
  suspect_stores.clear();
}

// Whatever their values.
inline void report_suspect_stores() {
  if (!suspect_stores.empty()) report(suspect_stores.front().race);
  suspect_stores.clear();
}

}  // namespace emu
