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

py::object tensors_object(std::span<at::Tensor> tensors) {
  py::object all = own(PyTuple_New(static_cast<Py_ssize_t>(tensors.size())));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    PyTuple_SET_ITEM(all.ptr(), i, own(THPVariable_Wrap(std::move(tensors[i]))).release().ptr());
  }
  return all;
}

outcome run_from_python(list_call& call) {
  if (call.hands_over == reason::none &&
      (is_watched() || (call.op.differentiable && torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr))) {
    return {reason::mode, {}};
  }
  const py::gil_scoped_release unlocked;
  return run(call);
}

namespace {

PyObject* call_operation(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  try {
    operation& op = *static_cast<operation*>(PyCapsule_GetPointer(self, nullptr));
    list_call call(op);
    const python_arguments parsed(call, values, positional, keywords);
    call.declines_for =
        bit(reason::autograd) | bit(reason::subclass) | (op.aten_name.empty() ? bit(reason::device) : 0);
    outcome done = run_from_python(call);
    if (done.declined != reason::none) {
      const char* why = reason_names[static_cast<int>(done.declined)];
      py::object whole =
          call_python("whole_call", py::make_tuple(op.name, why, parsed.positional(), parsed.by_keyword()));
      if (whole.ptr() != Py_NotImplemented) return whole.release().ptr();
      call.declines_for = 0;
      // An item that is written under autograd may make a later one need it too.
      if (done.declined == reason::mode || (done.declined == reason::autograd && op.results == returns::nothing)) {
        call.hands_over = done.declined;
      }
      done = run_from_python(call);
    }
    return (op.results == returns::nothing ? parsed.self() : tensors_object(done.results)).inc_ref().ptr();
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
