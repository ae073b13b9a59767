// Finds shared-memory races by happens-before, whatever order the threads really ran in.
//
// A thread's tick advances whenever it synchronises, and its clock says which tick of every other
// thread it has heard of. An earlier access is ordered before the present one if the present thread
// has heard of its tick. Threads that leave a barrier together share one clock.
#include <algorithm>
#include <span>

#include "machine.h"
#include "sites.h"
#include "suspect_stores.h"

namespace emu {
namespace {

Touch now(int site, Use use) { return Touch(self->tick, self->number, site, use); }

EMU_INLINE bool has_heard_of(const SharedClock& clock, const Touch& touch) {
  return clock && clock->covers(touch.thread(), touch.tick());
}

EMU_INLINE bool is_unordered_by_barriers(const Touch& earlier) {
  return earlier.tick() != 0 && earlier.thread() != self->number &&
         !has_heard_of(self->clock, earlier);
}

EMU_INLINE bool races_with_self(const Touch& earlier) {
  return is_unordered_by_barriers(earlier) &&
         !has_news_of(cluster->number, earlier.thread(), earlier.tick());
}

bool is_delivery(const Touch& touch) { return touch.thread() >= cluster->threads; }

const Thread& author_of(const Touch& touch) {
  const size_t per_block = block->threads.size();
  return cluster->blocks[touch.thread() / per_block].threads[touch.thread() % per_block];
}

void refit_history(Block& owner, int cell_bits) {
  std::vector<History> cells(owner.shared.size() >> cell_bits);
  const int finer_by = owner.cell_bits - cell_bits;
  for (size_t cell = 0; cell < owner.history.size() << finer_by; ++cell) {
    cells[cell] = owner.history[cell >> finer_by];
  }
  owner.history = std::move(cells);
  owner.cell_bits = cell_bits;
}

EMU_INLINE std::span<History> history_of(uintptr_t address, size_t bytes) {
  Block& owner = *owner_of(address);
  const size_t offset = owner.shared.offset_of(address);
  const int bits = std::min(__builtin_ctzll(offset | bytes), owner.cell_bits);
  if (bits < owner.cell_bits || offset >> bits >= owner.history.size()) [[unlikely]] {
    refit_history(owner, bits);
  }
  return {&owner.history[offset >> bits], bytes >> bits};
}

History history_at(uintptr_t address) {
  const Block& owner = *owner_of(address);
  const size_t cell = owner.shared.offset_of(address) >> owner.cell_bits;
  return cell < owner.history.size() ? owner.history[cell] : History();
}

[[noreturn]] void report_unawaited(const char* copy, int its_site, int site) {
  fail(std::string("the ") + copy + " at " + describe_site(its_site) +
           " has not been waited for, but its destination is used",
       address_of_site(site));
}

std::string describe_race(const Race& race) {
  const int threads = grid.block_threads;
  const Block& its_block = cluster->blocks[race.thread / threads];
  return "shared-memory race: thread " + std::to_string(race.thread % threads) +
         (&its_block == block ? "" : " of block " + to_text(its_block.index)) +
         describe_uses(race, "no barrier");
}

Race race_with(const Touch& earlier, Use use, int site) {
  if (is_delivery(earlier)) report_unawaited("TMA load", earlier.site(), site);
  return {describe_race, earlier.thread(), earlier.use(), use, earlier.site(), site};
}

bool conflict(Use sharer, Use use) {
  if (use == Use::write) return true;
  return use != sharer && use != Use::poll && sharer != Use::poll;
}

// Reads do not race with reads, nor atomics with atomics, so many can be unordered at once. Two are
// kept: the last, and one that it is not ordered after, if possible from another warp, because a
// __syncwarp cannot then hide both.
EMU_INLINE void remember_sharer(History& history, Touch touch) {
  auto& [last, other] = history.sharers;
  const bool from_another_warp = last.thread() / WARP_SIZE != self->number / WARP_SIZE;
  if (is_unordered_by_barriers(last) && (from_another_warp || !is_unordered_by_barriers(other))) {
    other = last;
  }
  last = touch;
}

void blame_early_read(const std::string& cause) {
  call.error = "shared memory is read before anything was written there" + cause + " " +
               call.early_read->who_and_where;
  call.early_read.reset();
}

[[noreturn]] void report_late_write(int site) {
  blame_early_read(races_with_self(call.early_read->touch)
                       ? " (a missing barrier?)"
                       : " (the write at " + describe_site(site) + " comes later)");
  abandon_block();
}

[[gnu::noinline]] void judge_use(Range bytes, History& history, Use use, int site) {
  if (call.early_read) {
    if (history.read_early && use == Use::write) report_late_write(site);
    return;
  }
  if (history.in_flight != Carrier::none) {
    constexpr const char* CARRIERS[] = {"", "cp.async", "st.async", "TMA load"};
    const char* copy = CARRIERS[int(history.in_flight)];
    report_unawaited(copy, history.write.site(), site);
  }
  const bool follows_a_rival = races_with_self(history.write);
  if (follows_a_rival) {
    const Race race = race_with(history.write, use, site);
    use == Use::write ? suspect_store(bytes, race) : report(race);
  }
  for (const Touch& sharer : history.sharers) {
    if (follows_a_rival && is_load(sharer.use())) continue;  // no race either, if the value stays
    if (conflict(sharer.use(), use) && races_with_self(sharer)) {
      report_unless_peek(race_with(sharer, use, site));
    }
  }
  if (use == Use::write) {
    history.write = now(site, use);
    history.writers_fences = self->fences;
  } else if (history.write.tick() == 0) {
    history.read_early = true;
    call.early_read = {now(site, use), cluster->number,
                       who_and_where(*self, address_of_site(site))};
  } else {
    remember_sharer(history, now(site, use));
  }
}

// `bytes` all have this history. Most uses read what was written before a barrier.
EMU_INLINE void check_bytes(Range bytes, History& history, Use use, int site) {
  const auto& [last, other] = history.sharers;
  const bool is_plain_read = use == Use::read && last.use() == use && other.use() == use;
  const bool is_settled = history.in_flight == Carrier::none && history.write.tick() != 0 &&
                          !is_unordered_by_barriers(history.write);
  if (!is_plain_read || !is_settled || call.early_read) return judge_use(bytes, history, use, site);
  remember_sharer(history, now(site, use));
}

// What a thread has written needs a fence: its own, or the reader's after it has heard of the
// write.
void check_async_use(History& history, int site) {
  check_bytes({}, history, Use::read, site);
  const Touch& write = history.write;
  if (call.early_read || is_delivery(write)) return;
  if (author_of(write).fences != history.writers_fences) return;
  if (write.thread() != self->number && has_heard_of(self->clock_at_fence, write)) return;
  fail("shared memory is written at " + describe_site(write.site()) +
           ", and with no fence_for_async() between, TMA or wgmma reads it",
       address_of_site(site));
}

void tell_news(const Thread& thread, Clock& into) {
  into.heard = join(into.heard, thread.heard);
  into.fenced = join(into.fenced, thread.fenced);
}

void synchronize(const std::vector<Thread*>& threads) {
  auto joined = std::make_shared<Clock>();
  joined->ticks.resize(cluster->threads);
  const Clock* merged = nullptr;
  for (Thread* thread : threads) {
    if (thread->clock && thread->clock.get() != merged) {
      merged = thread->clock.get();
      joined->raise(*merged);
    }
    joined->ticks[thread->number] = thread->tick++;
    tell_news(*thread, *joined);
  }
  for (Thread* thread : threads) {
    thread->clock = joined;
    thread->heard = joined->heard;
    thread->fenced = joined->fenced;
  }
}

}  // namespace

// Any later fault may come of the value that was read, so the read is reported in its place.
void report_early_read() {
  if (call.early_read) blame_early_read(call.error.empty() ? " (no thread ever writes there)" : "");
}

void synchronize_block() {
  std::vector<Thread*> everyone;
  for (Thread& thread : block->threads) everyone.push_back(&thread);
  synchronize(everyone);
}

void synchronize_lanes(Thread* lanes, uint32_t present) {
  std::vector<Thread*> some;
  for (; present; present &= present - 1) some.push_back(&lanes[__builtin_ctz(present)]);
  synchronize(some);
}

void publish(Clock& into) {
  if (self->clock) into.raise(*self->clock);
  into.raise(self->number, self->tick++);
  tell_news(*self, into);
}

// Threads that knew the same and learn the same go on sharing one clock.
void learn(const SharedClock& news) {
  static SharedClock last_known, last_news, last_result;
  if (!news) return;
  if (self->clock != last_known || news != last_news) {
    auto joined = std::make_shared<Clock>(*news);
    if (self->clock) joined->raise(*self->clock);
    last_known = self->clock, last_news = news, last_result = joined;
  }
  self->clock = last_result;
  self->heard = join(self->heard, news->heard);
  self->fenced = join(self->fenced, news->fenced);
}

void fence_for_async() {
  ++self->fences;
  self->clock_at_fence = self->clock;
}

void check_shared_access(uintptr_t address, size_t bytes, Use use, int site) {
  // Cells that have always been used together have one history, which need be judged only once.
  const std::span<History> cells = history_of(address, bytes);
  if (cells.size() == 1) return check_bytes({address, bytes}, cells[0], use, site);
  const size_t width = bytes / cells.size();
  for (size_t first = 0, end = 0; first < cells.size(); first = end) {
    do ++end;
    while (end < cells.size() && cells[first] == cells[end]);
    check_bytes({address + first * width, (end - first) * width}, cells[first], use, site);
    std::fill(&cells[first] + 1, cells.data() + end, cells[first]);
  }
}

void check_async_read(uintptr_t address, size_t bytes, int site) {
  check_async_reads({&address, 1}, bytes, site);
}

// A tile's cells mostly have one history, which need be judged only once.
void check_async_reads(std::span<const uintptr_t> chunks, size_t bytes_each, int site) {
  std::optional<History> before;
  History after;
  for (uintptr_t chunk : chunks) {
    for (History& history : history_of(chunk, bytes_each)) {
      if (call.early_read) return;
      if (history != before) {
        before = after = history;
        check_async_use(after, site);
      }
      history = after;
    }
  }
}

bool was_written(uintptr_t address) { return history_at(address).write.tick() != 0; }

int own_last_shared_read(uintptr_t address) {
  const Touch last = history_at(address).sharers[0];
  return last.tick() && last.thread() == self->number && last.use() == Use::read ? last.site()
                                                                                 : NO_SITE;
}

void mark_in_flight(uintptr_t address, size_t bytes, Carrier carrier) {
  for (History& history : history_of(address, bytes)) history.in_flight = carrier;
}

// A finished cp.async counts as a write by the thread that waited for it, made at the wait.
void mark_landed(uintptr_t address, size_t bytes, int site) {
  std::ranges::fill(history_of(address, bytes),
                    History{.write = now(site, Use::write), .writers_fences = self->fences});
}

// A TMA load counts as a write by its mbarrier, of which those hear who wait for that phase.
void mark_delivered(const Delivery& delivery, int mbarrier) {
  const Touch write(delivery.phase + 1, mbarrier, delivery.site, Use::write);
  const auto address = reinterpret_cast<uintptr_t>(delivery.destination);
  std::ranges::fill(history_of(address, delivery.data.size()), History{write});
}

}  // namespace emu
