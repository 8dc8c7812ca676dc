// What `fuse_step` must know of all parameters in every step, whatever the optimizer keeps in its state.
#include "item_reader.hpp"
#include "state_finder.hpp"

namespace eachwise::detail::binding {
namespace {

constexpr std::size_t tensors_ahead = 6;

struct digest {
  u64 value = 0;

  void add(u64 word) {
    const unsigned __int128 product =
        static_cast<unsigned __int128>(value ^ word ^ 0x2D358DCCAA6C78A5) * 0x9E3779B97F4A7C15;
    value = static_cast<u64>(product) ^ static_cast<u64>(product >> 64);
  }
  void add(const void* address) { add(reinterpret_cast<u64>(address)); }
};

struct fingerprints {
  digest structure;  ///< all that parameters are sorted by
  digest addresses;
  bool has_subclasses = false;

  [[gnu::flatten]] void add(c10::TensorImpl& impl) {
    const c10::impl::SizesAndStrides& shape = impl.sizes_and_strides();
    const bool requires_grad = impl.autograd_meta() != nullptr && impl.requires_grad();
    has_subclasses = has_subclasses || impl.is_python_dispatch();
    structure.add(impl.key_set().raw_repr());
    structure.add(shape.size() << 32 | static_cast<u64>(impl.dtype().toScalarType()) << 16 |
                  u64{static_cast<u8>(impl.device().index())} << 8 | u64{requires_grad});
    for (std::size_t d = 0; d < shape.size(); ++d)
      structure.add(
          static_cast<u64>(shape.sizes_data()[d] ^ shape.strides_data()[d] << 32 ^ shape.strides_data()[d] >> 32));
    if (const c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
        storage != nullptr && !impl.is_python_dispatch())
      addresses.add(static_cast<const char*>(storage->data()) + impl.storage_offset() * impl.dtype().itemsize());
  }

  /// Of a parameter's state, or None. Its values are left to the caller.
  void add_keys(PyObject* dict, std::vector<PyObject*>& values) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    structure.add(dict == Py_None ? ~u64{0} : static_cast<u64>(PyDict_GET_SIZE(dict)));
    for (Py_ssize_t cursor = 0; dict != Py_None && PyDict_Next(dict, &cursor, &key, &value) != 0;) {
      structure.add(static_cast<u64>(PyObject_Hash(key)));
      __builtin_prefetch(values.emplace_back(value));
    }
  }
};

/// 0 if no two tensors share memory, 1 if only gradients do, and else 2. The gradients come last.
int overlap_among(std::span<c10::TensorImpl* const> tensors, std::size_t gradients) {
  std::vector<footprint> all;
  all.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor tensor(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(tensors[i]));
    footprint bytes = footprint_of(tensor, i, false);
    bytes.written = i + gradients < tensors.size() ? 1 : 0;
    if (bytes.begin != bytes.end) all.push_back(bytes);
  }
  std::sort(all.begin(), all.end(), [](const footprint& a, const footprint& b) { return a.begin < b.begin; });
  int found = 0;
  u64 ends[2] = {0, 0};  // of the gradients so far, and of the others
  for (const footprint& each : all) {
    if (each.begin < ends[1] || (each.written != 0 && each.begin < ends[0])) return 2;
    if (each.begin < ends[0]) found = 1;
    ends[each.written] = std::max(ends[each.written], each.end);
  }
  return found;
}

/// Takes each group's parameters, the state, and earlier results of `overlap_among` by their hashes, to which it adds.
/// Gives a hash of the structure; one of that and the addresses; each parameter's dict of state, or None; and whether
/// any tensor has its own dispatch. None if a parameter is no tensor, or its state no dict.
py::object survey(const py::list& groups, const py::dict& state, const py::dict& overlaps) {
  fingerprints found;
  state_finder finder(state.ptr());
  std::vector<PyObject*> parameters;
  std::vector<PyObject*> dicts;
  // The time goes to cache misses, so each loop follows one kind of pointer, and asks for the next loop's memory.
  for (const py::handle group : groups) {
    if (!PyList_Check(group.ptr()) && !PyTuple_Check(group.ptr())) return py::none();
    const std::span<PyObject*> listed = entries_in(py::reinterpret_borrow<py::object>(group));
    found.structure.add(listed.size());
    parameters.insert(parameters.end(), listed.begin(), listed.end());
  }
  for (PyObject* each : parameters) {
    PyObject* const dict = finder.find(each);
    __builtin_prefetch(each);
    __builtin_prefetch(dicts.emplace_back(dict == nullptr ? Py_None : dict));
  }
  std::vector<PyObject*> tensors = parameters;
  for (std::size_t i = 0; i < dicts.size(); ++i) {
    if (!is_tensor(parameters[i]) || (dicts[i] != Py_None && !PyDict_CheckExact(dicts[i]))) return py::none();
    found.structure.add(parameters[i]);
    if (dicts[i] != Py_None)
      __builtin_prefetch(reinterpret_cast<char*>(reinterpret_cast<PyDictObject*>(dicts[i])->ma_keys) + 40);
  }
  for (PyObject* dict : dicts) found.add_keys(dict, tensors);
  std::vector<c10::TensorImpl*> impls;
  impls.reserve(tensors.size() + parameters.size());
  for (PyObject* each : tensors) {
    found.structure.add(Py_TYPE(each));
    if (is_tensor(each)) impls.push_back(THPVariable_Unpack(each).unsafeGetTensorImpl());
  }
  const std::size_t without_gradients = impls.size();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const c10::AutogradMetaInterface* meta = impls[i]->autograd_meta();
    const bool has_gradient = meta != nullptr && meta->grad().defined();
    found.structure.add(u64{has_gradient});
    if (has_gradient) impls.push_back(meta->grad().unsafeGetTensorImpl());
  }
  for (std::size_t i = 0; i < impls.size(); ++i) {
    if (i + 2 * tensors_ahead < impls.size()) prefetch_tensor(impls[i + 2 * tensors_ahead]);
    if (i + tensors_ahead < impls.size())
      __builtin_prefetch(reinterpret_cast<char*>(impls[i + tensors_ahead]->unsafe_storage().unsafeGetStorageImpl()) +
                         16);
    found.add(*impls[i]);
  }
  found.structure.add(state.size());
  found.addresses.add(found.structure.value);
  const py::int_ addresses(found.addresses.value);
  if (!found.has_subclasses && !overlaps.contains(addresses))
    overlaps[addresses] = overlap_among(impls, impls.size() - without_gradients);
  return py::make_tuple(found.structure.value, addresses, tuple_of(dicts), found.has_subclasses);
}

/// One object; or equal numbers or strings of one type; or tuples of those.
bool is_same(PyObject* a, PyObject* b) {
  if (a == b || Py_TYPE(a) != Py_TYPE(b)) return a == b;
  if (PyFloat_CheckExact(a)) return bit_cast<u64>(PyFloat_AS_DOUBLE(a)) == bit_cast<u64>(PyFloat_AS_DOUBLE(b));
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a)) return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  if (!PyTuple_CheckExact(a) || PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); ++i) {
    if (!is_same(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
  }
  return true;
}

/// Whether it is a 0-d tensor on the CPU that a double holds exactly, as counts are.
bool is_count(PyObject* value) {
  if (Py_TYPE(value) != reinterpret_cast<PyTypeObject*>(THPVariableClass)) return false;
  const at::Tensor& tensor = THPVariable_Unpack(value);
  const c10::ScalarType type = tensor.scalar_type();
  return tensor.is_cpu() && tensor.dim() == 0 && (type == c10::kFloat || type == c10::kDouble || type == c10::kLong) &&
         has_own_memory(tensor) && !tensor.is_neg();
}

/// The bits of a count, as a double or an int64.
u64 count_bits(PyObject* count) {
  const at::Tensor& tensor = THPVariable_Unpack(count);
  if (tensor.scalar_type() == c10::kFloat)
    return bit_cast<u64>(double{*static_cast<const float*>(tensor.const_data_ptr())});
  return *static_cast<const u64*>(tensor.const_data_ptr());
}

/// The number that all counts hold; None if they differ, or are no counts.
py::object shared_count(std::span<PyObject*> column) {
  const auto type_of = [](PyObject* count) { return THPVariable_Unpack(count).scalar_type(); };
  for (PyObject* each : column) {
    if (!is_count(each) || type_of(each) != type_of(column[0]) || count_bits(each) != count_bits(column[0]))
      return py::none();
  }
  const u64 bits = count_bits(column[0]);
  return own(type_of(column[0]) == c10::kLong ? PyLong_FromLongLong(static_cast<i64>(bits))
                                              : PyFloat_FromDouble(bit_cast<double>(bits)));
}

/// Takes dicts. For each key whose values are tensors or differ, it gives a tuple of those, and their `shared_count`.
/// None if the dicts have other keys.
py::object columns_of(const py::tuple& given) {
  const std::span<PyObject*> dicts = entries_in(given);
  for (PyObject* dict : dicts) {
    if (!PyDict_Check(dict) || PyDict_GET_SIZE(dict) != PyDict_GET_SIZE(dicts[0])) return py::none();
  }
  py::dict found;
  std::vector<Py_ssize_t> cursors(dicts.size());
  std::vector<PyObject*> column(dicts.size());
  PyObject* key = nullptr;
  PyObject* first = nullptr;
  for (Py_ssize_t cursor = 0; !dicts.empty() && PyDict_Next(dicts[0], &cursor, &key, &first) != 0;) {
    bool is_shared = !is_tensor(first);
    for (std::size_t i = 0; i < dicts.size(); ++i) {
      if ((column[i] = entry_of(dicts[i], key, cursors[i])) == nullptr) return py::none();
      is_shared = is_shared && is_same(first, column[i]);
    }
    if (!is_shared) found[key] = py::make_tuple(tuple_of(column), shared_count(column));
  }
  return std::move(found);
}

/// Takes counts, and a number for all or a tuple with one for each.
void fill_counts(const py::tuple& counts, py::handle numbers) {
  Py_ssize_t position = 0;
  for (PyObject* each : entries_in(counts)) {
    const py::handle number = PyTuple_Check(numbers.ptr()) ? PyTuple_GetItem(numbers.ptr(), position++) : numbers.ptr();
    if (!number || !is_count(each))
      throw py::type_error("fill_counts: it takes 0-d tensors on the CPU, and a number for each");
    const at::Tensor& tensor = THPVariable_Unpack(each);
    void* const place = tensor.mutable_data_ptr();
    if (tensor.scalar_type() == c10::kLong) *static_cast<i64*>(place) = number.cast<i64>();
    if (tensor.scalar_type() == c10::kDouble) *static_cast<double*>(place) = PyFloat_AsDouble(number.ptr());
    if (tensor.scalar_type() == c10::kFloat)
      *static_cast<float*>(place) = static_cast<float>(PyFloat_AsDouble(number.ptr()));
    tensor.unsafeGetTensorImpl()->bump_version();
  }
}

}  // namespace

void define_survey(py::module_& module) {
  module.def("survey", survey).def("columns_of", columns_of).def("fill_counts", fill_counts);
}

}  // namespace eachwise::detail::binding
