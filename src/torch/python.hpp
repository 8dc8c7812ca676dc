// What the files that handle Python's objects share.
#pragma once

#include <torch/csrc/autograd/python_variable.h>

#include "call.hpp"

namespace eachwise::detail::binding {

/// Owns a new reference, or throws the error that came in its place, in a form that passes through PyTorch.
inline py::object own(PyObject* result) {
  if (result != nullptr) return py::reinterpret_steal<py::object>(result);
  python_error raised;
  raised.persist();
  throw std::move(raised);
}

[[gnu::always_inline]] inline bool is_tensor(PyObject* value) {
  return THPVariable_CheckExact(value) || PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(THPVariableClass));
}

inline std::span<PyObject*> entries_in(const py::object& sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

/// Whether something on this thread must see every op: a tracer, a transform such as vmap, or a mode.
bool is_watched();

/// From an int, or a sequence of them.
shape integers_from(py::handle value);
py::tuple integers_object(const shape& integers);

py::object dtype_object(c10::ScalarType type);

/// Moves them out. To drop a second reference to a tensor that has a Python object, PyTorch takes Python's lock anew.
py::tuple tensors_object(std::span<at::Tensor> tensors);

/// Gradients on their way from one function of the binding to another. A backward pass makes them anew, and a Python
/// object for each would cost as much as the rest of a step.
struct gradient_list {
  static inline PyTypeObject* type = nullptr;
  std::vector<at::Tensor> tensors;
};

/// A call's arguments, read from Python's. It keeps their tensors alive.
class python_arguments {
 public:
  /// In `values`, each list becomes a tuple, so that an iterator which was used up leaves what it gave.
  python_arguments(list_call& call, const py::list& values, std::size_t items);

 private:
  void read(std::size_t k, py::object& value);
  void read_list(std::size_t k, py::object& value);
  void add_tensor(argument& given, PyObject* tensor);
  [[noreturn]] void refuse_type(const std::string& place, const std::string& expected, PyObject* value) const;

  list_call& call_;
  by_argument<py::object> kept_;
};

// Each adds its file's functions and classes to the module.
void define_procedures(py::module_& module);
void define_known_calls(py::module_& module);
void define_gathering(py::module_& module);
void define_survey(py::module_& module);
void define_tracing(py::module_& module);

}  // namespace eachwise::detail::binding
