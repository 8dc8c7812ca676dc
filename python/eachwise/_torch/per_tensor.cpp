#include "per_tensor.hpp"

#include <torch/csrc/DynamicTypes.h>

#include "python_objects.hpp"

namespace eachwise::detail::binding {
namespace {

py::object number_object(const c10::Scalar& number) {
  if (number.isBoolean()) return py::bool_(number.toBool());
  if (number.isFloatingPoint()) return own(PyFloat_FromDouble(number.toDouble()));
  if (number.isComplex())
    return own(PyComplex_FromDoubles(number.toComplexDouble().real(), number.toComplexDouble().imag()));
  return own(number.type() == c10::kUInt64 ? PyLong_FromUnsignedLongLong(number.toUInt64())
                                           : PyLong_FromLongLong(number.toLong()));
}

py::object option_object(const parameter& declared, u8 value) {
  return declared.has(takes_flag) ? py::bool_(value != 0) : dtype_object(static_cast<c10::ScalarType>(value));
}

/// A number of the same kind, which the per-tensor op treats as it would any other of that kind.
c10::Scalar stand_in(const parameter& declared, const kind& argument) {
  const double value = argument.special == kind::ordinary   ? 1
                       : argument.special == kind::negative ? -3
                                                            : declared.specials[argument.special - 1];
  if (argument.type == c10::kBool) return value != 0;
  if (c10::isIntegralType(argument.type, false)) return static_cast<int64_t>(value);
  return c10::isComplexType(argument.type) ? c10::Scalar(c10::complex<double>(value, 1)) : c10::Scalar(value);
}

}  // namespace

py::object call_python(const char* function, const py::object& arguments) {
  const py::object module = own(PyImport_ImportModule("eachwise._hand_over"));
  return own(PyObject_CallObject(own(PyObject_GetAttrString(module.ptr(), function)).ptr(), arguments.ptr()));
}

py::object dtype_object(c10::ScalarType type) {
  return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(torch::getTHPDtype(type)));
}

py::list item_objects(const list_call& call, std::size_t item) {
  py::list values;
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const argument& given = call.arguments[k];
    const parameter& declared = call.op.parameters[k];
    if (given.option) {
      values.append(option_object(declared, *given.option));
    } else if (!given.numbers.empty()) {
      values.append(number_object(given.number(item)));
    } else if (given.tensors.empty()) {
      values.append(py::none());
    } else if (given.as_numbers && !declared.has(holds_one_value)) {
      values.append(number_object(given.tensor(item).item()));
    } else {
      values.append(own(THPVariable_Wrap(given.tensor(item))));
    }
  }
  return values;
}

at::Tensor run_per_tensor(const list_call& call, std::size_t item) {
  const calling_pytorch scope;
  const py::list values = item_objects(call, item);
  const py::object result =
      call_python("per_tensor", py::make_tuple(call.op.name, call.place(call.leader, item), values));
  return !THPVariable_Check(result.ptr()) ? at::Tensor() : THPVariable_Unpack(result.ptr());
}

c10::ScalarType probe_result_dtype(const operation& op, const item_signature& signature, std::size_t item) {
  const calling_pytorch scope;
  py::list values;
  for (std::size_t k = 0; k < signature.arguments.size(); ++k) {
    const kind& argument = signature.arguments[k];
    const parameter& declared = op.parameters[k];
    if (argument.form == kind::absent) {
      values.append(py::none());
    } else if (argument.form == kind::option) {
      values.append(option_object(declared, argument.special));
    } else if (argument.rank == kind::number && !declared.has(holds_one_value)) {
      values.append(number_object(stand_in(declared, argument)));
    } else {
      values.append(py::make_tuple(dtype_object(argument.type), argument.rank == kind::dimensioned ? 1 : 0));
    }
  }
  const py::object result = call_python("probe", py::make_tuple(op.name, item, values));
  return reinterpret_cast<THPDtype*>(result.ptr())->scalar_type;
}

}  // namespace eachwise::detail::binding
