// libcu++'s <cuda/atomic>.
#pragma once
#include <atomic>

#include <emulator.h>

namespace cuda {

enum thread_scope {
  thread_scope_system,
  thread_scope_device,
  thread_scope_block,
  thread_scope_thread,
};

using ::std::memory_order;
using ::std::memory_order_acq_rel;
using ::std::memory_order_acquire;
using ::std::memory_order_consume;
using ::std::memory_order_relaxed;
using ::std::memory_order_release;
using ::std::memory_order_seq_cst;

constexpr emu::Scope emulated(thread_scope scope) {
  return scope >= thread_scope_block ? emu::Scope::block : emu::Scope::device;
}

// Every atomic read acquires (emulator.h), so only a release has anything to do.
EMU_INLINE void atomic_thread_fence(memory_order order, thread_scope scope = thread_scope_system) {
  if (order >= memory_order_release) emu::fence(emulated(scope));
}

// The operations of atomic and atomic_ref. `Holder` says where the value is.
template <class Holder, class T, thread_scope SCOPE>
class atomic_operations {
 public:
  using value_type = T;

  EMU_INLINE T load(memory_order = memory_order_seq_cst) const {
    T value;
    emu::atomic_load(address(), &value, sizeof value);
    return value;
  }
  EMU_INLINE operator T() const { return load(); }

  EMU_INLINE void store(T value, memory_order order = memory_order_seq_cst) const {
    atomic_thread_fence(order, SCOPE);
    emu::atomic_store(address(), &value, sizeof value);
  }

#define EMU_UPDATE(name, updated)                                               \
  EMU_INLINE T name(T value, memory_order order = memory_order_seq_cst) const { \
    const T old = begin_update(order), result = updated;                        \
    emu::atomic_write(address(), &result, sizeof result);                       \
    return old;                                                                 \
  }
  EMU_UPDATE(exchange, value)
  EMU_UPDATE(fetch_add, old + value)
  EMU_UPDATE(fetch_sub, old - value)
  EMU_UPDATE(fetch_and, (old & value))
  EMU_UPDATE(fetch_or, old | value)
  EMU_UPDATE(fetch_xor, old ^ value)
  EMU_UPDATE(fetch_min, value < old ? value : old)
  EMU_UPDATE(fetch_max, old < value ? value : old)
#undef EMU_UPDATE

  EMU_INLINE T operator+=(T value) const { return fetch_add(value) + value; }
  EMU_INLINE T operator-=(T value) const { return fetch_sub(value) - value; }
  EMU_INLINE T operator&=(T value) const { return fetch_and(value) & value; }
  EMU_INLINE T operator|=(T value) const { return fetch_or(value) | value; }
  EMU_INLINE T operator^=(T value) const { return fetch_xor(value) ^ value; }
  EMU_INLINE T operator++() const { return *this += 1; }
  EMU_INLINE T operator--() const { return *this -= 1; }
  EMU_INLINE T operator++(int) const { return fetch_add(1); }
  EMU_INLINE T operator--(int) const { return fetch_sub(1); }

  EMU_INLINE bool compare_exchange_strong(T& expected, T value,
                                          memory_order order = memory_order_seq_cst,
                                          memory_order = memory_order_seq_cst) const {
    const T old = begin_update(order);
    const bool matches = __builtin_memcmp(&old, &expected, sizeof old) == 0;
    emu::atomic_write(address(), matches ? &value : &old, sizeof value);
    expected = old;
    return matches;
  }

  template <class... Orders>
  EMU_INLINE bool compare_exchange_weak(T& expected, T value, Orders... orders) const {
    return compare_exchange_strong(expected, value, orders...);
  }

  EMU_INLINE void wait(T old, memory_order = memory_order_seq_cst) const {
    while (load() == old) continue;
  }
  void notify_one() const {}
  void notify_all() const {}

 private:
  EMU_INLINE T* address() const { return static_cast<const Holder*>(this)->where(); }

  EMU_INLINE T begin_update(memory_order order) const {
    T old;
    atomic_thread_fence(order, SCOPE);
    emu::atomic_read(address(), &old, sizeof old, emulated(SCOPE));
    return old;
  }
};

template <class T, thread_scope SCOPE = thread_scope_system>
class atomic_ref : public atomic_operations<atomic_ref<T, SCOPE>, T, SCOPE> {
 public:
  explicit atomic_ref(T& value) : value_(&value) {}
  EMU_INLINE T operator=(T value) const { return this->store(value), value; }
  EMU_INLINE T* where() const { return value_; }

 private:
  T* value_;
};

template <class T, thread_scope SCOPE = thread_scope_system>
class atomic : public atomic_operations<atomic<T, SCOPE>, T, SCOPE> {
 public:
  atomic() = default;
  constexpr atomic(T value) : value_(value) {}
  atomic(const atomic&) = delete;
  EMU_INLINE T operator=(T value) { return this->store(value), value; }
  EMU_INLINE T* where() const { return &value_; }

 private:
  mutable T value_;
};

namespace std {
using namespace ::std;
using cuda::atomic;
using cuda::atomic_ref;
using cuda::atomic_thread_fence;
}  // namespace std

}  // namespace cuda
