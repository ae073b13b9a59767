// Shuffles that read a lane which takes no part. What they get is undefined, which does no harm as
// long as it reaches no result: lanes 4 to 7 of a sum over eight get such values, and lane 0 none.
//
// So a checked launch in which that happens is undone, and run again with other values. If it then
// stores or prints anything else, the shuffle is reported.
#include <cstring>
#include <unordered_map>

#include "machine.h"

namespace emu {
namespace {

// NaN or -1 at first; then far above, and far below, every ordinary number of any type.
constexpr uint64_t FIRST_VALUE = ~0ull, OTHER_VALUES[] = {0x7b7b7b7b7b7b7b7b, 0xfbfbfbfbfbfbfbfb};

// Some of the bytes of an aligned line of global memory.
struct Line {
  static constexpr size_t BYTES = 64;
  uint64_t stored = 0;  // a bit for each
  char bytes[BYTES];
};
using Lines = std::unordered_map<char*, Line>;

struct Trial {
  uint64_t value = FIRST_VALUE;
  uintptr_t only_at = 0;  // one of the places, or all
};

Lines before_launch;
std::vector<std::pair<uintptr_t, std::string>> strays;  // each place, and what happened there first
Trial trial;

template <class Visit>
void for_each_stored_byte(Lines& lines, Visit visit) {
  for (auto& [start, line] : lines) {
    for (uint64_t rest = line.stored; rest; rest &= rest - 1) {
      visit(start[__builtin_ctzll(rest)], line.bytes[__builtin_ctzll(rest)]);
    }
  }
}

// All that can be seen of a launch afterwards: its words, and a digest of the bytes that it
// changed.
std::pair<std::string, uint64_t> outcome() {
  uint64_t digest = 0;
  for_each_stored_byte(before_launch, [&](char& byte, char old) {
    const uint64_t change = (uintptr_t(&byte) << 8 | uint8_t(byte)) * 0x9e3779b97f4a7c15;
    if (byte != old) digest += (change ^ change >> 29) * 0xbf58476d1ce4e5b9;
  });
  return {call.printed + call.error, digest};
}

}  // namespace

uint64_t stray_value(const Thread& reader, int source, uint32_t mask) {
  if (!call.checked()) return FIRST_VALUE;
  const uintptr_t place = reader.callers_hash + reader.waiting_at;
  if (!std::ranges::count(strays, place, &decltype(strays)::value_type::first)) {
    const char* why = mask >> source & 1 ? "has ended or never started" : "its mask leaves out";
    strays.emplace_back(place, "a shuffle reads lane " + std::to_string(source) + ", which " + why +
                                   ": that value is undefined, and the result depends on it, " +
                                   who_and_where(reader, reader.waiting_at));
  }
  return !trial.only_at || trial.only_at == place ? trial.value : FIRST_VALUE;
}

void remember_old_bytes(uintptr_t address, size_t bytes) {
  for (const uintptr_t end = address + bytes; address < end;) {
    const size_t offset = address % Line::BYTES;
    const size_t count = std::min(end - address, Line::BYTES - offset);
    char* const start = reinterpret_cast<char*>(address - offset);
    Line& line = before_launch[start];
    if (!line.stored) memcpy(line.bytes, start, Line::BYTES);
    line.stored |= ~0ull >> (Line::BYTES - count) << offset;
    address += count;
  }
}

void run_judging_shuffles(void (*run_launch)()) {
  before_launch = Lines();
  strays.clear();
  trial = {};
  const size_t printed_before = call.printed.size();
  const int64_t cycles_before = call.cycles;
  run_launch();
  if (strays.empty() || !call.error.empty()) return;

  const Mode mode = std::exchange(call.mode, Mode::checked);  // it has been counted
  const Usage usage = call.usage;
  const auto expected = outcome();
  const auto differs = [&](Trial other) {
    for_each_stored_byte(before_launch, [](char& byte, char old) { byte = old; });
    call.printed.resize(printed_before);
    call.error.clear();
    call.cycles = cycles_before;
    trial = other;
    run_launch();
    return !interrupted() && outcome() != expected;
  };
  for (const uint64_t value : OTHER_VALUES) {
    if (interrupted() || !differs({value})) continue;
    size_t culprit = 0;
    while (culprit + 1 < strays.size() && !differs({value, strays[culprit].first})) ++culprit;
    call.error = strays[culprit].second;
    call.printed.resize(printed_before);
    break;
  }
  call.mode = mode;
  call.usage = usage;
}

}  // namespace emu
