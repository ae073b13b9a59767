// The handles of streams and events, and the time between two events.
#include <chrono>
#include <cstdio>

#include "machine.h"

namespace emu {
namespace {

using Time = std::chrono::steady_clock::time_point;

struct Made {
  Handle kind;
  std::optional<Time> recorded;
};

// A handle is a number that is never used twice. They outlive a call, as on a GPU.
std::map<uintptr_t, Made> handles;
uintptr_t next_handle = 0x1000;

Made& made(const void* handle, Handle kind, uintptr_t where) {
  const auto found = handles.find(reinterpret_cast<uintptr_t>(handle));
  if (found == handles.end() || found->second.kind != kind) {
    fail(std::string(kind == Handle::stream ? "a stream" : "an event") +
             " is used that was never created, or is destroyed already,",
         where);
  }
  return found->second;
}

}  // namespace

void* create(Handle kind) {
  handles[++next_handle] = {kind};
  return reinterpret_cast<void*>(next_handle);
}

void check_handle(const void* handle, Handle kind) { made(handle, kind, CALLER); }

void destroy(void* handle, Handle kind) {
  made(handle, kind, CALLER);
  handles.erase(reinterpret_cast<uintptr_t>(handle));
}

void record_event(void* event) {
  finish_launches();
  made(event, Handle::event, CALLER).recorded = std::chrono::steady_clock::now();
}

float milliseconds_between(void* first_event, void* second_event) {
  const std::optional<Time> start = made(first_event, Handle::event, CALLER).recorded;
  const std::optional<Time> stop = made(second_event, Handle::event, CALLER).recorded;
  if (!start || !stop) fail("the time is asked of an event that was never recorded", CALLER);
  if (!std::exchange(call.has_timed, true)) {
    const char* notice =
        "[Events time the CPU emulator here. They say nothing of a GPU's speed.]\n";
    call.is_program ? fputs(notice, stderr) : emu_printf(notice);
  }
  return std::chrono::duration<float, std::milli>(*stop - *start).count();
}

}  // namespace emu
