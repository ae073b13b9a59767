// Tells the emulator which memory belongs to tensors that a function makes while it runs.
#pragma once

namespace lab {

#ifdef LAB_ON_EMULATOR
// PyTorch's own, but it reports each allocation, and fills it with NaN as cudaMalloc does.
struct Allocator final : c10::Allocator {
  static inline thread_local bool is_watching;
  c10::Allocator* const usual = c10::GetCPUAllocator();

  // Other threads allocate here too, and must not reach the tracer's hooks.
  __attribute__((no_sanitize("thread"))) c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = usual->allocate(bytes);
    if (is_watching) {
      emu::share_tensor(memory.get(), bytes);
      emu::fill_bytes(memory.get(), 0xff, bytes);
    }
    return memory;
  }

  __attribute__((no_sanitize("thread"))) c10::DeleterFnPtr raw_deleter() const override {
    return usual->raw_deleter();
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

static void watch_allocations(bool on) {
  static Allocator* const allocator = new Allocator;  // for ever, since tensors point to it
  Allocator::is_watching = on;
  c10::SetCPUAllocator(on ? allocator : allocator->usual);
}

// Here `x.cpu()` is x itself. So where a source has that, the host may read its arguments.
static void note_argument(const at::Tensor& tensor) {
#if LAB_NAMES_THE_CPU
  emu::share_tensor(tensor.storage().data(), tensor.storage().nbytes());
#endif
}
#else
static void watch_allocations(bool) {}
static void note_argument(const at::Tensor&) {}
#endif

}  // namespace lab
