// Finds an optimizer's parameters, gradients and state afresh for each step, so that nothing can go stale.
//
// The time goes to cache misses, so each loop follows one kind of pointer, and asks for later items' memory early.
#include <torch/csrc/Dtype.h>

#include "item_reader.hpp"
#include "state_finder.hpp"

namespace eachwise::detail::binding {
namespace {

constexpr std::size_t ahead = 8;

/// The gradient of each parameter, or null where it has none. False if one is not a tensor of the wanted kind.
[[gnu::flatten]] bool find_gradients(std::span<PyObject*> listed, bool only_plain,
                                     c10::SmallVector<const at::Tensor*, 512>& gradients) {
  const auto impl_at = [&](std::size_t i) { return THPVariable_Unpack(listed[i]).unsafeGetTensorImpl(); };
  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (i + ahead < listed.size()) __builtin_prefetch(listed[i + ahead]);
    if (!(only_plain ? THPVariable_CheckExact(listed[i]) : is_tensor(listed[i]))) return false;
    prefetch_tensor(impl_at(i));
  }
  gradients.resize_for_overwrite(listed.size());
  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (i + ahead < listed.size()) {
      __builtin_prefetch(impl_at(i + ahead)->autograd_meta());
      __builtin_prefetch(reinterpret_cast<char*>(impl_at(i + ahead)->autograd_meta()) + 48);
    }
    const c10::AutogradMetaInterface* meta = impl_at(i)->autograd_meta();
    gradients[i] = meta != nullptr && meta->grad().defined() ? &meta->grad() : nullptr;
    if (gradients[i] != nullptr) prefetch_tensor(gradients[i]->unsafeGetTensorImpl());
  }
  return true;
}

/// The gradients of the parameters that have one; None if a parameter is not a plain tensor.
py::object gradients_of(const py::list& parameters) {
  c10::SmallVector<const at::Tensor*, 512> found;
  if (!find_gradients(entries_in(parameters), true, found)) return py::none();
  gradient_list gradients;
  gradients.tensors.reserve(found.size());
  for (const at::Tensor* each : found) {
    if (each != nullptr) gradients.tensors.push_back(*each);
  }
  return py::cast(std::move(gradients));
}

/// Whether a gradient or a piece of state is on the parameter's device, with its shape, and if asked with its strides.
[[gnu::flatten]] bool fits(const at::Tensor& parameter, const at::Tensor& other, bool with_strides) {
  c10::TensorImpl& a = *parameter.unsafeGetTensorImpl();
  c10::TensorImpl& b = *other.unsafeGetTensorImpl();
  if (a.device() != b.device() || b.layout() != at::kStrided) return false;
  if (!a.is_python_dispatch() && !b.is_python_dispatch() && is_identical(a.sizes_and_strides(), b.sizes_and_strides()))
    return true;
  with_strides = with_strides && has_own_memory(parameter) && parameter.is_non_overlapping_and_dense();
  return with_strides ? same_layout(parameter, other) : other.sizes() == parameter.sizes();
}

bool is_count_for(const at::Tensor& parameter, const at::Tensor& count) {
  return count.dim() == 0 && count.scalar_type() == c10::kFloat && count.device() == parameter.device();
}

[[gnu::flatten]] bool all_fit(std::span<PyObject*> parameters, std::span<PyObject*> state, bool are_counts,
                              const py::object& dtype) {
  const auto* const wanted = dtype.is_none() ? nullptr : reinterpret_cast<THPDtype*>(dtype.ptr());
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (i + ahead < state.size()) prefetch_tensor(THPVariable_Unpack(state[i + ahead]).unsafeGetTensorImpl());
    const at::Tensor& parameter = THPVariable_Unpack(parameters[i]);
    const at::Tensor& own = THPVariable_Unpack(state[i]);
    if (wanted != nullptr && own.scalar_type() != wanted->scalar_type) return false;
    if (!(are_counts ? is_count_for(parameter, own) : fits(parameter, own, true))) return false;
  }
  return true;
}

/// Each name's entries of the parameters' state, one name after the other. Empty if one is missing.
[[gnu::flatten]] std::vector<PyObject*> find_state(std::span<PyObject*> parameters, PyObject* all,
                                                   const py::tuple& names) {
  const std::size_t items = parameters.size();
  state_finder finder(all);
  std::vector<PyObject*> found((names.size() + 1) * items);  // the dicts come last
  PyObject** const dicts = found.data() + names.size() * items;
  for (std::size_t i = 0; i < items; ++i) {
    if ((dicts[i] = finder.find(parameters[i])) == nullptr) return {};
    __builtin_prefetch(dicts[i]);
    __builtin_prefetch(reinterpret_cast<char*>(dicts[i]) + 40);
  }
  const std::span<PyObject*> wanted = entries_in(names);
  for (std::size_t i = 0; i < items; ++i) {
    if (i + ahead < items && PyDict_Check(dicts[i + ahead])) {
      const auto* keys = reinterpret_cast<char*>(reinterpret_cast<PyDictObject*>(dicts[i + ahead])->ma_keys);
      __builtin_prefetch(keys);
      __builtin_prefetch(keys + 64);
    }
    if (!PyDict_Check(dicts[i])) return {};
    Py_ssize_t cursor = 0;
    for (std::size_t k = 0; k < wanted.size(); ++k) {
      if ((found[k * items + i] = entry_of(dicts[i], wanted[k], cursor)) == nullptr) return {};
      __builtin_prefetch(found[k * items + i], 1);
    }
  }
  return found;
}

/// Takes each group's parameters, the state, the names of its entries with the count's first, and each group's position
/// among all parameters, or None. Of the parameters that have a gradient, it gives: a column of them, of the gradients
/// and of each name; their number in each group; their positions; and whether all are plain, real and on one device.
/// None if a gradient or some state is missing or does not fit. Unless it `checks_state`, it leaves that of uniform
/// parameters to the engine, which reads every tensor anyway. Only the first names are checked at all: `dtypes` has
/// one for each of those, or None for any.
/// `taken` is None, or for each group a byte for each parameter, which is 0 if that is to be left out.
py::object gather_step(const py::list& groups, const py::dict& state, const py::tuple& names, const py::object& firsts,
                       bool checks_state, const py::tuple& dtypes, const py::object& taken) {
  std::vector<PyObject*> stepped;
  gradient_list gradients;
  c10::SmallVector<const at::Tensor*, 512> found;
  py::list held;
  py::list counts;
  py::list positions;
  for (const py::handle group : groups) {
    const py::object listed = own(PySequence_Fast(group.ptr(), "step: a group's params must be a list"));
    held.append(listed);
    if (!find_gradients(entries_in(listed), false, found)) return py::none();
    const std::size_t before = stepped.size();
    const i64 first = firsts.is_none() ? -1 : py::list(firsts)[counts.size()].cast<i64>();
    const auto mask = taken.is_none() ? std::string_view() : py::list(taken)[counts.size()].cast<std::string_view>();
    if (before == 0) gradients.tensors.reserve(found.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i] == nullptr || (i < mask.size() && mask[i] == 0)) continue;
      stepped.push_back(entries_in(listed)[i]);
      gradients.tensors.push_back(*found[i]);
      if (first >= 0) positions.append(first + static_cast<i64>(i));
    }
    counts.append(stepped.size() - before);
  }

  const std::size_t items = stepped.size();
  std::vector<PyObject*> entries = find_state(stepped, state.ptr(), names);
  if (entries.empty() && items != 0) return py::none();
  bool is_uniform = true;
  for (std::size_t i = 0; i < items; ++i) {
    const at::Tensor& each = THPVariable_Unpack(stepped[i]);
    if (!fits(each, gradients.tensors[i], false)) return py::none();
    is_uniform = is_uniform && has_own_memory(each) && each.device() == THPVariable_Unpack(stepped[0]).device() &&
                 !each.is_complex();
  }
  py::list columns;
  columns.append(tuple_of(stepped));
  columns.append(py::cast(std::move(gradients)));
  for (std::size_t k = 0; k < names.size(); ++k) {
    const std::span<PyObject*> column(entries.data() + k * items, items);
    if (!std::ranges::all_of(column, [](PyObject* each) { return is_tensor(each); })) return py::none();
    if (k < dtypes.size() && (checks_state || !is_uniform) && !all_fit(stepped, column, k == 0, dtypes[k]))
      return py::none();
    columns.append(tuple_of(column));
  }
  return py::make_tuple(columns, counts, py::tuple(positions), is_uniform);
}

/// Bytes that tell tensors from any with other shapes, dtypes, devices or contiguity. Raises if one is no tensor.
[[gnu::flatten]] py::bytes forms_of(const py::object& tensors) {
  const py::object listed = own(PySequence_Fast(tensors.ptr(), "step: a group's params must be a list"));
  c10::SmallVector<i64, 1024> words;
  for (PyObject* each : entries_in(listed)) {
    if (!is_tensor(each)) throw py::type_error("step: a parameter or its state is not a tensor");
    const at::Tensor& tensor = THPVariable_Unpack(each);
    words.push_back(static_cast<i64>(tensor.scalar_type()) | static_cast<i64>(tensor.device().type()) << 8 |
                    (tensor.device().index() + 1) << 16 | i64{tensor.is_contiguous()} << 31 | tensor.dim() << 32);
    for (const i64 size : tensor.sizes()) words.push_back(size);
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(i64)};
}

}  // namespace

void define_gathering(py::module_& module) {
  py::class_<gradient_list> gradients(module, "Gradients", py::module_local());
  gradients.def("__len__", [](const gradient_list& all) { return all.tensors.size(); });
  gradients.def("__iter__", [](gradient_list copy) { return py::iter(tensors_object(copy.tensors)); });
  gradient_list::type = reinterpret_cast<PyTypeObject*>(gradients.ptr());
  module.def("gradients", gradients_of).def("gather_step", gather_step).def("forms_of", forms_of);
}

}  // namespace eachwise::detail::binding
