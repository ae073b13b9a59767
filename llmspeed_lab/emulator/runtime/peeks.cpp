// A plain read of what other threads update atomically is a race, unless it is only a first guess:
// the start of a loop round atomicCAS, as CUDA's guide writes it, or a look whether an atomicMax is
// worth making. That shows only when some thread goes on from that read to such an atomic, so the
// report waits for the end of the launch.
#include "suspect_stores.h"

namespace emu {
namespace {

std::vector<std::pair<int, std::string>> doubts;  // the site of a read, and its first report

}  // namespace

void report_unless_peek(const Race& race) {
  if (call.overlooks_races) return;
  const bool read_first = race.earlier_use == Use::read && is_atomic(race.use);
  if (!read_first && !(is_atomic(race.earlier_use) && race.use == Use::read)) report(race);
  const int site = read_first ? race.earlier_site : race.site;
  if (!sites[site].is_peek && !std::exchange(sites[site].is_doubted, true)) {
    doubts.emplace_back(site, describe(race));
  }
}

void excuse_peek(const void* pointer) {
  if (!self || !call.checked()) return;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const int site =
      owner_of(address) ? own_last_shared_read(address) : own_last_global_read(address);
  if (site != NO_SITE) sites[site].is_peek = true;
}

void report_reads_that_were_no_peeks() {
  for (const auto& [site, report] : std::exchange(doubts, {})) {
    sites[site].is_doubted = false;
    if (!sites[site].is_peek && call.error.empty()) call.error = report;
  }
}

}  // namespace emu
