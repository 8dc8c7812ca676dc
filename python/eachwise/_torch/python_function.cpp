// A direct call from Python. It skips the dispatcher, which would double its host time.
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/SafePyObject.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "python_objects.hpp"

namespace eachwise::detail::binding {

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

namespace {

py::object results_object(const operation& op, std::vector<at::Tensor>& results, const python_arguments& parsed) {
  if (op.results == returns::nothing) return parsed.self();
  py::object all = own(PyTuple_New(static_cast<Py_ssize_t>(results.size())));
  for (std::size_t i = 0; i < results.size(); ++i)
    PyTuple_SET_ITEM(all.ptr(), i, own(THPVariable_Wrap(std::move(results[i]))).release().ptr());
  return all;
}

outcome run_unlocked(list_call& call) {
  const py::gil_scoped_release unlocked;
  return run(call);
}

PyObject* call_operation(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  try {
    operation& op = *static_cast<operation*>(PyCapsule_GetPointer(self, nullptr));
    list_call call(op);
    const python_arguments parsed(call, values, positional, keywords);
    outcome done;
    if (is_watched() || (op.differentiable && torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr)) {
      done.declined = reason::mode;
    } else {
      call.declines_for =
          bit(reason::autograd) | bit(reason::subclass) | (op.aten_name.empty() ? bit(reason::device) : 0);
      done = run_unlocked(call);
    }
    if (done.declined != reason::none) {
      const char* why = reason_names[static_cast<int>(done.declined)];
      py::object whole =
          call_python("whole_call", py::make_tuple(op.name, why, parsed.positional(), parsed.by_keyword()));
      if (whole.ptr() != Py_NotImplemented) return whole.release().ptr();
      call.declines_for = 0;
      done = run_unlocked(call);
    }
    return results_object(op, done.results, parsed).release().ptr();
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

}  // namespace

void raise_in_python() {
  try {
    throw;
  } catch (const py::builtin_exception& raised) {
    raised.set_error();
  } catch (py::error_already_set& raised) {
    raised.restore();
  } catch (...) {
    torch::translate_exception_to_python(std::current_exception());
  }
}

py::object python_function(operation& op) {
  // Python keeps a pointer to this for as long as the function lives.
  auto* method =
      new PyMethodDef{op.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&call_operation)),
                      METH_FASTCALL | METH_KEYWORDS, nullptr};
  return own(PyCFunction_New(method, own(PyCapsule_New(&op, nullptr, nullptr)).ptr()));
}

}  // namespace eachwise::detail::binding
