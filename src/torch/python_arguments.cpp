#include <torch/csrc/Dtype.h>

#include <algorithm>
#include <eachwise/plan/checks.hpp>

#include "python.hpp"

namespace eachwise::detail::binding {
namespace {

std::optional<c10::Scalar> builtin_number(PyObject* value) {
  if (PyFloat_Check(value)) return PyFloat_AS_DOUBLE(value);
  if (PyBool_Check(value)) return value == Py_True;
  if (PyComplex_Check(value)) return c10::complex<double>(PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value));
  if (!PyLong_Check(value)) return std::nullopt;
  int overflow = 0;
  const int64_t whole = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow == 0) return whole;
  const uint64_t large = PyLong_AsUnsignedLongLong(value);
  if (PyErr_Occurred() != nullptr) own(nullptr);
  return large;
}

std::optional<c10::Scalar> number_from(PyObject* value) {
  if (auto number = builtin_number(value)) return number;
  const std::string_view type = Py_TYPE(value)->tp_name;
  if (!type.starts_with("numpy.") || type == "numpy.ndarray" || PyObject_HasAttrString(value, "item") == 0)
    return std::nullopt;
  return builtin_number(own(PyObject_CallMethod(value, "item", nullptr)).ptr());
}

std::string expectation(const parameter& declared) {
  constexpr std::pair<u64, const char*> words[] = {
      {takes_tensors, "a list of tensors"}, {takes_tensor, "a 0-d tensor"},        {takes_number, "a number"},
      {takes_numbers, "a list of numbers"}, {takes_number_tensor, "a 1-D tensor"}, {takes_flag, "a bool"},
      {takes_dtype, "a torch.dtype"}};
  std::string text;
  for (const auto& [trait, word] : words) {
    if (declared.has(trait)) text += concat(text.empty() ? "" : " or ", word);
  }
  return text;
}

/// An endless iterator is refused at the limit, and does not fill the memory.
py::object items_of(const list_call& call, PyObject* iterable) {
  if (PyTuple_CheckExact(iterable) || PyList_CheckExact(iterable)) {
    check_item_count(call.called.name.c_str(), PySequence_Fast_GET_SIZE(iterable));
    return own(PySequence_Tuple(iterable));
  }
  const py::object iterator = own(PyObject_GetIter(iterable));
  const py::object items = own(PyList_New(0));
  while (PyObject* next = PyIter_Next(iterator.ptr())) {
    if (PyList_Append(items.ptr(), own(next).ptr()) != 0) break;
    check_item_count(call.called.name.c_str(), PyList_GET_SIZE(items.ptr()));
  }
  return own(PyErr_Occurred() == nullptr ? PyList_AsTuple(items.ptr()) : nullptr);
}

[[noreturn]] void refuse_call(const list_call& call, const std::string& problem) {
  throw py::type_error(concat(call.called.name, ": ", problem));
}

}  // namespace

shape integers_from(py::handle value) {
  if (PyLong_Check(value.ptr())) return {value.cast<i64>()};
  shape all;
  for (const py::handle each : value) all.push_back(each.cast<i64>());
  return all;
}

py::tuple integers_object(const shape& integers) {
  py::tuple all(integers.size());
  for (std::size_t k = 0; k < integers.size(); ++k) all[k] = integers[k];
  return all;
}

python_arguments::python_arguments(list_call& call, const py::list& values, std::size_t items) : call_(call) {
  if (values.size() != call.arguments.size()) refuse_call(call, concat("takes ", call.arguments.size(), " inputs"));
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    py::object& value = kept_.emplace_back(values[k]);
    read(k, value);
    if (!value.is(values[k])) values[k] = value;
  }
  const auto is_list = [](const argument& given) { return given.per_item; };
  const auto* first_list = std::ranges::find_if(call.arguments, is_list);
  if (!call.called.is_traced && (first_list == call.arguments.end() || !first_list->numbers.empty()))
    refuse_call(call, "one of the arguments must be a list of tensors");
  // A trace's single tensor is every item's own operand, unless it is only a value that they all read.
  for (std::size_t k = 0; k < call.arguments.size() && call.called.is_traced; ++k) {
    argument& given = call.arguments[k];
    if (given.per_item || given.tensors.empty() || call.called.inputs[k].has(holds_one_value)) continue;
    const bool must_lead = k == 0 && std::ranges::none_of(call.arguments, [](const argument& each) {
                             return each.per_item && each.numbers.empty();
                           });
    given.per_item = must_lead || given.tensors[0]->dim() > 0 || call.called.inputs[k].has(is_written);
    if (given.per_item) given.tensors.assign(items, given.tensors[0]);
  }
  std::ranges::sort(call.python_subclasses);
}

void python_arguments::refuse_type(const std::string& place, const std::string& expected, PyObject* value) const {
  refuse_call(call_, concat(place, " must be ", expected, ", not ", Py_TYPE(value)->tp_name));
}

void python_arguments::add_tensor(argument& given, PyObject* tensor) {
  given.tensors.push_back(&THPVariable_Unpack(tensor));
  if (THPVariable_CheckExact(tensor)) return;
  // A subclass that has switched its overrides off, as subclasses of Parameter have, is as good as a plain tensor.
  const py::object hook =
      own(PyObject_GetAttrString(reinterpret_cast<PyObject*>(Py_TYPE(tensor)), "__torch_function__"));
  if (!PyCFunction_Check(hook.ptr())) call_.python_subclasses.push_back(given.tensors.back());
}

void python_arguments::read(std::size_t k, py::object& value) {
  const parameter& declared = call_.called.inputs[k];
  argument& given = call_.arguments[k];
  PyObject* object = value.ptr();
  if (object == Py_None && declared.has(may_be_absent)) return;
  if (declared.has(takes_integers)) {
    // A plain tuple has an entry for each item.
    for (const py::handle each : PyTuple_CheckExact(object) ? py::tuple(value) : py::make_tuple(value)) {
      given.integers.push_back(integers_from(each));
      given.is_integer = PyLong_Check(each.ptr());
    }
  } else if (declared.has(takes_flag) && PyBool_Check(object)) {
    given.option = object == Py_True;
  } else if (declared.has(takes_dtype) && THPDtype_Check(object)) {
    given.option = static_cast<u8>(reinterpret_cast<THPDtype*>(object)->scalar_type);
  } else if (Py_TYPE(object) == gradient_list::type) {
    given.per_item = true;
    for (const at::Tensor& each : value.cast<const gradient_list&>().tensors) given.tensors.push_back(&each);
  } else if (declared.has(takes_number) && PyFloat_CheckExact(object)) {
    given.numbers.emplace_back(PyFloat_AS_DOUBLE(object));
  } else if (is_tensor(object)) {
    const bool stands_for_number = declared.has(takes_number) && THPVariable_Unpack(object).dim() == 0;
    if (!stands_for_number && !declared.has(takes_tensor | takes_number_tensor))
      refuse_type(call_.place(k, 0), expectation(declared), object);
    given.as_numbers = stands_for_number && !declared.has(takes_tensor);
    add_tensor(given, object);
  } else if (const auto number = declared.has(takes_number) ? number_from(object) : std::nullopt) {
    given.numbers.push_back(*number);
  } else if (declared.has(takes_tensors | takes_numbers) && !PyUnicode_Check(object) && !PyBytes_Check(object) &&
             (Py_TYPE(object)->tp_iter != nullptr || PySequence_Check(object) != 0)) {
    read_list(k, value);
  } else {
    refuse_type(call_.place(k, 0), expectation(declared), object);
  }
}

void python_arguments::read_list(std::size_t k, py::object& value) {
  const parameter& declared = call_.called.inputs[k];
  argument& given = call_.arguments[k];
  value = items_of(call_, value.ptr());
  const std::span<PyObject*> items(PySequence_Fast_ITEMS(value.ptr()), PyTuple_GET_SIZE(value.ptr()));
  given.per_item = true;

  // The usual list takes one pass.
  given.as_numbers = !declared.has(takes_tensors);
  given.tensors.resize_for_overwrite(items.size());
  std::size_t plain = 0;
  for (; plain < items.size() && THPVariable_CheckExact(items[plain]); ++plain)
    given.tensors[plain] = &THPVariable_Unpack(items[plain]);
  if (plain == items.size()) return;
  given = {.per_item = true};

  const bool all_tensors = std::ranges::all_of(items, [](PyObject* each) { return is_tensor(each); });
  if (all_tensors || !declared.has(takes_numbers)) {
    given.as_numbers = !declared.has(takes_tensors);
    given.tensors.reserve(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (!all_tensors && !is_tensor(items[i])) refuse_type(call_.place(k, i), "a tensor", items[i]);
      add_tensor(given, items[i]);
    }
    return;
  }
  const auto is_array = [](PyObject* item) { return is_tensor(item) && THPVariable_Unpack(item).dim() != 0; };
  const bool meant_as_tensors = declared.has(takes_tensors) && std::ranges::any_of(items, is_array);
  given.numbers.reserve(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (meant_as_tensors) {
      if (!is_tensor(items[i])) refuse_type(call_.place(k, i), "a tensor", items[i]);
      continue;
    }
    const auto number =
        is_tensor(items[i]) && !is_array(items[i]) ? THPVariable_Unpack(items[i]).item() : number_from(items[i]);
    if (!number)
      refuse_type(call_.place(k, i), declared.has(takes_tensors) ? "a tensor or a number" : "a number", items[i]);
    given.numbers.push_back(*number);
  }
}

}  // namespace eachwise::detail::binding
