// Counts what the memory system would do for a warp's requests.
//
// Lanes run one after another here, so a request is put together afterwards: it is the n-th visit
// of each lane to one site since the warp last converged.
#include <algorithm>

#include "sites.h"

namespace emu {
namespace {

constexpr int SECTOR_BYTES = 32;
constexpr int BANKS = 32, BANK_BYTES = 4;
// So that an endless loop cannot fill the memory before it is found.
constexpr size_t MOST_OPEN_REQUESTS = 1 << 18, MOST_LOGGED_REQUESTS = 1 << 18;

std::vector<int> open_sites;
int open_warp;

// The distinct pieces of memory, each of UNIT bytes, that `count` lanes from `first` on touch.
template <int UNIT>
const std::vector<uintptr_t>& units_touched(const Request& request, int first, int count) {
  static std::vector<uintptr_t> units;
  units.clear();
  for (int l = first; l < first + count; ++l) {
    if (!(request.lanes >> l & 1)) continue;
    const uintptr_t last = (request.addresses[l] + request.bytes[l] - 1) / UNIT;
    for (uintptr_t unit = request.addresses[l] / UNIT; unit <= last; ++unit) {
      if (units.empty() || units.back() != unit) units.push_back(unit);
    }
  }
  if (!std::is_sorted(units.begin(), units.end())) {
    std::sort(units.begin(), units.end());
    units.erase(std::unique(units.begin(), units.end()), units.end());
  }
  return units;
}

// A wavefront serves one word from each bank, to any number of lanes. Accesses of 8 bytes are
// served half a warp at a time, and those of 16 a quarter.
void count_wavefronts(Site& site, const Request& request) {
  const int width = request.bytes[__builtin_ctz(request.lanes)];
  const int group = width >= 16 ? 8 : width >= 8 ? 16 : 32;
  for (int first = 0; first < WARP_SIZE; first += group) {
    int words_in_bank[BANKS] = {};
    for (uintptr_t word : units_touched<BANK_BYTES>(request, first, group)) {
      ++words_in_bank[word % BANKS];
    }
    const int wavefronts = *std::max_element(words_in_bank, words_in_bank + BANKS);
    site.transactions += wavefronts;
    site.conflicts += std::max(wavefronts - 1, 0);
  }
}

void log_request(int site, const Request& request, bool global) {
  if (request_log.size() == MOST_LOGGED_REQUESTS) return;
  LoggedRequest entry = {site, block->number, open_warp,
                         request.bytes[__builtin_ctz(request.lanes)], request.step};
  for (int l = 0; l < WARP_SIZE; ++l) {
    const uintptr_t address = request.addresses[l];
    entry.addresses[l] = !(request.lanes >> l & 1) ? -1
                         : global                  ? address
                                                   : owner_of(address)->shared.offset_of(address);
  }
  request_log.push_back(entry);
}

[[gnu::noinline]] void open_request(int number) {
  std::vector<Request>& open = sites[number].open_requests;
  if (open.size() == MOST_OPEN_REQUESTS) close_requests();
  if (open.empty()) open_sites.push_back(number);
  open.emplace_back().step = call.steps;
}

}  // namespace

void count_access(int number, uintptr_t address, size_t bytes) {
  Site& site = sites[number];
  open_warp = unsigned(self->id) / WARP_SIZE;
  const int own = lane();
  if (site.visits[own] == site.open_requests.size()) [[unlikely]]
    open_request(number);
  Request& request = site.open_requests[site.visits[own]++];
  request.lanes |= 1u << own;
  request.addresses[own] = address;
  request.bytes[own] = bytes;
  site.bytes += bytes;
}

// In the log, a box is a request by lane 0 for its first chunk, with the whole box's bytes.
void count_box(int number, const std::vector<Range>& chunks) {
  Site& site = sites[number];
  int64_t bytes = 0;
  uintptr_t last_sector = 0;
  for (const Range& chunk : chunks) {
    bytes += chunk.bytes;
    site.transactions += chunk.start / SECTOR_BYTES != last_sector;
    last_sector = chunk.start / SECTOR_BYTES;
  }
  ++site.requests;
  site.bytes += bytes;
  if (call.mode != Mode::logged || chunks.empty() || request_log.size() == MOST_LOGGED_REQUESTS) {
    return;
  }
  LoggedRequest entry = {number, block->number, self->id / WARP_SIZE, bytes, int64_t(call.steps)};
  std::fill_n(entry.addresses, WARP_SIZE, -1);
  entry.addresses[0] = chunks.front().start;
  request_log.push_back(entry);
}

void close_requests() {
  for (int number : open_sites) {
    Site& site = sites[number];
    const bool global = site.access == Access::global_load || site.access == Access::global_store;
    for (const Request& request : site.open_requests) {
      if (call.mode == Mode::logged) log_request(number, request, global);
      if (global) {
        site.transactions += units_touched<SECTOR_BYTES>(request, 0, WARP_SIZE).size();
      } else {
        count_wavefronts(site, request);
      }
    }
    site.requests += site.open_requests.size();
    site.open_requests.clear();
    site.visits = {};
  }
  open_sites.clear();
}

}  // namespace emu
