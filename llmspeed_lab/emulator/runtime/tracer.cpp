// Sees every load and store of a traced kernel.
//
// Such a kernel is compiled with -fsanitize=thread, which makes the compiler call a hook before
// each access. The sanitizer's own library is never linked: the hooks are the ones below.
#include <algorithm>
#include <cstring>

#include "sites.h"
#include "suspect_stores.h"
#include "undefined.h"

namespace emu {
namespace {

constexpr size_t WIDEST_ACCESS = 16;

// Local variables, arguments and built-in variables are registers on a GPU, and cost no traffic.
EMU_INLINE bool is_register(uintptr_t address) {
  return address - self->stack.start < self->stack.bytes ||
         address - reinterpret_cast<uintptr_t>(&builtins) < sizeof builtins ||
         address - reinterpret_cast<uintptr_t>(grid.closure.arguments) < grid.closure.size;
}

// The part that a use plays in shared memory, which has no other blocks to tell apart.
Use in_shared_memory(Use use) {
  return use == Use::volatile_write ? Use::write : use == Use::block_atomic ? Use::atomic : use;
}

[[noreturn, gnu::noinline]] void report_access(const char* fault, size_t bytes, Use use,
                                               bool shared, uintptr_t where) {
  fail(fault + std::to_string(bytes) + "-byte " + (is_load(use) ? "read from " : "write to ") +
           (shared ? "shared" : "global") + " memory",
       where);
}

bool is_variable(uintptr_t address, size_t bytes) {
  return bytes <= PTRDIFF_MAX && in_kernel_library(address) &&
         in_kernel_library(address + bytes - 1);
}

EMU_INLINE int check_memory(uintptr_t address, size_t bytes, Use use, size_t alignment,
                            uintptr_t where) {
  call.steps += 4;
  if (!is_load(use)) judge_suspect_stores();
  const Block* owner = owner_of(address);
  const bool shared = owner;
  if (!(shared ? owner->shared.holds(address, bytes) : is_device_memory(address, bytes))) {
    if (!is_variable(address, bytes)) report_access("out-of-bounds ", bytes, use, shared, where);
    if (is_load(use)) {  // a constant cannot be told from a __device__ variable
      check_global_access(address, bytes, use, find_site(where, Access::global_load));
      return NO_SITE;
    }
  }
  if (shared && !owner->alive) fail("a block's shared memory is used after it has ended", where);
  if (address & (alignment - 1)) report_access("misaligned ", bytes, use, shared, where);

  const int site = find_site(where, Access(2 * shared + !is_load(use)));
  if (shared) {
    check_shared_access(address, bytes, in_shared_memory(use), site);
  } else {
    check_global_access(address, bytes, use, site);
    if (has_memory_of_both_sides) note_device_access(address, bytes, !is_load(use));
  }
  return site;
}

int observe_memory(uintptr_t address, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  const int site = check_memory(address, bytes, use, alignment, where);
  if (site == NO_SITE) return 0;
  if (sites[site].access == Access::global_store) {
    raise_to(call.usage.most_stored_bytes, self->stored_bytes += bytes);
  }
  // A struct wider than any instruction takes several.
  for (size_t done = 0; done < bytes && call.mode >= Mode::counted; done += WIDEST_ACCESS) {
    count_access(site, address + done, std::min(bytes - done, WIDEST_ACCESS));
  }
  return site;
}

[[gnu::noinline]] void check_register(uintptr_t address, size_t bytes, bool write,
                                      uintptr_t where) {
  check_not_lent(address, where);
  if (!write) check_written(address, bytes, where);
}

// Every way out is a last call, so that a hook needs no frame.
EMU_INLINE void on_access(const void* pointer, size_t bytes, bool write, size_t alignment,
                          uintptr_t where) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!self) [[unlikely]] {
    if (call.running) check_host_access(address, bytes, write, where);
  } else if (!is_register(address)) {
    observe_memory(address, bytes, write ? Use::write : Use::read, alignment, where);
  } else if (address - self->lent.start < self->lent.bytes) [[unlikely]] {
    check_register(address, bytes, write, where);
  } else if (!write) {
    check_written(address, bytes, where);
  }
}

void on_volatile(const void* pointer, size_t bytes, bool write, size_t alignment, uintptr_t where) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!self || is_register(address)) return on_access(pointer, bytes, write, alignment, where);
  if (write) {
    observe_memory(address, bytes, use_of_volatile_store(address), alignment, where);
    release_through(address);
  } else {
    nap_if_spinning(where);
    observe_memory(address, bytes, Use::poll, alignment, where);
    note_poll(address, bytes);
  }
}

// A struct copy comes without its alignment. One of a vector's size is taken to be a vector.
size_t alignment_of_copy(size_t bytes) {
  return bytes <= WIDEST_ACCESS && (bytes & (bytes - 1)) == 0 ? bytes : 1;
}

// How long a local array is, nobody says. But none reaches over a function's frame record.
void check_fits_frame(uintptr_t address, size_t bytes, void* const* frame, uintptr_t where) {
  bool fits = self->stack.holds(address, bytes);
  for (size_t depth = 0; fits && depth < self->callers.size(); ++depth) {
    frame = static_cast<void* const*>(*frame);
    if (!self->stack.holds(reinterpret_cast<uintptr_t>(frame), sizeof *frame)) break;
    fits = reinterpret_cast<uintptr_t>(frame) - address >= bytes;
  }
  if (!fits)
    fail("out-of-bounds " + std::to_string(bytes) + "-byte use of a local variable", where);
}

// Inlined into a hook, so that the frame is the hook's.
EMU_INLINE void on_bytes(const void* start, size_t bytes, bool write, size_t alignment,
                         uintptr_t where) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (bytes == 0) return;
  if (self && self->stack.holds(address, 1)) {
    check_fits_frame(address, bytes, static_cast<void**>(__builtin_frame_address(0)), where);
  }
  on_access(start, bytes, write, alignment, where);
}

EMU_INLINE void* on_copy(void* destination, const void* source, size_t bytes, size_t alignment,
                         uintptr_t where) {
  on_bytes(source, bytes, false, alignment, where);
  on_bytes(destination, bytes, true, alignment, where);
  return memmove(destination, source, bytes);
}

// Odd, so that multiplying by it can be undone.
constexpr uintptr_t HASH_FACTOR = 0x9e3779b97f4a7c15, HASH_INVERSE = 0xf1de83e19937733d;
static_assert(HASH_FACTOR * HASH_INVERSE == 1);

}  // namespace

// An instruction's store may come much later, so its value cannot excuse a race.
int check_access(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  if (!call.checked()) return 0;
  const int site = check_memory(reinterpret_cast<uintptr_t>(pointer), bytes, use, alignment, where);
  if (!is_load(use)) report_suspect_stores();
  return site;
}

int observe(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  if (!call.checked()) return 0;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const int site = observe_memory(address, bytes, use, alignment, where);
  if (!is_load(use)) report_suspect_stores();
  return site;
}

void observe_operand(const void* pointer, Use use, uintptr_t where) {
  on_access(pointer, sizeof(uint32_t), use == Use::write, sizeof(uint32_t), where);
}

extern "C" {

#define DEFINE_HOOK(name, handler, bytes, write, alignment) \
  EMU_API void __tsan_##name##bytes(void* p) { handler(p, bytes, write, alignment, CALLER); }
#define DEFINE_HOOKS(bytes)                                          \
  DEFINE_HOOK(read, on_access, bytes, false, bytes)                  \
  DEFINE_HOOK(write, on_access, bytes, true, bytes)                  \
  DEFINE_HOOK(unaligned_read, on_access, bytes, false, 1)            \
  DEFINE_HOOK(unaligned_write, on_access, bytes, true, 1)            \
  DEFINE_HOOK(volatile_read, on_volatile, bytes, false, bytes)       \
  DEFINE_HOOK(volatile_write, on_volatile, bytes, true, bytes)       \
  DEFINE_HOOK(unaligned_volatile_read, on_volatile, bytes, false, 1) \
  DEFINE_HOOK(unaligned_volatile_write, on_volatile, bytes, true, 1)
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(4)
DEFINE_HOOKS(8)
DEFINE_HOOKS(16)

EMU_API void __tsan_read_range(void* p, size_t bytes) { on_access(p, bytes, false, 1, CALLER); }
EMU_API void __tsan_write_range(void* p, size_t bytes) { on_access(p, bytes, true, 1, CALLER); }

EMU_API void* __tsan_memcpy(void* destination, const void* source, size_t bytes) {
  return on_copy(destination, source, bytes, alignment_of_copy(bytes), CALLER);
}

EMU_API void* __tsan_memmove(void* destination, const void* source, size_t bytes) {
  return on_copy(destination, source, bytes, 1, CALLER);
}

EMU_API void* __tsan_memset(void* destination, int value, size_t bytes) {
  on_bytes(destination, bytes, true, alignment_of_copy(bytes), CALLER);
  return memset(destination, value, bytes);
}

EMU_API void* emu_unaligned_memcpy(void* destination, const void* source, size_t bytes) {
  return on_copy(destination, source, bytes, 1, CALLER);
}

EMU_API void* emu_unaligned_memset(void* destination, int value, size_t bytes) {
  on_bytes(destination, bytes, true, 1, CALLER);
  return memset(destination, value, bytes);
}

// The chain of calls keeps two calls of one function from being counted as one request.
EMU_API void __tsan_func_entry(void* return_address) {
  const uintptr_t caller = reinterpret_cast<uintptr_t>(return_address) - 1;
  if (!self) return call.host_callers.push_back(caller);
  self->callers.push_back(caller);
  self->callers_hash = (self->callers_hash + caller) * HASH_FACTOR;
}

EMU_API void __tsan_func_exit() {
  if (!self) return call.host_callers.pop_back();
  self->callers_hash = self->callers_hash * HASH_INVERSE - self->callers.back();
  self->callers.pop_back();
}

EMU_API void __tsan_init() {}

}  // extern "C"
}  // namespace emu
