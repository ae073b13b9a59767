// Finds reads of local variables that nothing has written.
#pragma once
#include <cstring>

#include "machine.h"

namespace emu {

// What such a variable holds: NaN in every floating-point format, and one that no arithmetic gives.
constexpr uint64_t UNWRITTEN = 0x7ffa'7ffa'7ffa'7ffa;

void report_if_unwritten(uintptr_t address, size_t bytes, uintptr_t where);
void forget_locals();

// Copying a wider struct, such as a float4, is harmless until one of its members is used.
EMU_INLINE void check_written(uintptr_t address, size_t bytes, uintptr_t where) {
  const bool is_scalar = bytes == 2 || bytes == 4 || bytes == 8;
  if (is_scalar && memcmp(reinterpret_cast<void*>(address), &UNWRITTEN, bytes) == 0) {
    report_if_unwritten(address, bytes, where);
  }
}

}  // namespace emu
