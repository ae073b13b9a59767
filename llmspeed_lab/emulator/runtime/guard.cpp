// Keeps a faulty kernel from taking the process with it.
//
// A launcher runs on a fiber of its own, so that it can be abandoned at any point: on a bad access,
// an endless loop, a crash or the user's interrupt.
#include <signal.h>

#include <cstdarg>
#include <cstdio>
#include <thread>

#include "sites.h"

namespace emu {

namespace {

// What one block's threads may take together: a second or two, and more for larger memory.
constexpr uint64_t MOST_STEPS = 200'000'000, MORE_STEPS_PER_BYTE = 2000;
constexpr uint64_t STEPS_BETWEEN_LOOKS = 1 << 14;
constexpr size_t MOST_PRINTED_BYTES = 1 << 20;  // a GPU's printf buffer has this size too
constexpr int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};

alignas(16) char host_stack[8 << 20];
alignas(16) char signal_stack[256 << 10];
Fiber python, host;
const void* launcher_params;
int status;
std::thread::id calling_thread;

uint64_t next_look;
uintptr_t last_step;  // where in the kernel's code
volatile sig_atomic_t interrupt_seen;
struct sigaction earlier_actions[NSIG];

void host_main() {
  status = call.launcher(launcher_params, nullptr);
  abandon_call();
}

// Python's own handler runs too, and raises KeyboardInterrupt once the call has returned.
void on_interrupt(int signal) {
  interrupt_seen = true;
  earlier_actions[signal].sa_handler(signal);
}

void on_crash(int signal) {
  if (std::this_thread::get_id() != calling_thread) {
    sigaction(signal, &earlier_actions[signal], nullptr);  // not ours
    raise(signal);
    return;
  }
  fail(signal == SIGFPE    ? "integer division by zero"
       : signal == SIGABRT ? "abort() was called"
       : signal == SIGSEGV || signal == SIGBUS
           ? "a crash (a wild pointer, endless recursion, or local arrays of over 200 KB)"
           : "a crash (a function that ends without returning its value?)",
       last_step);
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;  // on_crash does not return
  sigaction(signal, &action, &earlier_actions[signal]);
}

// Installs the signal handlers for as long as it lives.
class Handlers {
 public:
  Handlers() {
    const stack_t own_stack = [] {
      stack_t stack = {};
      stack.ss_sp = signal_stack;
      stack.ss_size = sizeof signal_stack;
      return stack;
    }();
    sigaltstack(&own_stack, &earlier_stack_);
    for (int signal : CRASHES) handle(signal, on_crash);

    sigaction(SIGINT, nullptr, &earlier_actions[SIGINT]);
    const auto earlier = earlier_actions[SIGINT].sa_handler;
    if (earlier != SIG_IGN && earlier != SIG_DFL) handle(SIGINT, on_interrupt);
  }

  ~Handlers() {
    for (int signal : CRASHES) sigaction(signal, &earlier_actions[signal], nullptr);
    sigaction(SIGINT, &earlier_actions[SIGINT], nullptr);
    sigaltstack(&earlier_stack_, nullptr);
  }

 private:
  stack_t earlier_stack_;
};

}  // namespace

int run_guarded(Launcher launcher, const void* params) {
  call.launcher = launcher;
  launcher_params = params;
  calling_thread = std::this_thread::get_id();
  interrupt_seen = false;
  last_step = status = 0;
  watch_block(0);
  const Handlers handlers;
  host = make_fiber(host_stack + sizeof host_stack, host_main);
  call.running = true;
  switch_fiber(&python, &host);
  call.running = false;
  return status;
}

void abandon_call() {
  switch_fiber(&host, &python);
  __builtin_unreachable();
}

// A bad access is abandoned before it happens, so the process comes to no harm.
void fail(const std::string& what, uintptr_t where) {
  if (self) {
    call.error = what + " " + who_and_where(*self, where);
    abandon_block();
  }
  call.error = what + " at " + describe_place(call.host_callers, where);
  abandon_call();
}

void reject(const char* reason) { fail(reason, CALLER); }
bool interrupted() { return interrupt_seen; }

void watch_block(uint64_t steps_so_far) {
  call.steps = steps_so_far;
  next_look = 0;
}

void look_for_endless_loop(uintptr_t where) {
  if (call.steps < MOST_STEPS || (call.is_program && !self)) return;
  const uint64_t most_steps = MOST_STEPS + MORE_STEPS_PER_BYTE * device_bytes();
  if (call.steps < most_steps) return;
  fail("an endless loop, it seems: after " + std::to_string(most_steps / 1'000'000) +
           " million steps in one block, it is still",
       where);
}

extern "C" {

int emu_printf(const char* format, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, format);
  const bool is_direct = call.is_program && !self;  // a kernel's text waits for the launch to end
  const int length =
      is_direct ? vprintf(format, arguments) : vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (!is_direct && call.printed.size() < MOST_PRINTED_BYTES) call.printed += text;
  return length;
}

// Readers' kernels are built with -fsanitize-coverage=trace-pc, which calls this in every basic
// block, and with the sanitizers for array indices (one may land in the next row) and division.
EMU_API void __sanitizer_cov_trace_pc() {
  last_step = CALLER;
  if (self) {
    const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    raise_to(call.usage.most_local_bytes, self->stack.start + self->stack.bytes - frame);
  }
  if (++call.steps < next_look || !call.running) return;
  next_look = call.steps + STEPS_BETWEEN_LOOKS;
  if (interrupt_seen) fail("interrupted", CALLER);
  look_for_endless_loop(CALLER);
  if (self && !call.checked()) preempt_if_long(CALLER);
}

EMU_API void __ubsan_handle_out_of_bounds(void*, intptr_t index) {
  fail("out-of-bounds array index " + std::to_string(int(index)), CALLER);
}

EMU_API void __ubsan_handle_divrem_overflow() { fail("integer division by zero", CALLER); }

}  // extern "C"
}  // namespace emu
