// The one trick that needs ELF, and only in traced builds.
//
// clang copies a struct, such as a vector or a half, by calling memcpy. From version 16 on it tells
// the tracer's hooks about that call; older ones call the C library, so the name is redirected.
// Under g++ a memcpy or memset is the kernel's own, and may have any alignment.
#pragma once

#if defined(EMU_TRACED) && defined(__ELF__)
asm(".set memmove, __tsan_memmove");
#ifdef __clang__
asm(".set memcpy, __tsan_memcpy\n.set memset, __tsan_memset");
#else
asm(".set memcpy, __tsan_memmove\n.set memset, emu_unaligned_memset");
#endif
#endif
