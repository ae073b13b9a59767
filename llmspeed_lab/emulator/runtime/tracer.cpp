// Sees every load and store of a traced kernel.
//
// Such a kernel is compiled with -fsanitize=thread, which makes the compiler call a hook before
// each access. The sanitizer's own library is never linked: the hooks are the ones below.
#include <algorithm>
#include <cstring>

#include "sites.h"

namespace emu {
namespace {

constexpr size_t WIDEST_ACCESS = 16;

// Local variables, arguments and built-in variables are registers on a GPU, and cost no traffic.
EMU_INLINE bool is_register(uintptr_t address) {
  return address - self->stack.start < self->stack.bytes ||
         address - reinterpret_cast<uintptr_t>(&builtins) < sizeof builtins ||
         address - reinterpret_cast<uintptr_t>(call.kernel.arguments) < call.kernel.size;
}

std::string describe_access(size_t bytes, Use use, bool shared) {
  return std::to_string(bytes) + "-byte " + (use == Use::read ? "read from " : "write to ") +
         (shared ? "shared" : "global") + " memory";
}

constexpr int NO_SITE = -1;

int check_memory(uintptr_t address, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  call.steps += 4;
  const Block* owner = owner_of(address);
  const bool shared = owner;
  if (!(shared ? owner->shared.holds(address, bytes) : is_device_memory(address, bytes))) {
    if (!in_kernel_library(address)) {
      fail("out-of-bounds " + describe_access(bytes, use, shared), where);
    }
    if (use == Use::read) return NO_SITE;  // a constant cannot be told from a __device__ variable
  }
  if (shared && !owner->alive) fail("a block's shared memory is used after it has ended", where);
  if (address & (alignment - 1)) fail("misaligned " + describe_access(bytes, use, shared), where);

  const int site = find_site(where, Access(2 * shared + (use != Use::read)));
  if (shared) check_shared_access(address, bytes, use, site);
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

EMU_INLINE void on_access(const void* pointer, size_t bytes, bool write, size_t alignment,
                          uintptr_t where) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (self) {
    if (!is_register(address)) {
      observe_memory(address, bytes, write ? Use::write : Use::read, alignment, where);
    } else if (!warp().products.empty()) {
      check_not_lent(address, where);
    }
  } else if (call.running && is_device_memory(address, bytes)) {
    fail("host code touches device memory, which only a kernel or cudaMemcpy can do,", where);
  }
}

// A struct copy comes without its alignment. One of a vector's size is taken to be a vector.
size_t alignment_of_copy(size_t bytes) {
  return bytes <= WIDEST_ACCESS && (bytes & (bytes - 1)) == 0 ? bytes : 1;
}

void* on_copy(void* destination, const void* source, size_t bytes, size_t alignment,
              uintptr_t where) {
  if (bytes == 0) return destination;
  on_access(source, bytes, false, alignment, where);
  on_access(destination, bytes, true, alignment, where);
  return memmove(destination, source, bytes);
}

// Odd, so that multiplying by it can be undone.
constexpr uintptr_t HASH_FACTOR = 0x9e3779b97f4a7c15, HASH_INVERSE = 0xf1de83e19937733d;
static_assert(HASH_FACTOR * HASH_INVERSE == 1);

}  // namespace

int check_access(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  if (!call.checked()) return 0;
  return check_memory(reinterpret_cast<uintptr_t>(pointer), bytes, use, alignment, where);
}

int observe(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where) {
  if (!call.checked()) return 0;
  return observe_memory(reinterpret_cast<uintptr_t>(pointer), bytes, use, alignment, where);
}

void atomic_read(const void* address, void* value, size_t bytes) {
  observe(address, bytes, Use::atomic, bytes, CALLER);
  memcpy(value, address, bytes);
}

void atomic_write(void* address, const void* value, size_t bytes) { memcpy(address, value, bytes); }

extern "C" {

#define DEFINE_HOOKS(bytes)                                                                     \
  EMU_API void __tsan_read##bytes(void* p) { on_access(p, bytes, false, bytes, CALLER); }       \
  EMU_API void __tsan_write##bytes(void* p) { on_access(p, bytes, true, bytes, CALLER); }       \
  EMU_API void __tsan_unaligned_read##bytes(void* p) { on_access(p, bytes, false, 1, CALLER); } \
  EMU_API void __tsan_unaligned_write##bytes(void* p) { on_access(p, bytes, true, 1, CALLER); }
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
  on_access(destination, bytes, true, alignment_of_copy(bytes), CALLER);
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
