// A launch, held to the hardware's limits and to its kernel's attributes.
#include <utility>

#include "sites.h"
#include "suspect_stores.h"

namespace emu {
namespace {

constexpr uint64_t MOST_THREADS = 1 << 28;

Kernel* kernel_that_answered;

// Called from the host, a kernel only introduces itself.
template <class Call>
Kernel& ask_which_kernel(Call call_it, uintptr_t where) {
  kernel_that_answered = nullptr;
  call_it();
  if (!kernel_that_answered) fail("a function that is not __global__ is used as a kernel", where);
  return *kernel_that_answered;
}

std::string check_sizes() {
  const dim3 size = grid.block, blocks = grid.grid;
  if (size.x > MAX_THREADS || size.y > MAX_THREADS || size.z > 64 || volume(size) < 1 ||
      volume(size) > MAX_THREADS) {
    return "a block of " + to_text(size) + " threads: it needs 1 to 1024, and z at most 64";
  }
  if (volume(size) > uint64_t(grid.kernel->most_threads)) {
    return "a block of " + to_text(size) + " threads: this kernel's __launch_bounds__ allow " +
           std::to_string(grid.kernel->most_threads) + ",";
  }
  if (blocks.x > INT32_MAX || blocks.y > 65535 || blocks.z > 65535 || volume(blocks) < 1) {
    return "a grid of " + to_text(blocks) + " blocks: x goes from 1 to 2^31 - 1, y and z to 65535";
  }
  if (volume(blocks) > MOST_THREADS / volume(size)) {
    return "so many threads on the emulator, whose limit is 2^28: use CUDA tensors or a smaller "
           "grid";
  }
  return "";
}

std::string check_clusters() {
  const dim3 size = grid.cluster, declared = grid.kernel->cluster, blocks = grid.grid;
  if (volume(size) < 1 || volume(size) > MAX_CLUSTER_BLOCKS || blocks.x % size.x ||
      blocks.y % size.y || blocks.z % size.z) {
    return "clusters of " + std::to_string(volume(size)) + " blocks in a grid of " +
           to_text(blocks) + ": they need 1 to 8, and must divide the grid,";
  }
  if (declared.x && (size.x != declared.x || size.y != declared.y || size.z != declared.z)) {
    return "clusters of " + to_text(size) + " blocks: this kernel's __cluster_dims__ are " +
           to_text(declared) + ",";
  }
  return "";
}

std::string check_dynamic_shared_bytes() {
  const int64_t asked = grid.kernel->allowed_shared_bytes;
  const size_t allowed = asked < 0 ? DEFAULT_SHARED_BYTES : asked;
  if (grid.shared_bytes <= allowed) return "";
  return std::to_string(grid.shared_bytes) +
         " bytes of dynamic shared memory: this kernel may have " + std::to_string(allowed) +
         ", and cudaFuncSetAttribute can raise that to " + std::to_string(call.max_shared_bytes) +
         ",";
}

std::string check_residency() {
  if (!grid.is_cooperative || grid.clusters <= most_resident_clusters()) return "";
  return "a cooperative grid of " + std::to_string(volume(grid.grid)) +
         " blocks: all must be resident at once, and the emulator's " +
         std::to_string(MULTIPROCESSORS) + " multiprocessors hold " +
         std::to_string(most_resident_clusters() * grid.cluster_blocks) +
         " of them (see cudaOccupancyMaxActiveBlocksPerMultiprocessor),";
}

void refuse_if(const std::string& fault, uintptr_t where) {
  if (!fault.empty()) fail("cannot launch " + fault, where);
}

}  // namespace

bool is_asked_for(Kernel& kernel) {
  if (self) {
    std::ranges::fill(self->callers, 0);  // a thread's places begin at its kernel, not the launch
    return false;
  }
  kernel_that_answered = &kernel;
  return true;
}

// The kernel returns before it uses a parameter. In case its prologue copies a struct, there is
// as much memory as parameters can take, both on the stack and behind each register.
Kernel& kernel_at(const void* function) {
  using Pointer = volatile char*;
  using Function = void (*)(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer);
  alignas(128) volatile char room[32 << 10];
  const Pointer p = room;
  const auto call_it = Function(function);
  return ask_which_kernel([&] { call_it(p, p, p, p, p, p, p, p); }, CALLER);
}

void allow_shared_bytes(const void* function, int bytes) {
  if (bytes < 0 || size_t(bytes) > call.max_shared_bytes) {
    fail("cudaFuncSetAttribute cannot allow " + std::to_string(bytes) +
             " bytes of shared memory: a block may have " + std::to_string(call.max_shared_bytes) +
             " on this GPU,",
         CALLER);
  }
  kernel_at(function).allowed_shared_bytes = bytes;
}

// Static shared memory shows only as the kernel comes to its declarations.
void check_shared_bytes(size_t static_bytes, uintptr_t where) {
  if (static_bytes > DEFAULT_SHARED_BYTES) {
    fail("too much shared memory: __shared__ arrays may take 48 KB together", where);
  }
  const int64_t allowed = grid.kernel->allowed_shared_bytes;
  const size_t dynamic_bytes = allowed < 0 ? grid.shared_bytes : allowed;
  const size_t most = allowed < 0 ? DEFAULT_SHARED_BYTES : call.max_shared_bytes;
  if (static_bytes + dynamic_bytes <= most) return;
  fail("too much shared memory: " + std::to_string(static_bytes) + " static bytes and " +
           std::to_string(dynamic_bytes) +
           (allowed < 0 ? " dynamic ones pass 48 KB, which needs cudaFuncSetAttribute,"
                        : " that cudaFuncSetAttribute asked for pass a block's " +
                              std::to_string(most) + ","),
       where);
}

dim3 index_of_block(int64_t cluster_number, int rank, const Configuration& launch) {
  const dim3 size = launch.cluster;
  const int64_t along_x = launch.grid.x / size.x, along_y = launch.grid.y / size.y;
  return dim3(cluster_number % along_x * size.x + rank % size.x,
              cluster_number / along_x % along_y * size.y + rank / size.x % size.y,
              cluster_number / along_x / along_y * size.z + rank / size.x / size.y);
}

void run_grid(const Configuration& configuration, Closure closure) {
  if (self) fail("the emulator lacks launches from inside a kernel, as", CALLER);
  if (call.capture) return capture_launch(configuration, closure, CALLER);
  grid = {configuration, closure};
  grid.kernel = &ask_which_kernel([&] { closure.run(closure.arguments); }, CALLER);
  if (!grid.cluster.x) grid.cluster = grid.kernel->cluster.x ? grid.kernel->cluster : dim3();
  for (auto check : {check_sizes, check_clusters, check_dynamic_shared_bytes}) {
    refuse_if(check(), CALLER);
  }
  grid.block_threads = volume(grid.block);
  grid.cluster_blocks = volume(grid.cluster);
  grid.clusters = volume(grid.grid) / grid.cluster_blocks;
  refuse_if(check_residency(), CALLER);

  builtins.grid_dim = grid.grid;
  builtins.block_dim = grid.block;
  watch_for_changes();
  run_judging_shuffles([] {
    suspect_stores.clear();
    take_flags();
    begin_overlap();
    run_clusters();
  });
  end_overlap();
  if (call.is_program) fputs(std::exchange(call.printed, "").c_str(), stdout);
  if (!call.error.empty()) abandon_call();
}

}  // namespace emu
