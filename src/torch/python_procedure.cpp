// A procedure whose record is Python's. A direct call skips the dispatcher, which would double its host time.
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/SafePyObject.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "dispatcher.hpp"
#include "python.hpp"

namespace eachwise::detail::binding {
namespace {

py::object number_object(const c10::Scalar& number) {
  if (number.isBoolean()) return py::bool_(number.toBool());
  if (number.isFloatingPoint()) return py::float_(number.toDouble());
  if (number.isComplex())
    return own(PyComplex_FromDoubles(number.toComplexDouble().real(), number.toComplexDouble().imag()));
  return number.type() == c10::kUInt64 ? py::int_(number.toUInt64()) : py::int_(number.toLong());
}

py::object option_object(const parameter& declared, u8 value) {
  return declared.has(takes_flag) ? py::bool_(value != 0) : dtype_object(static_cast<c10::ScalarType>(value));
}

/// A tensor as (dtype, whether it has dimensions), and a number as one that PyTorch treats as any of its kind.
py::object kind_object(const parameter& declared, const kind& input) {
  if (input.form == kind::absent) return py::none();
  if (input.form == kind::integers) return py::ellipsis();
  if (input.form == kind::option) return option_object(declared, input.grade);
  if (input.rank != kind::number || declared.has(holds_one_value))
    return py::make_tuple(dtype_object(torch_dtype(input.type)), input.rank == kind::dimensioned);
  const double value = example_of(declared, input.grade);
  const category sort = facts(input.type).kind;
  if (input.type == dtype::boolean) return py::bool_(value != 0);
  if (sort < category::floating) return py::int_(static_cast<i64>(value));
  return sort == category::complex ? number_object(c10::complex<double>(value, 1)) : py::float_(value);
}

dtype dtype_from(py::handle type) {
  const std::optional<dtype> known = engine_dtype(reinterpret_cast<THPDtype*>(type.ptr())->scalar_type);
  if (!known) throw unsupported("dtype");
  return *known;
}

/// From a `TypedStep` of _trace/kinds.py.
step step_from(const py::tuple& typed) {
  step made{&all_operations().at(typed[0].cast<std::size_t>()),
            {},
            dtype_from(typed[2]),
            dtype_from(typed[3]),
            typed[4].cast<bool>(),
            typed[5].cast<u32>(),
            typed[6].cast<bool>()};
  for (const py::handle each : typed[1]) {
    step::argument& given = made.arguments.emplace_back();
    if (py::isinstance<py::int_>(each)) given = {step::argument::variable, each.cast<double>()};
    if (py::isinstance<py::tuple>(each)) {
      const auto number = each.cast<py::tuple>();
      given = {step::argument::number, number[0].cast<double>(), dtype_from(number[1])};
    }
  }
  return made;
}

class python_procedure final : public tensor_procedure {
 public:
  python_procedure(std::string name, std::vector<parameter> inputs, py::object script)
      : tensor_procedure(std::move(name), std::move(inputs)), script_(std::move(script)) {}

  /// Gives the results, each a tuple of tensors or one tensor; or the reason why it did nothing.
  py::object call(const py::list& values, std::size_t items, unsigned declines_for, bool only_checks) {
    list_call call(*this);
    const python_arguments parsed(call, values, items);
    call.declines_for = declines_for;
    call.only_checks = only_checks;
    if (is_watched() || (is_differentiable && torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr))
      call.hands_over = reason::mode;
    outcome done = [&] {
      const py::gil_scoped_release unlocked;
      return run(call);
    }();
    if (done.declined != reason::none) return py::str(reason_names[static_cast<int>(done.declined)]);
    if (has(totals)) return tensors_object(done.results);
    py::tuple all(done.results.size() / call.items);
    for (std::size_t r = 0; r < all.size(); ++r) {
      const std::span<at::Tensor> each(&done.results[r * call.items], call.items);
      all[r] = (done.stacked >> r & 1) != 0 ? own(THPVariable_Wrap(std::move(each[0]))) : tensors_object(each);
    }
    return std::move(all);
  }

  void run_in_pytorch(const list_call& call, std::size_t item, at::Tensor* found) const override {
    const py::gil_scoped_acquire locked;
    py::list values;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const argument& given = call.arguments[k];
      if (given.option) {
        values.append(option_object(inputs[k], *given.option));
      } else if (!given.integers.empty()) {
        const py::tuple integers = integers_object(given.integers_of(item));
        values.append(given.is_integer ? py::object(integers[0]) : py::object(integers));
      } else if (given.tensors.empty()) {
        values.append(given.numbers.empty() ? py::none() : number_object(given.number(item)));
      } else if (given.as_numbers && !inputs[k].has(holds_one_value)) {
        values.append(number_object(given.tensor(item).item()));
      } else {
        values.append(own(THPVariable_Wrap(given.tensor(item))));
      }
    }
    const py::list made = own(PyObject_CallMethod(script_.ptr(), "replay", "nO", item, values.ptr()));
    for (std::size_t r = 0; r < results; ++r) found[r * call.items] = THPVariable_Unpack(made[r].ptr());
  }

 protected:
  [[nodiscard]] std::optional<record> record_for(const item_signature& signature, std::size_t item) const override {
    const py::gil_scoped_acquire locked;
    py::list kinds;
    for (std::size_t k = 0; k < inputs.size(); ++k) kinds.append(kind_object(inputs[k], signature.inputs[k]));
    py::object zero_dims = py::none();
    if (signature.zero_dims) zero_dims = integers_object({signature.zero_dims->begin(), signature.zero_dims->end()});
    const py::object answer = own(
        PyObject_CallMethod(script_.ptr(), "typed", "nOiO", item, kinds.ptr(), int{signature.on_gpu}, zero_dims.ptr()));
    if (answer.is_none()) return std::nullopt;
    const py::tuple typed = answer;
    record made{{}, {}, typed[2].cast<bool>(), typed[3].cast<bool>(), typed[4].cast<bool>(), typed[5].cast<bool>()};
    made.is_rough = typed[6].cast<bool>();
    try {
      for (const py::handle each : typed[0]) made.steps.push_back(step_from(each.cast<py::tuple>()));
    } catch (const unsupported&) {
      return std::nullopt;
    }
    for (const py::handle each : typed[1]) made.results.push_back(each.cast<u32>());
    return made;
  }

 private:
  py::object script_;
};

/// Each input is (names, traits, the row and position of the parameter whose specials and default it has, or -1).
python_procedure* make_procedure(std::string name, const py::list& inputs, py::object script, std::size_t results,
                                 u64 stacks, u64 traits, bool is_traced, bool is_differentiable, bool needs_shapes) {
  std::vector<parameter> described;
  for (const py::handle each : inputs) {
    const auto input = each.cast<py::tuple>();
    const int row = input[2].cast<int>();
    described.push_back(row < 0 ? parameter{} : all_operations().at(row).parameters.at(input[3].cast<std::size_t>()));
    described.back().names = input[0].cast<std::string>();
    described.back().traits = input[1].cast<u64>();
  }
  auto* const made = new python_procedure(std::move(name), std::move(described), std::move(script));
  made->results = results;
  made->stacks = stacks;
  made->traits = traits;
  made->is_traced = is_traced;
  made->needs_shapes = needs_shapes;
  made->is_differentiable = is_differentiable;
  return made;
}

/// Takes (procedure, operator, overload) for each one to serve.
py::list enable(const py::list& overloads, bool on_cpu_too) {
  std::vector<overload> wanted;
  for (const py::handle each : overloads) {
    const auto row = each.cast<py::tuple>();
    wanted.push_back({row[0].cast<python_procedure*>(), row[1].cast<std::string>(), row[2].cast<std::string>()});
  }
  py::list served;
  for (const std::string& name : override_kernels(wanted, on_cpu_too)) served.append(name);
  return served;
}

}  // namespace

bool is_watched() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  if ((included.raw_repr() & ~c10::default_included_set.raw_repr()) != 0) return true;
  if (!at::impl::torch_function_mode_enabled()) return false;
  for (i64 i = 0; i < at::impl::PythonTorchFunctionTLS::stack_len(); ++i) {
    // The mode behind torch.set_default_device only concerns functions that create tensors.
    const auto& mode = at::impl::PythonTorchFunctionTLS::get_stack_at(i);
    if (std::string_view(Py_TYPE(mode->ptr(&mode->pyinterpreter()))->tp_name) != "DeviceContext") return true;
  }
  return false;
}

py::object dtype_object(c10::ScalarType type) {
  return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(torch::getTHPDtype(type)));
}

py::tuple tensors_object(std::span<at::Tensor> tensors) {
  py::tuple all(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    PyTuple_SET_ITEM(all.ptr(), i, own(THPVariable_Wrap(std::move(tensors[i]))).release().ptr());
  return all;
}

void define_procedures(py::module_& module) {
  py::class_<python_procedure>(module, "Procedure", py::module_local())
      .def(py::init(&make_procedure))
      .def("call", &python_procedure::call);
  module.def("is_watched", is_watched).def("enable", enable).def("disable", restore_kernels);
}

}  // namespace eachwise::detail::binding
