// Programmatic dependent launches.
//
// Such a kernel may start as soon as every block of the one before has let it, or has ended, and
// sees that kernel's results only once it has waited. Python must find a launch's results in place,
// so here the earlier kernel has run already. Its stores are taken back, the dependent kernel
// starts on the old memory, and they land again once its first blocks can go no further.
//
// Where both launches are checked, the earlier one has left its footprint instead. Whatever any
// block of the next does before its wait is then judged as if it came first.
#include <utility>

#include "changes.h"
#include "footprint.h"
#include "suspect_stores.h"

namespace emu {
namespace {

constexpr size_t MOST_RUNNING_KERNELS = 128;  // as on a GPU

struct RunningKernel {
  const void* stream;
  Changes changes;
  std::unique_ptr<Footprint> footprint;  // if it was checked
  std::unordered_map<uintptr_t, News> flags;
  bool may_still_read;  // or else only its writes are on their way
  // Once its call is over, and has taken the sites along.
  Launcher launcher = nullptr;
  std::vector<std::vector<uintptr_t>> call_chains;
};

std::deque<RunningKernel> running, set_aside;  // oldest first
// Of the present launch: whether a block lets the next kernel start, and whether one waits first.
bool lets_next_start, holds_next_back;
Changes held_back;  // the running kernels' stores, which the present launch cannot see yet
std::vector<Thread*> waiting;  // for those

bool is_plain(Use use) { return use == Use::read || use == Use::write; }

bool conflict(Mark earlier, Use use, const RunningKernel& kernel) {
  if (earlier.tick() == 0 || !(is_plain(earlier.use()) || is_plain(use))) return false;
  return !is_load(earlier.use()) || (!is_load(use) && kernel.may_still_read);
}

[[noreturn]] void report_missing_wait(const RunningKernel& kernel, Mark earlier, Use use,
                                      int site) {
  const std::string place =
      kernel.launcher ? describe_chain(kernel.call_chains[earlier.site()], kernel.launcher)
                      : describe_site(earlier.site());
  fail(std::string("race with ") + (&kernel == &running.back() ? "the previous" : "an earlier") +
           " kernel, which may still be " + (is_load(earlier.use()) ? "reading" : "writing") +
           " at " + place +
           ": this dependent launch has not waited for it (griddepcontrol.wait), and the same "
           "address is " +
           (is_load(use) ? "read" : "written"),
       address_of_site(site));
}

}  // namespace

void watch_for_changes() {
  const bool all_are_checked = call.is_program && call.checked();
  Changes::watch(all_are_checked ? std::vector<Range>() : device_memory());
}

void begin_overlap() {
  if (!grid.is_dependent || (!running.empty() && running.back().stream != grid.stream)) {
    finish_launches();
  }
  footprint = call.checked() ? std::make_unique<Footprint>() : nullptr;
  lets_next_start = holds_next_back = false;

  // Other memory is no business of this launch, and may have been freed.
  const std::vector<Range> memory = device_memory();
  for (auto kernel = running.rbegin(); kernel != running.rend(); ++kernel) {
    if (kernel->footprint && call.checked()) continue;
    for (const Range& range : memory) kernel->changes.undo(range, held_back);
  }
}

bool is_early() { return !held_back.empty(); }

void end_earlier_kernels() {
  held_back.redo();
  for (Thread* thread : std::exchange(waiting, {})) wake(*thread);
}

void wait_for_previous_kernel() {
  if (is_early()) {
    waiting.push_back(self);
    wait();
  }
  block->has_waited = true;
  self->heard = join(self->heard, PREVIOUS_KERNELS_ENDED);
}

// One thread speaks for its block. Only a checked run knows what it has heard at barriers.
void let_next_kernel_start() {
  lets_next_start = true;
  const bool has_waited = call.checked() ? has_waited_for_previous_kernel() : block->has_waited;
  block->lets_next_start_first |= !has_waited;
}

void note_end_of(const Block& ended) {
  holds_next_back |= ended.has_waited && !ended.lets_next_start_first;
}

void end_overlap() {
  ++call.usage.launches;
  call.usage.early_starts += lets_next_start;
  if (holds_next_back) finish_launches();
  if (running.size() == MOST_RUNNING_KERNELS) running.pop_front();
  running.push_back(
      {grid.stream, Changes::since_watch(), std::move(footprint), take_flags(), lets_next_start});
  if (!call.error.empty()) finish_launches();
}

void finish_launches() { running.clear(); }

void check_against_running_kernels(uintptr_t address, size_t bytes, Use use, int site) {
  for (auto kernel = running.rbegin(); kernel != running.rend(); ++kernel) {
    if (!kernel->footprint) continue;
    // Kernels may also order themselves by a fence and a flag, which is taken on trust.
    if (!is_plain(use) && kernel->flags.contains(address)) {
      self->heard = join(self->heard, PREVIOUS_KERNELS_ENDED);
      return;
    }
    kernel->footprint->for_each_cell({address, bytes}, [&](Footprint::Page& page, size_t cell) {
      for (int role = 0; role < ROLES; ++role) {
        const Mark earlier = page.get(Role(role), cell);
        if (conflict(earlier, use, *kernel)) report_missing_wait(*kernel, earlier, use, site);
      }
    });
  }
}

void set_running_kernels_aside() {
  for (RunningKernel& kernel : running) {
    if (kernel.launcher) continue;
    kernel.launcher = call.launcher;
    for (const Site& site : sites) kernel.call_chains.push_back(site.addresses);
  }
  set_aside = std::exchange(running, {});
}

void take_up_running_kernels() { running = std::exchange(set_aside, {}); }

void forget_uses_of(Range memory) {
  for (RunningKernel& kernel : running) {
    kernel.changes.forget(memory);
    if (kernel.footprint) kernel.footprint->forget(memory);
    std::erase_if(kernel.flags, [&](const auto& flag) { return memory.holds(flag.first, 1); });
  }
}

}  // namespace emu
