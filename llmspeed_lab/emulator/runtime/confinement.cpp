// Has the operating system take files, the network and other processes away from this process, for
// good. It can still load one library, whose code is then confined from its first instruction on.
#include <emulator.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include <vector>

#ifdef __APPLE__
#include <sandbox.h>

#include <iomanip>
#include <sstream>

// Returns null, or why it failed. `library` is a path with no links in it.
extern "C" EMU_API const char* emu_confine(const char* library) {
  std::ostringstream profile;
  profile << "(version 1) (allow default)"
          << "(deny file-read-data file-write* network* process-fork process-exec* signal"
          << " mach-lookup)"
          << "(allow file-read-data (literal " << std::quoted(library) << "))";
  char* error = nullptr;
  return sandbox_init(profile.str().c_str(), 0, &error) == 0 ? nullptr : error;
}
#else
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

namespace emu {
namespace {

#ifdef __x86_64__
constexpr uint32_t THIS_ARCHITECTURE = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t THIS_ARCHITECTURE = AUDIT_ARCH_AARCH64;
#endif

// Memory, the process's own signal handlers, and the descriptors that it already has.
constexpr uint32_t HARMLESS_CALLS[] = {
    SYS_brk,          SYS_mmap,           SYS_mprotect,     SYS_mremap,      SYS_munmap,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_futex,
    SYS_read,         SYS_pread64,        SYS_write,        SYS_writev,      SYS_fstat,
    SYS_close,        SYS_clock_gettime,  SYS_exit,         SYS_exit_group};

// A seccomp program: the first rule that matches decides, and a call that matches none fails.
class Filter {
 public:
  Filter() {
    load(offsetof(seccomp_data, arch));
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, THIS_ARCHITECTURE, 1, 0));
    decide(SECCOMP_RET_ERRNO | EPERM);
  }

  void on(uint32_t call, uint32_t action) {
    require(offsetof(seccomp_data, nr), call, 1);
    decide(action);
  }

  void on(uint32_t call, int argument, uint32_t value, uint32_t action) {
    require(offsetof(seccomp_data, nr), call, 3);
    require(offsetof(seccomp_data, args) + 8 * argument, value, 1);
    decide(action);
  }

  bool install() {
    decide(SECCOMP_RET_ERRNO | EPERM);
    const sock_fprog program = {uint16_t(steps_.size()), steps_.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0;
  }

 private:
  void load(uint32_t field) { steps_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, field)); }
  void decide(uint32_t action) { steps_.push_back(BPF_STMT(BPF_RET | BPF_K, action)); }

  void require(uint32_t field, uint32_t value, uint8_t steps_to_next_rule) {
    load(field);
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, steps_to_next_rule));
  }

  std::vector<sock_filter> steps_;
};

}  // namespace
}  // namespace emu

// Returns null, or why it failed.
extern "C" EMU_API const char* emu_confine(const char* library) {
  emu::Filter filter;
  for (uint32_t call : emu::HARMLESS_CALLS) filter.on(call, SECCOMP_RET_ALLOW);
  filter.on(SYS_newfstatat, 3, AT_EMPTY_PATH, SECCOMP_RET_ALLOW);  // some glibcs' fstat
  // A filter cannot see a path. So the loader's openat is not carried out, but returns 0, and that
  // descriptor is the library's.
  filter.on(SYS_openat, 2, O_RDONLY | O_CLOEXEC, SECCOMP_RET_ERRNO | 0);
  close(0);
  return open(library, O_RDONLY) == 0 && filter.install() ? nullptr : strerror(errno);
}
#endif
