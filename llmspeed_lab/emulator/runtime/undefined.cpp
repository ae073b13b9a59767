// What C++ leaves undefined, where a CPU's answer is not a GPU's, or is right only by luck.
#include <cstring>
#include <map>

#include "rewritten.h"
#include "undefined.h"

namespace emu {
namespace {

struct Local {
  size_t bytes, least_bytes;
  const char* name;
};

// By address. An entry may outlive its variable, but the mark in memory seldom does.
std::map<uintptr_t, Local> locals;

}  // namespace

bool on_device() { return self; }

void check_caller_is_device() {
  if (!self && call.running) fail("host code calls a __device__ function", CALLER);
}

void mark_unwritten(void* variable, size_t bytes, size_t least_bytes, const char* name) {
  const auto start = reinterpret_cast<uintptr_t>(variable);
  if (!self || !self->stack.holds(start, bytes)) return;
  for (size_t done = 0; done + 2 <= bytes; done += 2) {
    memcpy(static_cast<char*>(variable) + done, &UNWRITTEN, 2);
  }
  const auto entry = locals.insert_or_assign(start, Local{bytes, least_bytes, name}).first;
  locals.erase(std::next(entry), locals.lower_bound(start + bytes));
}

void report_if_unwritten(uintptr_t address, size_t bytes, uintptr_t where) {
  const auto after = locals.upper_bound(address);
  if (after == locals.begin()) return;
  const auto& [start, local] = *std::prev(after);
  if (bytes < local.least_bytes || !Range{start, local.bytes}.holds(address, bytes)) return;
  fail(std::string("a read of the local variable ") + local.name + ", which has no value yet,",
       where);
}

void forget_locals() { locals.clear(); }

// Readers' kernels are built with -fsanitize=shift-exponent,float-cast-overflow.
extern "C" {

EMU_API void __ubsan_handle_shift_out_of_bounds(void*, void*, intptr_t count) {
  if (!self) return;
  fail("a shift by " + std::to_string(int(count)) +
           " bits is undefined for this type (a GPU shifts all the bits out, and a CPU does not)",
       CALLER);
}

EMU_API void __ubsan_handle_float_cast_overflow() {
  if (!self) return;
  fail(
      "converting a float that is NaN, or does not fit the integer type, is undefined (a GPU "
      "saturates, as __float2int_rz does everywhere)",
      CALLER);
}

}  // extern "C"
}  // namespace emu
