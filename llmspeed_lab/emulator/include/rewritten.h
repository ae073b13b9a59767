// What the front end puts in the place of the constructs that are not C++, and beside others.
#pragma once
#include <type_traits>

#include "emulator.h"

namespace emu {

// __shared__ ...; becomes a struct with the same members, which belongs to the running block.
template <class Variables>
EMU_INLINE Variables& shared_variables() {
  static char key;
  return *static_cast<Variables*>(static_shared(&key, sizeof(Variables)));
}

// As under nvcc, the build fails if one name is given two types.
template <class Array, uint32_t NAME>
struct DynamicVariable {
  friend Array* type_of_extern_shared(std::integral_constant<uint32_t, NAME>);
};

// extern __shared__ T name[];
template <class Array, uint32_t NAME>
EMU_INLINE Array& dynamic_variable() {
  static_assert(sizeof(DynamicVariable<Array, NAME>));
  return *static_cast<Array*>(dynamic_shared());
}

EMU_API bool on_device();
EMU_API void check_caller_is_device();

EMU_INLINE constexpr void require_device() {
  if (!__builtin_is_constant_evaluated()) check_caller_is_device();
}

// Reading `least_bytes` or more of it is a fault, until they have been written.
EMU_API void mark_unwritten(void* variable, size_t bytes, size_t least_bytes, const char* name);

template <class Variable>
EMU_INLINE constexpr void watch(Variable& variable, const char* name) {
  using Element = std::remove_all_extents_t<Variable>;
  // Of a narrow integer, any value is likely enough to be the mark's.
  constexpr size_t LEAST_BYTES = sizeof(Element) == 2 && std::is_class_v<Element> ? 2 : 4;
  if constexpr (std::is_trivially_default_constructible_v<Element> && !std::is_const_v<Element> &&
                sizeof(Element) >= LEAST_BYTES) {
    if (!__builtin_is_constant_evaluated()) {
      mark_unwritten((void*)&variable, sizeof variable, LEAST_BYTES, name);
    }
  }
}

// For an initialiser, where there is no room for a statement.
template <class T>
EMU_INLINE constexpr T watched(T& variable, const char* name) {
  T value = {};
  if (__builtin_is_constant_evaluated()) return value;
  watch(variable, name);
  copy_bytes(&value, &variable, sizeof value);
  return value;
}

// Reads it out of the tracer's sight.
template <class T>
EMU_INLINE decltype(auto) as_it_is(T&& variable) {
  using Value = std::remove_cvref_t<T>;
  if constexpr (std::is_arithmetic_v<Value>) {
    Value value;
    copy_bytes(&value, (const void*)&variable, sizeof value);
    return Value(value);
  } else {
    return static_cast<T&&>(variable);
  }
}

}  // namespace emu
