// Lets Python call functions that take and return tensors. See own/tensor_functions.py.
//
// It stands in for pybind11, which would triple a build's time, and would run the function outside
// the emulator's guard. Values travel as a row of slots, in the order in which `describe` names
// them.
#pragma once
#include "tensor_memory.cuh"
#include "torch_cuda.cuh"

struct _object* THPVariable_Wrap(const at::TensorBase&);  // PyTorch's, which makes a torch.Tensor

namespace lab {

template <class T, template <class...> class Template>
constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
constexpr bool is_list = is_a<T, std::vector> || is_a<T, c10::ArrayRef>;
template <class T>
constexpr bool is_tuple = is_a<T, std::tuple> || is_a<T, std::pair>;

template <class T>
std::string describe();

template <template <class...> class Tuple, class... Items>
std::string describe_items(Tuple<Items...>*) {
  return (std::to_string(sizeof...(Items)) + ... + (" " + describe<std::decay_t<Items>>()));
}

// Such as "tuple 2 tensor list int64".
template <class T>
std::string describe() {
  if constexpr (is_list<T>) return "list " + describe<typename T::value_type>();
  if constexpr (is_a<T, std::optional>) return "optional " + describe<typename T::value_type>();
  if constexpr (is_tuple<T>) return "tuple " + describe_items(static_cast<T*>(nullptr));
  if constexpr (std::is_arithmetic_v<T>) return dtype_of<T>();
  if constexpr (is_one_of<T, at::Tensor>) return "tensor";
  if constexpr (is_one_of<T, std::string>) return "str";
  return std::is_void_v<T> ? "nothing" : "other";
}

// A view, such as an IntArrayRef, is read as a vector that it can refer to.
template <class T>
auto read(const Slot*& slots) {
  if constexpr (is_list<T> || is_one_of<T, std::string>) {
    std::conditional_t<is_a<T, c10::ArrayRef>, std::vector<typename T::value_type>, T> items;
    for (int64_t n = read<int64_t>(slots); n > 0; --n) {
      items.push_back(read<typename T::value_type>(slots));
    }
    return items;
  } else if constexpr (is_a<T, std::optional>) {
    using Value = typename T::value_type;
    std::optional<decltype(read<Value>(slots))> value;
    if (read<bool>(slots)) value = read<Value>(slots);
    return value;
  } else if constexpr (is_one_of<T, at::Tensor>) {
    using Owner = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    at::Tensor tensor(Owner::reclaim_copy(static_cast<c10::TensorImpl*>(slots++->pointer)));
    note_argument(tensor);
    return tensor;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return unpack<T>(*slots++, nullptr);
  } else {
    return Slot();  // no function takes that, so Python is told that this one cannot be called
  }
}

// What a function has returned, until Python has taken it.
static thread_local std::vector<Slot> result_slots;
static thread_local std::deque<at::Tensor> result_tensors;

template <class T>
void write(const T& value) {
  if constexpr (is_list<T> || is_one_of<T, std::string>) {
    write(value.size());
    for (const typename T::value_type& item : value) write(item);
  } else if constexpr (is_a<T, std::optional>) {
    write(value.has_value());
    if (value) write(*value);
  } else if constexpr (is_tuple<T>) {
    std::apply([](const auto&... items) { (write(items), ...); }, value);
  } else if constexpr (is_one_of<T, at::Tensor>) {
    result_slots.emplace_back().pointer = &result_tensors.emplace_back(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    result_slots.emplace_back().real = value;
  } else if constexpr (std::is_integral_v<T>) {
    result_slots.emplace_back().integer = value;
  }
}

template <class T>
using Read = decltype(read<std::decay_t<T>>(std::declval<const Slot*&>()));

template <class Result, class... Parameters>
constexpr bool is_callable = std::is_invocable_v<Result (*)(Parameters...), Read<Parameters>&...>;

template <class Result, class... Parameters>
void call_with_slots(void (*untyped)(), const Slot* slots) {
  if constexpr (is_callable<Result, Parameters...>) {
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(untyped);
    std::tuple<Read<Parameters>...> values{read<std::decay_t<Parameters>>(slots)...};
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, values);
    } else {
      write(std::apply(function, values));
    }
  }
}

struct TensorFunction {
  void (*function)();
  void (*call)(void (*function)(), const Slot* slots);
};

}  // namespace lab

namespace pybind11 {

struct none {};
struct kw_only {};
struct gil_scoped_release {};  // no call holds the GIL
template <class...>
struct call_guard {};

struct arg {
  explicit arg(const char* name) : text(name) {}
  arg& noconvert() { return *this; }

  // The default, as JSON.
  template <class T>
  arg& operator=(const T& value) {
    std::ostringstream json;
    json.precision(17);
    if constexpr (lab::is_one_of<T, none, std::nullopt_t, std::nullptr_t>) json << "=null";
    if constexpr (std::is_arithmetic_v<T>) json << '=' << +value;
    if constexpr (std::is_array_v<T>) json << "=\"" << value << '"';
    text += json.str();
    return *this;
  }

  std::string text;
};

struct module_ {
  // A line for each function: its name, its address, its types, and the args, parted by tabs.
  std::string table, docstring;
  std::vector<lab::TensorFunction> functions;

  std::string& doc() { return docstring; }

  template <class Function, class... Extras>
  module_& def(const char* name, Function function, const Extras&... extras) {
    add(name, +function);
    (add_arg(extras), ...);
    table += "\n";
    return *this;
  }

 private:
  template <class Result, class... Parameters>
  void add(const char* name, Result (*function)(Parameters...)) {
    functions.push_back({(void (*)())function, lab::call_with_slots<Result, Parameters...>});
    table += name + ("\t" + std::to_string(uintptr_t(function))) + "\t";
    table +=
        lab::is_callable<Result, Parameters...> ? lab::describe<std::decay_t<Result>>() : "other";
    ((table += " " + lab::describe<std::decay_t<Parameters>>()), ...);
  }

  template <class Extra>
  void add_arg(const Extra& extra) {
    if constexpr (lab::is_one_of<Extra, arg>) table += "\t" + extra.text;
  }
};
using module = module_;

}  // namespace pybind11
namespace py = pybind11;

namespace torch {
template <class Function>
Function wrap_pybind_function(Function function) {
  return function;
}
}  // namespace torch

namespace lab {

static void (*define_module)(pybind11::module_&);  // the body of PYBIND11_MODULE, if there is one
static void define_functions(pybind11::module_&);

static const pybind11::module_& bound() {
  static const pybind11::module_ module = [] {
    pybind11::module_ all;
    define_functions(all);
    if (define_module) define_module(all);
    return all;
  }();
  return module;
}

// The launcher through which Python calls any of them.
static void call_tensor_function(int64_t number, const Slot* slots) {
  watch_allocations(true);
  try {
    const TensorFunction& chosen = bound().functions[number];
    chosen.call(chosen.function, slots);
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace lab

#ifdef LAB_IS_PROGRAM
static const bool lab_is_watching = (lab::watch_allocations(true), true);
#else
LAB_EXPORT const char* lab_tensor_functions() { return lab::bound().table.c_str(); }
LAB_EXPORT const lab::Slot* lab_results() { return lab::result_slots.data(); }
LAB_EXPORT _object* lab_to_python(const at::Tensor* tensor) { return THPVariable_Wrap(*tensor); }

// Python calls this however the function has ended: the emulator may have abandoned it.
LAB_EXPORT void lab_end_call() {
  lab::watch_allocations(false);
  lab::result_slots.clear();
  lab::result_tensors.clear();
}
#endif

// Follows the source. Its argument is a `.def(...)` for each function that has a tensor.
#define LAB_TENSOR_FUNCTIONS(...) \
  void lab::define_functions(pybind11::module_& lab_all) { (void)lab_all __VA_ARGS__; }

#define PYBIND11_MODULE(name, variable, ...)                                   \
  static void lab_define_module(pybind11::module_&);                           \
  static const bool lab_has_module = (lab::define_module = lab_define_module); \
  static void lab_define_module(pybind11::module_& variable)

// No op is registered, since a second build could not register it again. The functions themselves
// are bound, like any other.
#undef TORCH_LIBRARY
#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY(name, variable) \
  template <class Library>            \
  static void C10_ANONYMOUS_VARIABLE(lab_library)(Library & variable)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, variable) TORCH_LIBRARY(name, variable)
#ifndef TORCH_FN
#define TORCH_FN(function) function
#endif
