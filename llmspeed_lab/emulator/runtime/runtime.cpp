// The runtime as one translation unit, and the functions that Python calls (emulator/runtime.py).
#include "addresses.cpp"
#include "async_copies.cpp"
#include "atomics.cpp"
#include "barriers.cpp"
#include "blas.cpp"
#include "confinement.cpp"
#include "counters.cpp"
#include "dependent_launches.cpp"
#include "device_heap.cpp"
#include "device_memory.cpp"
#include "flags.cpp"
#include "floats.cpp"
#include "global_races.cpp"
#include "graphs.cpp"
#include "groups.cpp"
#include "guard.cpp"
#include "host_hooks.cpp"
#include "launches.cpp"
#include "matrix_instructions.cpp"
#include "mbarriers.cpp"
#include "peeks.cpp"
#include "programs.cpp"
#include "races.cpp"
#include "reports.cpp"
#include "residency.cpp"
#include "scheduler.cpp"
#include "shared_memory.cpp"
#include "sites.cpp"
#include "stray_shuffles.cpp"
#include "streams.cpp"
#include "tma.cpp"
#include "tracer.cpp"
#include "undefined.cpp"
#include "warp_instructions.cpp"
#include "wgmma.cpp"

extern "C" {

EMU_API void emu_begin_call(int mode, size_t max_shared_bytes) {
  emu::set_running_kernels_aside();
  emu::call = {emu::Mode(mode), max_shared_bytes};
  emu::forget_sites();
  emu::forget_locals();
  emu::event_log.clear();
}

EMU_API int emu_run(emu::Launcher launcher, const void* params) {
  return emu::run_guarded(launcher, params);
}

EMU_API void emu_add_tensor(uintptr_t start, size_t bytes) {
  emu::call.tensors.push_back({start, bytes});
}

EMU_API void emu_overlook_races() { emu::call.overlooks_races = true; }

// The call is in the same stream as the one before, whose kernels a dependent launch may overlap.
EMU_API void emu_follow_last_call() { emu::take_up_running_kernels(); }

// This memory has been allocated anew, so what earlier calls did at its addresses is beside the
// point.
EMU_API void emu_forget_uses(uintptr_t start, size_t bytes) { emu::forget_uses_of({start, bytes}); }

EMU_API const char* emu_error() { return emu::call.error.c_str(); }

EMU_API const char* emu_printed() { return emu::call.printed.c_str(); }

EMU_API const void* emu_block_log(size_t* count) {
  *count = emu::call.block_sizes.size();
  return emu::call.block_sizes.data();
}

EMU_API const void* emu_usage(size_t* count) {
  *count = 1;
  return &emu::call.usage;
}

EMU_API const void* emu_request_log(size_t* count) {
  *count = emu::request_log.size();
  return emu::request_log.data();
}

EMU_API const void* emu_event_log(size_t* count) {
  *count = emu::event_log.size();
  return emu::event_log.data();
}

// One line per site: access, requests, bytes, transactions, conflicts, place.
EMU_API const char* emu_counts() {
  static std::string text;
  text.clear();
  for (size_t number = 0; number < emu::sites.size(); ++number) {
    const emu::Site& site = emu::sites[number];
    for (uint64_t count :
         {uint64_t(site.access), site.requests, site.bytes, site.transactions, site.conflicts}) {
      text += std::to_string(count) + " ";
    }
    text += emu::describe_site(number) + "\n";
  }
  return text.c_str();
}

}  // extern "C"
