// The one trick that needs ELF, and only in traced builds.
//
// clang copies a struct, such as a vector or a half, by calling memcpy. From version 16 on it tells
// the tracer's hooks about that call; older ones call the C library, so the name is redirected.
// Under g++ such a call is the kernel's own, which may have any alignment, like a memmove.
#pragma once

#if defined(EMU_TRACED) && defined(__ELF__)
asm(".set memmove, __tsan_memmove");
#ifdef __clang__
asm(".set memcpy, __tsan_memcpy\n.set memset, __tsan_memset");
#else
asm(".set memcpy, __tsan_memmove");
#endif
#endif
