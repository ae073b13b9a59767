// The one trick that needs ELF, and only in traced builds.
//
// clang copies a struct, such as a vector or a half, by calling memcpy, and a kernel may call it
// too. From version 16 on clang tells the tracer's hooks about that call; older ones and g++ call
// the C library, so the name is redirected.
#pragma once

#if defined(EMU_TRACED) && defined(__ELF__)
asm(".set memcpy, __tsan_memcpy\n.set memmove, __tsan_memmove\n.set memset, __tsan_memset");
#endif
