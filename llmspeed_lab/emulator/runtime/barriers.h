// The barriers that count arrivals, phase after phase: mbarriers, named barriers and the cluster's.
#pragma once
#include <stdint.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace emu {

struct Thread;

// A set of fences, by its number (flags.cpp).
using News = uint32_t;
constexpr News NO_NEWS = 0, PREVIOUS_KERNELS_ENDED = 1;

struct Clock {
  // For each thread of a cluster, the last of its ticks that is known to have happened (races.cpp).
  // After the threads come the barriers, which tick once per phase.
  std::vector<uint32_t> ticks;
  News heard = NO_NEWS, fenced = NO_NEWS;  // as in Thread

  bool covers(size_t thread, uint32_t tick) const {
    return thread < ticks.size() && ticks[thread] >= tick;
  }

  void raise(size_t thread, uint32_t tick) {
    if (thread >= ticks.size()) ticks.resize(thread + 1);
    ticks[thread] = std::max(ticks[thread], tick);
  }

  void raise(const Clock& other) {
    ticks.resize(std::max(ticks.size(), other.ticks.size()));
    std::transform(other.ticks.begin(), other.ticks.end(), ticks.begin(), ticks.begin(),
                   [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }
};
using SharedClock = std::shared_ptr<const Clock>;

// A TMA load whose bytes have been counted, and which lands once somebody waits for that phase.
struct Delivery {
  char* destination;
  std::vector<char> data;
  uint32_t phase;
  int site;
};

struct Barrier {
  int number = -1;  // its place in a Clock, given at its first use
  uint32_t phase = 0;
  int arrivals = 0;  // in this phase
  std::vector<Thread*> waiting;
  Clock gathering;        // what this phase's arrivals know
  SharedClock completed;  // and the last phase's

  // mbarriers only.
  int expected_arrivals = 0;
  int64_t missing_bytes = 0;   // below zero if they have come before they were expected
  uint32_t first_phase = 0;    // where it was last initialised
  std::vector<uint32_t> seen;  // by thread: the phase that it was in at the last wait
  std::vector<Delivery> deliveries;
};

}  // namespace emu
