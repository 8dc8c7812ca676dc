// What a trace needs in every call, and would take Python too long for. A column is a tuple with a tensor for each
// item, or one tensor for all.
#include "item_reader.hpp"
#include "python.hpp"
#include "refusals.hpp"

namespace eachwise::detail::binding {
namespace {

std::span<PyObject* const> entries_of(PyObject* const& column) {
  if (!PyTuple_Check(column)) return {&column, 1};
  return {PySequence_Fast_ITEMS(column), static_cast<std::size_t>(PyTuple_GET_SIZE(column))};
}
std::span<PyObject* const> entries_of(PyObject*&& column) = delete;  // the span would outlast it

/// That of all this thread's stand-ins. Only `mark_dirty` in a `torch.autograd.Function` advances it.
thread_local const c10::VariableVersion stand_ins_version(0);

/// A tensor of the given class that has no data. Its dtype and device are such that any conversion of it reaches the
/// class's `__torch_dispatch__`, and none passes for one that changes nothing.
py::object stand_in(py::handle type, py::handle trace, py::handle variable) {
  static PyObject* const names[] = {PyUnicode_InternFromString("_trace"), PyUnicode_InternFromString("_variable")};
  auto impl =
      c10::make_intrusive<c10::TensorImpl>(c10::DispatchKeySet(c10::DispatchKey::Meta),
                                           c10::scalarTypeToTypeMeta(c10::ScalarType::Bits8), c10::Device(c10::kMeta));
  impl->set_sizes_contiguous({});
  impl->set_python_dispatch(true);
  if (!impl->is_inference()) impl->set_version_counter(stand_ins_version);
  py::object made = own(THPVariable_Wrap(at::Tensor(std::move(impl)), reinterpret_cast<PyTypeObject*>(type.ptr())));
  if (PyObject_GenericSetAttr(made.ptr(), names[0], trace.ptr()) != 0 ||
      PyObject_GenericSetAttr(made.ptr(), names[1], variable.ptr()) != 0)
    own(nullptr);
  return made;
}

/// (dtype, whether they have dimensions), if all of a column's tensors agree on that; else None.
py::object common_kind(py::handle column) {
  std::optional<std::pair<c10::ScalarType, bool>> found;
  PyObject* const given = column.ptr();
  for (PyObject* each : entries_of(given)) {
    if (!is_tensor(each)) return py::none();
    const std::pair own_kind(THPVariable_Unpack(each).scalar_type(), THPVariable_Unpack(each).dim() > 0);
    if (found.value_or(own_kind) != own_kind) return py::none();
    found = own_kind;
  }
  return py::make_tuple(dtype_object(found.value().first), found.value().second);
}

/// Whether any item has one object in two of the columns.
bool has_twins(const py::list& columns, std::size_t items) {
  const std::span<PyObject*> all(PySequence_Fast_ITEMS(columns.ptr()), columns.size());
  for (std::size_t k = 0; k < all.size(); ++k) {
    const std::span<PyObject* const> a = entries_of(all[k]);
    for (std::size_t j = 0; j < k; ++j) {
      const std::span<PyObject* const> b = entries_of(all[j]);
      for (std::size_t i = 0; i < items; ++i) {
        if (a[i < a.size() ? i : 0] == b[i < b.size() ? i : 0]) return true;
      }
    }
  }
  return false;
}

/// Whether a tensor of the second columns shares memory with one of the first; with `among_first`, also whether two of
/// the first do.
bool shares_memory(const py::list& first, const py::list& second, bool among_first) {
  range_set ranges;
  for (const py::list* columns : {&first, &second}) {
    for (const py::handle column : *columns) {
      PyObject* const given = column.ptr();
      for (PyObject* each : entries_of(given)) {
        const footprint bytes = is_tensor(each) ? footprint_of(THPVariable_Unpack(each), 0, false) : footprint{};
        if (bytes.begin == bytes.end) continue;
        if ((columns == &second || among_first) && ranges.touches(bytes)) return true;
        if (columns == &first) ranges.add(bytes);
      }
    }
  }
  return false;
}

/// The shape of a step's result, from each parameter's shape or None.
py::tuple shape_after(std::size_t row, const py::tuple& shapes, py::handle integers, bool keeps_dimensions) {
  std::vector<layout> layouts(shapes.size());
  const shape numbers = integers.is_none() ? shape() : integers_from(integers);
  shaping step{all_operations().at(row), std::vector<const layout*>(shapes.size()),
               integers.is_none() ? nullptr : &numbers, keeps_dimensions};
  for (std::size_t k = 0; k < shapes.size(); ++k) {
    if (!shapes[k].is_none()) step.tensors[k] = &(layouts[k] = dense_layout(integers_from(shapes[k])));
  }
  try {
    return integers_object(step.result().sizes);
  } catch (const shape_error& problem) {
    refuse_shapes("", problem);
  }
}

}  // namespace

void define_tracing(py::module_& module) {
  module.def("shape_after", shape_after)
      .def("stand_in", stand_in)
      .def("stand_ins_version", [] { return stand_ins_version.current_version(); })
      .def("common_kind", common_kind)
      .def("has_twins", has_twins)
      .def("shares_memory", shares_memory);
}

}  // namespace eachwise::detail::binding
