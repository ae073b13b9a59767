// What an emulated kernel can ask of the runtime, which is a library of its own.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define EMU_API __attribute__((visibility("default")))
// Inlined even at -O0, so that each use has an address of its own for the tracer to count under.
#define EMU_INLINE inline __attribute__((always_inline))

struct uint3;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(const uint3& sizes);
  constexpr operator uint3() const;
};

namespace emu {

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

constexpr uint64_t volume(dim3 size) { return uint64_t(size.x) * size.y * size.z; }

// The running thread's built-in variables. The scheduler rewrites them at every switch.
struct Builtins {
  dim3 thread_idx, block_idx, block_dim, grid_dim;
};
extern EMU_API Builtins builtins;

// A kernel with its arguments bound.
struct Closure {
  void (*run)(const void* arguments);
  const void* arguments;
  size_t size;
};

// All that a launch says, but for its kernel and arguments.
struct Configuration {
  int arch;
  dim3 grid, block;
  size_t shared_bytes;
  const void* stream;
  dim3 cluster = 0;  // 0: the kernel's own, or else one block
  bool is_dependent = false, is_cooperative = false;
};

// What CUDA keeps for each __global__ function.
struct Kernel {
  int most_threads;                   // by __launch_bounds__
  dim3 cluster;                       // by __cluster_dims__, or 0
  int64_t allowed_shared_bytes = -1;  // dynamic ones, once cudaFuncSetAttribute has been called
  void (*launch)(const void* function, const Configuration&, void** arguments) = nullptr;
};

// A kernel's first statement asks this. If so, it was only called to say which kernel it is.
EMU_API bool is_asked_for(Kernel& kernel);
EMU_API Kernel& kernel_at(const void* function);

EMU_API void run_grid(const Configuration& configuration, Closure kernel);
EMU_API void allow_shared_bytes(const void* function, int bytes);
// The host has waited for the device, so no kernel is left for a dependent launch to overlap.
EMU_API void finish_launches();

// So few that a persistent block gets several tiles, even of a small problem.
constexpr int MULTIPROCESSORS = 4;
// Registers and static shared memory are not counted.
EMU_API int blocks_per_multiprocessor(int arch, int threads, size_t dynamic_shared_bytes);

// griddepcontrol.wait and griddepcontrol.launch_dependents.
EMU_API void wait_for_previous_kernel();
EMU_API void let_next_kernel_start();

// One thread of every block of a cooperative launch meets the others.
EMU_API void meet_grid();
EMU_API bool is_cooperative();
// Lets every other thread run, of other blocks too. For a loop that waits.
EMU_API void nap();
EMU_API int64_t read_clock();

// Shared memory of the running block. `key` tells one __shared__ declaration from another.
EMU_API void* dynamic_shared();
EMU_API void* static_shared(const void* key, size_t bytes);
EMU_API bool is_shared(const void* address);

// The block's barrier. It also counts the threads that bring a true `vote`.
EMU_API int sync_block(bool vote);

// Instructions for the lanes in `mask`, which all have to execute them.
EMU_API void sync_warp(unsigned mask);
EMU_API void shuffle(unsigned mask, void* value, size_t bytes, int source_lane);
EMU_API unsigned ballot(unsigned mask, bool vote);
EMU_API unsigned active_mask();
EMU_API int lane_id();

// The threads for which a fence or an atomic operation holds.
enum class Scope : uint8_t { block, cluster, device };
// A release is a fence, and then one of the operations below. Each of them that reads acquires.
EMU_API void fence(Scope scope);
EMU_API void atomic_load(const void* address, void* value, size_t bytes);
EMU_API void atomic_store(void* address, const void* value, size_t bytes);
// Before an update that decides by what it finds, which a plain read may have guessed at.
EMU_API void excuse_peek(const void* address);
// An atomic update is these two calls: no other thread runs between them.
EMU_API void atomic_read(const void* address, void* value, size_t bytes,
                         Scope scope = Scope::device);
EMU_API void atomic_write(void* address, const void* value, size_t bytes);

EMU_API void cp_async(void* shared, const void* global, int bytes, int source_bytes);
EMU_API void cp_async_commit();
EMU_API void cp_async_wait(int pending_groups);

// Collects what a kernel prints, for Python to show.
extern "C" EMU_API int emu_printf(const char* format, ...);

// Ends the call with a KernelError that names the caller's line.
[[noreturn]] EMU_API void reject(const char* reason);

}  // namespace emu
