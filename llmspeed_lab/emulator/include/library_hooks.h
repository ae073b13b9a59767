// In traced builds, what a kernel asks of the C library goes to the runtime, which checks it.
#pragma once
#include <cstring>

#include "emulator.h"

#ifdef EMU_TRACED

// clang copies a struct, such as a vector or a half, by calling memcpy, and then it must be
// aligned. A kernel's own call need not be, and so gets another name.
#ifdef __clang__
extern "C" EMU_API void* emu_unaligned_memcpy(void* destination, const void* source, size_t bytes);
extern "C" EMU_API void* emu_unaligned_memset(void* destination, int value, size_t bytes);
namespace std {
using ::emu_unaligned_memcpy;
using ::emu_unaligned_memset;
}  // namespace std
#define memcpy(...) emu_unaligned_memcpy(__VA_ARGS__)
#define memset(...) emu_unaligned_memset(__VA_ARGS__)
#endif

// The one trick that needs ELF. From version 16 on, clang calls the tracer for its copies anyway.
#ifdef __ELF__
#define EMU_REDIRECT(name, hook) asm(".set " #name ", " #hook)
#ifdef __clang__
EMU_REDIRECT(memcpy, __tsan_memcpy);
EMU_REDIRECT(memset, __tsan_memset);
#else
EMU_REDIRECT(memcpy, emu_unaligned_memcpy);
EMU_REDIRECT(memset, emu_unaligned_memset);
#endif
EMU_REDIRECT(memmove, __tsan_memmove);
EMU_REDIRECT(malloc, emu_malloc);
EMU_REDIRECT(free, emu_free);
EMU_REDIRECT(_Znwm, emu_new);       // new
EMU_REDIRECT(_Znam, emu_new);       // new[]
EMU_REDIRECT(_ZdlPv, emu_delete);   // delete
EMU_REDIRECT(_ZdlPvm, emu_delete);  // the same, with a size
EMU_REDIRECT(_ZdaPv, emu_delete);   // delete[]
EMU_REDIRECT(_ZdaPvm, emu_delete);
#undef EMU_REDIRECT
#endif

#endif
