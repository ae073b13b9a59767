// A site is one memory access in the source, reached through one chain of calls.
#pragma once
#include <array>

#include "machine.h"

namespace emu {

enum class Access { global_load, global_store, shared_load, shared_store };

// What the lanes of a warp ask for in one instruction.
struct Request {
  int64_t step;  // of its cluster, when the first lane asked
  uint32_t lanes = 0;
  std::array<uintptr_t, WARP_SIZE> addresses;
  std::array<uint8_t, WARP_SIZE> bytes;
};

struct Site {
  std::vector<uintptr_t> addresses;  // in the code: the access, then its callers
  Access access;
  bool is_peek = false, is_doubted = false;  // see peeks.cpp

  // The running warp's requests since it last converged, and how many each lane has joined.
  std::vector<Request> open_requests;
  std::array<uint32_t, WARP_SIZE> visits = {};

  uint64_t requests = 0, bytes = 0;
  uint64_t transactions = 0;  // sectors of global memory, or wavefronts of shared memory
  uint64_t conflicts = 0;     // wavefronts beyond the fewest possible
};

inline std::vector<Site> sites;
constexpr int NO_SITE = -1;

// In logged mode, every request. emulator/requests.py reads the same fields.
struct LoggedRequest {
  int64_t site, block, warp, bytes, step;
  int64_t addresses[WARP_SIZE];  // offsets, in shared memory; -1 for a lane that takes no part
};
inline std::vector<LoggedRequest> request_log;

int find_site(uintptr_t where, Access access);
void forget_sites();
bool in_kernel_library(uintptr_t address);

// Places go to Python as "{offset offset ...}" into the kernel's library, to become file and line.
// Those in an earlier call's library begin with its launcher's address, as "{launcher: offset }".
std::string describe_chain(const std::vector<uintptr_t>& addresses, Launcher launcher);
std::string describe_place(const std::vector<uintptr_t>& callers, uintptr_t where);
std::string describe_site(int site);

inline uintptr_t address_of_site(int site) { return sites[site].addresses.front(); }

}  // namespace emu
