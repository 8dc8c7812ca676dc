// Calls of pure functions, whose traces are kept under their arguments' signature.
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "item_reader.hpp"
#include "python.hpp"

namespace eachwise::detail::binding {
namespace {

/// All that a trace may have learnt of its arguments and its thread, other than a float's value.
class signature_writer {
 public:
  explicit signature_writer(bool with_sizes) : with_sizes_(with_sizes) {}

  /// None if some tensor is not plain, or something watches this thread's ops.
  py::object key_for(std::span<PyObject*> values) {
    if (is_watched()) return py::none();
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    words_ = {keys.excluded_.raw_repr(), keys.included_.raw_repr(),
              static_cast<u64>(c10::get_default_dtype_as_scalartype()) << 2 | u64{c10::GradMode::is_enabled()} << 1 |
                  u64{with_sizes_}};
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (PyFloat_CheckExact(values[k]))
        words_.push_back(0);
      else if (!add(values[k]))
        return py::none();
      note_twins(values, k);
    }
    return py::bytes(reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(u64));
  }

 private:
  static bool is_sequence(PyObject* value) { return PyTuple_Check(value) || PyList_CheckExact(value); }
  static std::span<PyObject* const> column(PyObject* const& value) {
    if (!is_sequence(value)) return {&value, 1};
    return {PySequence_Fast_ITEMS(value), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(value))};
  }

  /// Whoever keeps the key keeps the other objects alive, so that their addresses stay their own.
  bool add(PyObject* value, int depth = 0) {
    words_.push_back(reinterpret_cast<u64>(Py_TYPE(value)));
    if (is_tensor(value)) return THPVariable_CheckExact(value) && add_tensor(THPVariable_Unpack(value));
    if (is_sequence(value)) {
      words_.push_back(column(value).size());
      return depth < 2 && std::ranges::all_of(column(value), [&](PyObject* each) { return add(each, depth + 1); });
    }
    int overflow = 0;
    words_.push_back(PyFloat_CheckExact(value)  ? bit_cast<u64>(PyFloat_AS_DOUBLE(value))
                     : PyLong_CheckExact(value) ? static_cast<u64>(PyLong_AsLongLongAndOverflow(value, &overflow))
                                                : reinterpret_cast<u64>(value));
    return overflow == 0;
  }

  bool add_tensor(const at::Tensor& tensor) {
    if (!has_own_memory(tensor)) return false;
    const u64 dimensions = with_sizes_ ? tensor.dim() : std::min<i64>(tensor.dim(), 1);
    words_.push_back(static_cast<u64>(tensor.scalar_type()) | static_cast<u64>(tensor.device().index() + 1) << 8 |
                     u64{tensor.requires_grad()} << 24 | dimensions << 32);
    words_.push_back(tensor.key_set().raw_repr());
    if (with_sizes_) words_.append(tensor.sizes().begin(), tensor.sizes().end());
    if (with_sizes_) words_.append(tensor.strides().begin(), tensor.strides().end());
    return true;
  }

  /// An item's tensors that are one object share a stand-in.
  void note_twins(std::span<PyObject*> values, std::size_t k) {
    const std::span<PyObject* const> own = column(values[k]);
    for (std::size_t j = 0; j < k && !own.empty() && is_tensor(own[0]); ++j) {
      const std::span<PyObject* const> other = column(values[j]);
      for (std::size_t i = 0; i < std::max(own.size(), other.size()) && !other.empty(); ++i) {
        if (own[i < own.size() ? i : 0] == other[i < other.size() ? i : 0]) words_.append({1, j, i});
      }
    }
  }

  bool with_sizes_;
  c10::SmallVector<u64, 64> words_;
};

py::object signature_of(const py::tuple& values, bool with_sizes) {
  return signature_writer(with_sizes).key_for(entries_in(values));
}

/// NotImplemented unless `known` has a `Shortcut` of _fuse/pure.py for these arguments.
py::object call_known(const py::dict& known, const py::tuple& values) {
  const py::object key = signature_of(values, true);
  PyObject* const found = PyDict_GetItem(known.ptr(), key.ptr());
  if (found == nullptr || current_explanation() != nullptr)
    return py::reinterpret_borrow<py::object>(Py_NotImplemented);
  const auto shortcut = py::reinterpret_borrow<py::tuple>(found);
  const py::object inputs = own(PySequence_List(PyTuple_GET_ITEM(found, 1)));
  for (PyObject* pair : entries_in(py::object(shortcut[2]))) {
    PyObject* const value = PyTuple_GET_ITEM(values.ptr(), PyLong_AsSsize_t(PyTuple_GET_ITEM(pair, 1)));
    PyList_SetItem(inputs.ptr(), PyLong_AsSsize_t(PyTuple_GET_ITEM(pair, 0)), Py_NewRef(value));
  }
  const py::object columns =
      own(PyObject_CallFunction(PyTuple_GET_ITEM(found, 0), "OiiO", inputs.ptr(), 1, 0, Py_False));
  const auto first_of = [](PyObject* column) { return own(PyObject_GetItem(column, py::int_(0).ptr())); };
  const std::span<PyObject*> each = entries_in(columns);
  if (PyTuple_GET_ITEM(found, 3) != Py_True) return each.empty() ? py::none() : first_of(each[0]);
  py::tuple results(each.size());
  for (std::size_t r = 0; r < each.size(); ++r) results[r] = first_of(each[r]);
  return std::move(results);
}

}  // namespace

void define_known_calls(py::module_& module) { module.def("signature_of", signature_of).def("call_known", call_known); }

}  // namespace eachwise::detail::binding
