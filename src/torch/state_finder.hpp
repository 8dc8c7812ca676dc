// Reads the dicts and lists of an optimizer without running Python code.
#pragma once

#include <unordered_map>

#include "python.hpp"

namespace eachwise::detail::binding {

/// Finds a parameter's state by identity, since a tensor's hash is a Python function.
class state_finder {
 public:
  explicit state_finder(PyObject* state) : state_(state) {}

  /// Null if it has none. The entries are usually in the order that they are asked for.
  PyObject* find(PyObject* parameter) {
    if (const auto found = passed_.empty() ? passed_.end() : passed_.find(parameter); found != passed_.end())
      return found->second;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    while (PyDict_Next(state_, &cursor_, &key, &value) != 0) {
      if (key == parameter) return value;
      passed_.emplace(key, value);
    }
    // A parameter that is listed twice has had its entry.
    for (cursor_ = 0; PyDict_Next(state_, &cursor_, &key, &value) != 0;) passed_.emplace(key, value);
    const auto found = passed_.find(parameter);
    return found == passed_.end() ? nullptr : found->second;
  }

 private:
  PyObject* state_;
  Py_ssize_t cursor_ = 0;
  std::unordered_map<PyObject*, PyObject*> passed_;
};

/// Null if there is none. The next entry is usually the wanted one, and costs a third of a search.
inline PyObject* entry_of(PyObject* dict, PyObject* name, Py_ssize_t& cursor) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  if (PyDict_Next(dict, &cursor, &key, &value) != 0 && key == name) return value;
  value = PyDict_GetItemWithError(dict, name);
  if (value == nullptr && PyErr_Occurred() != nullptr) own(nullptr);
  return value;
}

inline py::tuple tuple_of(std::span<PyObject*> objects) {
  py::tuple all(objects.size());
  for (std::size_t i = 0; i < objects.size(); ++i) PyTuple_SET_ITEM(all.ptr(), i, Py_NewRef(objects[i]));
  return all;
}

}  // namespace eachwise::detail::binding
