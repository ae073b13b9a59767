// Stands before a reader's program. See own/programs.py.
#include <stdio.h>

#define LAB_IS_PROGRAM

// Into a pipe too, so that a notebook shows each line as it comes.
static const int lab_is_line_buffered = setvbuf(stdout, nullptr, _IOLBF, 0);

extern "C" char** environ;

// As the C library calls it, however many parameters it declares.
inline int lab_call_main(void (*volatile main)(), char** words) {
  int count = 0;
  while (words[count]) ++count;
  return reinterpret_cast<int (*)(int, char**, char**)>(main)(count, words, environ);
}

// Follows the program on the emulator, where it is a library that runtime/programs.cpp loads.
#define LAB_EXPORT_MAIN                                                              \
  extern "C" __attribute__((visibility("default"))) int lab_main(char** lab_words) { \
    return lab_call_main(reinterpret_cast<void (*)()>(&main), lab_words);            \
  }
