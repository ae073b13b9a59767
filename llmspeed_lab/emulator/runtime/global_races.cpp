// Finds races in global memory, by the happens-before of races.cpp within a cluster, and by that of
// flags.cpp across the grid.
#include "footprint.h"
#include "suspect_stores.h"

namespace emu {
namespace {

// Threads of other clusters come out past the end of this one.
uint32_t number_in_cluster(Mark mark) { return mark.thread() - cluster->first_thread; }
bool is_in_cluster(Mark mark) { return number_in_cluster(mark) < uint32_t(cluster->threads); }

bool is_in_block(Mark mark) {
  return is_in_cluster(mark) && int(number_in_cluster(mark)) / grid.block_threads == block->rank;
}

EMU_INLINE bool is_unordered_by_barriers(Mark earlier) {
  if (earlier.tick() == 0) return false;
  if (!is_in_cluster(earlier)) return true;
  const int thread = number_in_cluster(earlier);
  return thread != self->number && !(self->clock && self->clock->covers(thread, earlier.tick()));
}

bool races_with_self(Mark earlier) {
  return is_unordered_by_barriers(earlier) &&
         !has_news_of(earlier.thread() / cluster->threads, earlier.thread() % cluster->threads,
                      earlier.tick());
}

std::string describe_global_race(const Race& race) {
  const bool same_block = is_in_block(Mark(race.thread, 0, 0, race.earlier_use));
  const char* missing = is_atomic(race.earlier_use) && is_atomic(race.use)
                            ? "only one block's scope"
                        : same_block ? "no barrier"
                                     : "no __threadfence() and flag";
  return "global-memory race: " + describe_thread(race.thread, grid) + describe_uses(race, missing);
}

Race race_between(Mark earlier, Mark now) {
  return {describe_global_race, earlier.thread(), earlier.use(), now.use(),
          earlier.site(),       now.site()};
}

// Blocks may signal through a volatile word that holds the whole message, and needs no fence.
bool is_message(Use store, Use other, Mark earlier) {
  return store == Use::volatile_write && other != Use::read && !is_in_block(earlier);
}

void require_order(Mark earlier, Mark now) {
  if (races_with_self(earlier)) report_unless_peek(race_between(earlier, now));
}

// As in races.cpp, the second that is kept is the one that is hardest to get ordered after.
EMU_INLINE void remember(Footprint::Page& page, Role role, size_t cell, Mark now) {
  const Mark last = page.get(role, cell);
  page.set(role, cell, now);
  if (!is_unordered_by_barriers(last)) return;
  const Role other_role = Role(role + 1);
  if (const Mark other = page.get(other_role, cell); other.tick() && is_in_cluster(last)) {
    if (!is_in_cluster(other)) return;
    const bool from_this_warp = (number_in_cluster(last) ^ self->number) < WARP_SIZE;
    if (from_this_warp && is_unordered_by_barriers(other)) return;
  }
  page.set(other_role, cell, last);
}

void check_read(Footprint::Page& page, size_t cell, Mark now) {
  if (page.has(WRITE)) require_order(page.get(WRITE, cell), now);
  if (page.has(LAST_ATOMIC)) {
    for (Role role : {LAST_ATOMIC, OTHER_ATOMIC}) {
      if (const Mark mark = page.get(role, cell); mark.use() != Use::poll) require_order(mark, now);
    }
  }
  remember(page, LAST_READ, cell, now);
}

void check_atomic(Footprint::Page& page, size_t cell, Mark now) {
  const Mark write = page.get(WRITE, cell), last = page.get(LAST_ATOMIC, cell);
  if (!is_message(write.use(), now.use(), write)) require_order(write, now);
  if (now.use() != Use::poll) {
    for (Role role : {LAST_READ, OTHER_READ}) require_order(page.get(role, cell), now);
    const bool either_is_scoped = now.use() == Use::block_atomic || last.use() == Use::block_atomic;
    if (either_is_scoped && is_atomic(last.use()) && !is_in_block(last)) require_order(last, now);
  }
  remember(page, LAST_ATOMIC, cell, now);
}

void check_write(Footprint::Page& page, size_t cell, Range bytes, Mark now) {
  const Mark write = page.get(WRITE, cell);
  const bool follows_a_rival = races_with_self(write);
  if (follows_a_rival) {
    suspect_store(bytes, race_between(write, now));  // which, if the value stays, no read can tell
  } else {
    for (Role role : {LAST_READ, OTHER_READ}) require_order(page.get(role, cell), now);
  }
  // The last atomic operation has seen all those before it, so whoever takes the last ticket may
  // reset the counter.
  const Mark last = page.get(LAST_ATOMIC, cell);
  const bool is_excused =
      (follows_a_rival && last.use() == Use::poll) || is_message(now.use(), last.use(), last);
  if (!is_excused) require_order(last, now);
  page.clear(cell);
  page.set(WRITE, cell, now);
}

[[gnu::noinline]] void check_cells(uintptr_t address, size_t bytes, Mark now) {
  if (!is_load(now.use())) remember_old_bytes(address, bytes);
  for (uintptr_t at = address; at < address + bytes;) {
    Footprint::Page& page = footprint->page_at(at);
    page.fit(address, bytes);
    const size_t cell = page.cell_of(at);
    if (now.use() == Use::read) {
      check_read(page, cell, now);
    } else if (now.use() == Use::write || now.use() == Use::volatile_write) {
      check_write(page, cell, {at, page.cell_bytes()}, now);
    } else {
      check_atomic(page, cell, now);
    }
    at += page.cell_bytes();
  }
}

}  // namespace

int own_last_global_read(uintptr_t address) {
  const Footprint::Page& page = footprint->page_at(address);
  const Mark read = page.get(LAST_READ, page.cell_of(address));
  return read.tick() && number_in_cluster(read) == self->number ? read.site() : NO_SITE;
}

void check_global_access(uintptr_t address, size_t bytes, Use use, int site) {
  if (grid.is_dependent && !has_waited_for_previous_kernel()) [[unlikely]] {
    if (is_load(use)) call.usage.early_load_bytes += bytes;
    check_against_running_kernels(address, bytes, use, site);
  }
  const Mark now(cluster->first_thread + self->number, self->tick, site, use);
  // Most accesses read one cell of an input.
  Footprint::Page& page = footprint->page_at(address);
  if (use == Use::read && page.is_one_cell(address, bytes) && !page.has(WRITE) &&
      !page.has(LAST_ATOMIC)) {
    return remember(page, LAST_READ, page.cell_of(address), now);
  }
  check_cells(address, bytes, now);
}

}  // namespace emu
