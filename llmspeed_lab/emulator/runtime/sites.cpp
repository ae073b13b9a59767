#include "sites.h"

#include <dlfcn.h>

#include <unordered_map>
#include <unordered_set>

namespace emu {
namespace {

std::unordered_map<uintptr_t, int> site_by_key;
// Before that, a table with one place for each key: a kernel's loops come back to the same few.
struct RecentSite {
  uintptr_t key = 0;
  int site = 0;
};
constexpr int RECENT_BITS = 8;
std::array<RecentSite, 1 << RECENT_BITS> recent_sites;
std::unordered_set<uintptr_t> library_pages;  // dladdr is too slow to ask at every access

std::vector<uintptr_t> call_chain(const std::vector<uintptr_t>& callers, uintptr_t where) {
  std::vector<uintptr_t> addresses = {where};
  addresses.insert(addresses.end(), callers.rbegin(), callers.rend());
  return addresses;
}

void* library_of(uintptr_t code) {
  Dl_info info;
  return dladdr(reinterpret_cast<void*>(code), &info) ? info.dli_fbase : nullptr;
}

[[gnu::noinline]] int look_up_site(uintptr_t key, uintptr_t where, Access access) {
  const auto [entry, is_new] = site_by_key.try_emplace(key, sites.size());
  if (is_new) sites.push_back({call_chain(self->callers, where), access});
  return entry->second;
}

}  // namespace

std::string describe_chain(const std::vector<uintptr_t>& addresses, Launcher launcher) {
  const auto entry = reinterpret_cast<uintptr_t>(launcher);
  void* const library = library_of(entry);
  std::string text = launcher == call.launcher ? "{" : "{" + std::to_string(entry) + ":";
  for (uintptr_t address : addresses) {
    if (library_of(address) != library) continue;
    text += " " + std::to_string(address - reinterpret_cast<uintptr_t>(library));
  }
  return text + " }";
}

int find_site(uintptr_t where, Access access) {
  const uintptr_t key = (self->callers_hash + where) * 4 + int(access);
  RecentSite& recent = recent_sites[key * 0x9e3779b97f4a7c15 >> (64 - RECENT_BITS)];
  if (recent.key == key) return recent.site;
  recent = {key, look_up_site(key, where, access)};
  return recent.site;
}

void forget_sites() {
  sites.clear();
  request_log.clear();
  library_pages.clear();
  site_by_key.clear();
  recent_sites = {};
}

bool in_kernel_library(uintptr_t address) {
  constexpr int PAGE_BITS = 12;
  if (library_pages.contains(address >> PAGE_BITS)) return true;
  if (library_of(address) != library_of(reinterpret_cast<uintptr_t>(call.launcher))) return false;
  library_pages.insert(address >> PAGE_BITS);
  return true;
}

std::string describe_place(const std::vector<uintptr_t>& callers, uintptr_t where) {
  return describe_chain(call_chain(callers, where), call.launcher);
}

std::string describe_site(int site) { return describe_chain(sites[site].addresses, call.launcher); }

}  // namespace emu
