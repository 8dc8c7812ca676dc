// Reads the dicts and lists of an optimizer without running Python code.
#pragma once

#include <unordered_map>

#include "python.hpp"

namespace eachwise::detail::binding {

/// Finds a parameter's state by identity, since a tensor's hash is a Python function.
class state_finder {
 public:
  explicit state_finder(PyObject* state) : state_(state) {}

  /// Null if it has none. The entries that are asked for are usually in the dict's order, and then need no index.
  PyObject* find(PyObject* parameter) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    if (index_.empty()) {
      while (PyDict_Next(state_, &cursor_, &key, &value) != 0) {
        if (key == parameter) return value;
      }
      for (cursor_ = 0; PyDict_Next(state_, &cursor_, &key, &value) != 0;) index_.emplace(key, value);
    }
    const auto found = index_.find(parameter);
    return found == index_.end() ? nullptr : found->second;
  }

 private:
  PyObject* state_;
  Py_ssize_t cursor_ = 0;
  std::unordered_map<PyObject*, PyObject*> index_;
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
