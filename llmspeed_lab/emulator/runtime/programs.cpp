// Runs a whole program, in a process of its own (own/program_process.py).
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "machine.h"

extern "C" const char* emu_counts();

namespace emu {
namespace {

const char *program_library, *report_path;

// However the program ends: the emulator's error, a null character, and the counts.
void write_report() {
  if (FILE* report = fopen(report_path, "w")) {
    fprintf(report, "%s%c%s", call.error.c_str(), 0, call.error.empty() ? emu_counts() : "");
    fclose(report);
  }
}

// Constructors and destructors of globals call CUDA too, so loading and exit() are guarded as well.
int load_and_run(const void* arguments, void*) {
  void* const library = dlopen(program_library, RTLD_NOW);
  if (!library) {
    call.error = dlerror();
    return 0;
  }
  call.launcher = reinterpret_cast<Launcher>(dlsym(library, "lab_main"));
  exit(call.launcher(arguments, nullptr));
}

}  // namespace
}  // namespace emu

// `arguments` is main's argv.
extern "C" [[noreturn]] EMU_API void emu_run_program(const char* library, char** arguments,
                                                     const char* report) {
  emu::program_library = library;
  emu::report_path = report;
  emu::call.is_program = true;
  atexit(emu::write_report);
  emu::run_guarded(emu::load_and_run, arguments);
  emu::write_report();
  fflush(nullptr);
  _Exit(EXIT_FAILURE);
}
