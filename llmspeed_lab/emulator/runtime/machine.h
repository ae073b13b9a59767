// The emulated GPU's state: a call from Python, and its clusters, blocks, warps and threads.
#pragma once
#include <hopper.h>
#include <host.h>
#include <tensor_cores.h>

#include <array>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "barriers.h"
#include "fiber.h"

// Where in the kernel the running runtime function was called from.
#define CALLER (reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - 1)

namespace emu {

constexpr int WARP_SIZE = 32;
constexpr uint32_t ALL_LANES = 0xffffffff;
constexpr int MAX_THREADS = 1024, MAX_CLUSTER_BLOCKS = 8, NAMED_BARRIERS = 16;
constexpr int MAX_RESIDENT_THREADS = MULTIPROCESSORS * 2048;
constexpr size_t DEFAULT_SHARED_BYTES = 48 * 1024;  // more has to be asked for, and be dynamic

struct Range {
  uintptr_t start = 0;
  size_t bytes = 0;

  bool holds(uintptr_t address, size_t size) const {
    return address - start < bytes && size <= bytes - (address - start);
  }
};

// One cp.async on its way.
struct Copy {
  char* destination;
  char data[16];
  int bytes;
  int group;
  int site;
};

// One TMA store on its way.
struct Store {
  TensorMap map;
  Corner corner;
  const char* source;
  int group;
  int site, global_site;
  uintptr_t where;
  bool adds;
};

// A warp's sums while the tensor cores have them.
struct LentSums {
  size_t runs;                       // of neighbours, in each lane's registers
  std::vector<Registers> registers;  // lane after lane
  std::vector<float> values;         // 16 rows

  std::span<const Registers> of(int lane) const { return {&registers[lane * runs], runs}; }
};

// A warp's part of one wgmma on its way.
struct Product {
  WgmmaForm form;
  WgmmaOperand a, b;
  uintptr_t where;
  int site = 0, group = 0;
  std::shared_ptr<LentSums> sums;
  uint32_t fragments[16][8];  // the rows of a, if that is in registers
};

// A thread's atomic and volatile reads, which show when it is waiting in a loop (atomics.cpp).
struct Polling {
  uintptr_t address = 0;  // of the last
  uint64_t value = 0;
  int repeats = 0;  // of just that
  int count = 0;    // since its last nap
  int looks = 0;    // by guard.cpp, since the last read or nap
};

struct Block;

struct Thread {
  Fiber fiber = nullptr;  // until it starts
  Range stack;
  Range lent;  // holds all its sums that wgmma has, and whatever lies between them
  Block* block;
  int id;      // in its block
  int number;  // in its cluster
  dim3 index;

  uintptr_t waiting_at = 0;  // the barrier or warp instruction, for messages
  void* operands = nullptr;  // what it brought to the warp instruction that it waits at
  const Barrier* awaited_mbarrier = nullptr;
  bool has_reached_out = false;           // into another block, since its last ordered arrival
  std::optional<uint32_t> cluster_phase;  // in which it has arrived, until it has waited too
  Polling polling;

  std::vector<Copy> copies;
  std::vector<Store> stores;
  int committed_groups = 0, committed_stores = 0;

  // Traced runs only.
  std::vector<uintptr_t> callers;
  uintptr_t callers_hash = 0;
  int64_t stored_bytes = 0;  // to global memory
  uint32_t tick = 1;
  SharedClock clock;
  News heard = NO_NEWS;   // through flags
  News fenced = NO_NEWS;  // its own fences, and those of threads that it has met at barriers
  uint16_t fences = 0;    // how often it has called fence_for_async()
  SharedClock clock_at_fence;
};

// What some lanes of a warp do together, once they have all brought their operands.
using WarpInstruction = void (*)(Thread* lanes, uint32_t present);

// The numbers below are masks, with one bit per lane.
struct Meeting {
  WarpInstruction instruction;
  uint32_t expected, arrived;
};

struct Warp {
  uint32_t alive = 0;
  uint32_t runnable = 0;
  std::vector<Meeting> meetings;  // several, where lanes have gone different ways
  std::deque<Product> products;
  int committed_products = 0;
};

// A block's shared memory. Its variables lie apart, so that an overrun hits a gap.
class SharedMemory {
 public:
  static constexpr size_t CAPACITY = 320 * 1024;

  explicit SharedMemory(size_t dynamic_bytes);
  void* dynamic() const { return bytes_->at; }
  char* at(size_t offset) const { return bytes_->at + offset; }
  size_t size() const { return end_; }
  size_t declared_bytes() const { return static_bytes_ + dynamic_bytes_; }
  void* variable(const void* key, size_t bytes);
  bool in_arena(uintptr_t address) const { return offset_of(address) < CAPACITY; }
  bool holds(uintptr_t address, size_t size) const;
  size_t offset_of(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(bytes_->at);
  }

 private:
  struct alignas(1024) Bytes {
    char at[CAPACITY];
  };
  struct Variable {
    const void* key;
    Range range;
  };
  void* allocate(const void* key, size_t bytes);

  std::unique_ptr<Bytes> bytes_;
  std::vector<Variable> variables_;
  size_t end_ = 0, dynamic_bytes_, static_bytes_ = 0;
};

// A poll is a volatile or atomic load. A volatile store is atomic where it serves as a flag, and
// only otherwise a `volatile_write`. Shared memory knows only the first four.
enum class Use : uint8_t { read, write, atomic, poll, volatile_write, block_atomic };

inline bool is_load(Use use) { return use == Use::read || use == Use::poll; }

// One access to shared memory, in one word: a load stalls after bit-fields' narrow stores.
class Touch {
 public:
  Touch() = default;  // none, with a tick of 0
  // `thread` is its number, or that of the mbarrier to which TMA has delivered.
  Touch(uint32_t tick, uint64_t thread, uint64_t site, Use use)
      : bits_(uint64_t(use) << 61 | site % SITES << 47 | thread % THREADS << 32 | tick) {}

  uint32_t tick() const { return bits_; }
  int thread() const { return (bits_ >> 32) % THREADS; }
  int site() const { return (bits_ >> 47) % SITES; }
  Use use() const { return Use(bits_ >> 61); }
  bool operator==(const Touch&) const = default;

 private:
  static constexpr uint32_t THREADS = 1 << 15, SITES = 1 << 14;
  uint64_t bits_ = 0;
};

// The last accesses to one cell of shared memory (races.cpp).
enum class Carrier : uint8_t { none, cp_async, st_async, tma };
struct History {
  Touch write = {};
  Touch sharers[2] = {};  // reads, or atomic updates
  Carrier in_flight = Carrier::none;
  bool read_early = false;  // by the call's EarlyRead
  uint16_t writers_fences = 0;

  bool operator==(const History&) const = default;
};

struct Block {
  Block(int64_t cluster_number, int rank, int first_stack);

  int64_t number;  // in the grid
  int rank;        // in its cluster
  dim3 index;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  SharedMemory shared;
  int alive;
  int at_barrier = 0;
  int votes = 0, last_votes = 0;  // at the barrier that is filling, and at the one before
  uintptr_t barrier_address = 0;
  bool has_waited = false, lets_next_start_first = false;  // see dependent_launches.cpp
  // Traced runs only: one for each cell of `shared`, which is as wide as its narrowest access.
  std::vector<History> history;
  int cell_bits = 4;
  Barrier named_barriers[NAMED_BARRIERS];  // of the first, which is __syncthreads(), only the phase
  std::map<const void*, Barrier> mbarriers;
  std::map<std::pair<int, int>, Barrier> tile_barriers;  // by the tile's number and size
};

// The blocks that start and end together: one, unless the launch asks for more.
struct Cluster {
  Cluster(int64_t number, int place);

  int64_t number;  // in the grid
  int place;       // among those that are resident
  int64_t first_thread;
  std::deque<Block> blocks;
  int threads = 0, alive = 0;
  int clock_size = 0;
  uint64_t steps = 0;  // while others run
  Barrier barrier;
  std::vector<Thread*> lingering;  // they could go on, but let the rest of the cluster go first
  std::vector<Thread*> napping;    // and these let other clusters go first too
};

// The launch that is running.
struct Grid : Configuration {
  Closure closure = {};
  const Kernel* kernel = nullptr;
  int block_threads = 0, cluster_blocks = 0;
  int64_t clusters = 0;
  uint64_t changes = 0;  // to flags and counters: what could end a loop that waits
  uint64_t preemptions = 0, changes_at_preemption = 0;
  Barrier barrier;  // of one thread from each block

  int cluster_threads() const { return block_threads * cluster_blocks; }
};

using Launcher = int (*)(const void* params, void* stream);

// Each mode does what those before it do. All but the first need the traced build of a kernel.
enum class Mode { plain, checked, counted, logged };

// The first read of shared memory that nothing had written. What comes after it shows the cause.
struct EarlyRead {
  Touch touch;
  int64_t cluster;
  std::string who_and_where;
};

// What a checked call used besides memory traffic. exercises/runs.py has the same fields.
struct Usage {
  int64_t most_local_bytes, most_shared_bytes, most_stored_bytes, copied_bytes;
  int64_t shuffles, matrix_loads, mma_multiply_adds;
  int64_t launches, early_starts, early_load_bytes;
};

inline void raise_to(int64_t& most, int64_t value) { most = value > most ? value : most; }

// One call of a launcher from Python. It may launch several kernels.
struct Call {
  Mode mode = Mode::plain;
  size_t max_shared_bytes = 0;
  std::vector<Range> tensors, shared_tensors;  // see share_tensor() for the second
  Graph* capture = nullptr;
  std::vector<uintptr_t> host_callers;  // traced runs only
  std::optional<EarlyRead> early_read;
  Usage usage = {};
  std::vector<std::array<int64_t, 3>> block_sizes;  // threads, static and dynamic shared bytes
  std::string error, printed;
  Launcher launcher = nullptr;
  bool running = false, has_timed = false;
  bool overlooks_races = false;  // within a kernel; to see whether its values are right anyway
  bool is_program = false;       // a whole one, in a process of its own
  int64_t cycles = 0;
  uint64_t steps = 0;  // in the running cluster: one per basic block of code, more for slow things

  bool checked() const { return mode >= Mode::checked; }
};

inline Call call;
inline Grid grid;
inline Cluster* cluster = nullptr;
inline Block* block = nullptr;
inline Thread* self = nullptr;  // null in host code and in the scheduler

inline int lane() { return unsigned(self->id) % WARP_SIZE; }
inline Warp& warp() { return block->warps[unsigned(self->id) / WARP_SIZE]; }

inline bool is_alive(const Thread& thread) {
  return thread.block->warps[thread.id / WARP_SIZE].alive >> thread.id % WARP_SIZE & 1;
}

// guard.cpp: ends the call with a KernelError, from a kernel's thread or from host code.
[[noreturn]] void fail(const std::string& what, uintptr_t where);
[[noreturn]] void abandon_call();
void watch_block(uint64_t steps_so_far);
void look_for_endless_loop(uintptr_t where);
bool interrupted();

// reports.cpp
std::string to_text(dim3 index);
std::string who_and_where(const Thread& thread, uintptr_t where);
std::string describe_skipped_barrier();
std::string describe_thread(int64_t number_in_grid, const Configuration& launch);
std::string describe_deadlock(const std::list<Cluster>& resident, int64_t yet_to_start);
void check_nothing_is_left_in_flight();

// launches.cpp
dim3 index_of_block(int64_t cluster_number, int rank, const Configuration& launch);
void check_shared_bytes(size_t static_bytes, uintptr_t where);

// residency.cpp
int most_resident_clusters();
void run_clusters();
void nap_at(uintptr_t where);
void preempt_if_long(uintptr_t where);

// scheduler.cpp
[[noreturn]] void abandon_block();
bool run_cluster(Cluster& resident);  // until none of its threads can go on; false if none could
void wait();                          // until something makes this thread runnable again
void wake(const Thread& thread);
void linger();  // until no other thread can go on
// The lanes in `mask` meet. With WHOEVER_COMES, those do that arrive before the warp comes to rest.
constexpr uint32_t WHOEVER_COMES = 0;
void meet(WarpInstruction instruction, uint32_t mask, void* operands, uintptr_t where);

template <class Operands>
Operands& operands_of(const Thread& thread) {
  return *static_cast<Operands*>(thread.operands);
}

// warp_instructions.cpp
void require_all_lanes(const Thread* lanes, uint32_t present, const char* instruction);

// stray_shuffles.cpp
uint64_t stray_value(const Thread& reader, int source, uint32_t mask);
void remember_old_bytes(uintptr_t address, size_t bytes);  // before a store to global memory
void run_judging_shuffles(void (*run_launch)());

// barriers.cpp
int number_of(Barrier& barrier);
void arrive(Barrier& barrier);
void complete_phase(Barrier& barrier);
void sleep_at(Barrier& barrier, uintptr_t where);
void pass(Barrier& barrier);  // whose last phase the thread has seen complete
void release_cluster_if_complete();
void leave_cluster();

// mbarriers.cpp
void deliver(void* mbarrier, Delivery delivery, uintptr_t where);
std::string describe_lack(const Barrier& mbarrier);

// tma.cpp
size_t swizzle(size_t offset, int swizzled_bytes);

// wgmma.cpp
void check_not_lent(uintptr_t address, uintptr_t where);

// shared_memory.cpp: the block of the cluster whose shared memory this is, or null.
Block* owner_of(uintptr_t address);

// device_heap.cpp
bool is_in_heap(uintptr_t address, size_t bytes);

// device_memory.cpp
bool is_device_memory(uintptr_t address, size_t bytes);
std::vector<Range> device_memory();  // the call's tensors, and the allocations
size_t device_bytes();
void check_host_access(uintptr_t address, size_t bytes, bool write, uintptr_t where);
// Of pinned or managed memory, if there is any: the host then has to wait before it touches it.
inline bool has_memory_of_both_sides = false;
void note_device_access(uintptr_t address, size_t bytes, bool write);

// graphs.cpp
void capture(std::function<void()> step);
void capture_launch(const Configuration& configuration, Closure kernel, uintptr_t where);

// counters.cpp
void count_access(int site, uintptr_t address, size_t bytes);
void count_box(int site, const std::vector<Range>& chunks);
void close_requests();

// races.cpp
void report_early_read();  // if there is one, once its cluster has stopped
void synchronize_block();
void synchronize_lanes(Thread* lanes, uint32_t present);
void check_shared_access(uintptr_t address, size_t bytes, Use use, int site);
bool was_written(uintptr_t address);
int own_last_shared_read(uintptr_t address);  // its site, if nobody has used the address since
void check_async_read(uintptr_t address, size_t bytes, int site);
void check_async_reads(std::span<const uintptr_t> chunks, size_t bytes_each, int site);
void mark_in_flight(uintptr_t address, size_t bytes, Carrier carrier);
void mark_landed(uintptr_t address, size_t bytes, int site);
void mark_delivered(const Delivery& delivery, int mbarrier);
void publish(Clock& into);  // all that this thread has done, and heard of
void learn(const SharedClock& news);

// atomics.cpp: for the tracer's hooks, before and after a volatile read, and before a store.
void nap_if_spinning(uintptr_t where);
void note_poll(uintptr_t address, size_t bytes);
Use use_of_volatile_store(uintptr_t address);

// flags.cpp
News join(News a, News b);
void release_through(uintptr_t flag);
void acquire_through(uintptr_t flag);
bool has_news_of(int64_t cluster_number, int thread, uint32_t tick);
bool has_waited_for_previous_kernel();
std::unordered_map<uintptr_t, News> take_flags();  // and forget all news, at the end of a launch

// global_races.cpp
void check_global_access(uintptr_t address, size_t bytes, Use use, int site);
int own_last_global_read(uintptr_t address);

// peeks.cpp
void report_reads_that_were_no_peeks();

// dependent_launches.cpp
void watch_for_changes();
void begin_overlap();
bool is_early();  // some of the earlier kernels' stores have yet to land
void end_earlier_kernels();
void note_end_of(const Block& ended);
void end_overlap();
void check_against_running_kernels(uintptr_t address, size_t bytes, Use use, int site);
void set_running_kernels_aside();
void take_up_running_kernels();
void forget_uses_of(Range memory);

// tracer.cpp: these check one access and return its site, and observe() counts it too. In plain
// mode they do nothing.
int check_access(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where);
int observe(const void* pointer, size_t bytes, Use use, size_t alignment, uintptr_t where);
// A word that an instruction takes for a register, wherever it lies. For checked runs only.
void observe_operand(const void* pointer, Use use, uintptr_t where);

}  // namespace emu
