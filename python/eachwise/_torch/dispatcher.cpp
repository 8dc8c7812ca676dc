#include "dispatcher.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "call.hpp"

namespace eachwise::detail::binding {
namespace {

/// What each type in a schema needs of a parameter.
constexpr std::pair<std::string_view, unsigned> schema_types[] = {
    {"Tensor[]", takes_tensors}, {"Tensor", takes_tensor | takes_number_tensor},
    {"Tensor?", takes_tensor},   {"Scalar", takes_number},
    {"float", takes_number},     {"Scalar[]", takes_numbers},
    {"bool", takes_flag},        {"int?", takes_dtype},
};

/// Arguments beyond the table's must be optional, and calls that give one stay PyTorch's.
bool matches(const operation& op, const c10::FunctionSchema& schema) {
  if (schema.returns().size() != (op.results == returns::nothing ? 0 : 1)) return false;
  for (std::size_t k = 0; k < std::max(op.parameters.size(), schema.arguments().size()); ++k) {
    if (k >= schema.arguments().size()) {
      if (!op.parameters[k].otherwise) return false;
      continue;
    }
    const c10::Argument& declared = schema.arguments()[k];
    if (k >= op.parameters.size()) {
      if (declared.type()->kind() != c10::TypeKind::OptionalType) return false;
      continue;
    }
    const std::string type = declared.type()->str();
    const auto fits = [&](const auto& row) { return row.first == type && op.parameters[k].has(row.second); };
    if (!op.parameters[k].is_called(declared.name()) || std::ranges::none_of(schema_types, fits)) return false;
  }
  return true;
}

argument argument_from(const c10::IValue& value, const parameter& declared) {
  argument given;
  const auto add = [&](const c10::IValue& element) {
    if (element.isTensor()) {
      if (element.toTensor().defined() || given.per_item) given.tensors.push_back(&element.toTensor());
    } else if (declared.has(takes_flag | takes_dtype)) {
      given.option = static_cast<u8>(element.isBool() ? element.toBool() : element.toInt());
    } else {
      given.numbers.push_back(element.toScalar());
    }
  };
  if (value.isList()) {
    given.per_item = true;
    if (value.isTensorList()) given.tensors.reserve(value.toListRef().size());
    for (const c10::IValue& element : value.toListRef()) add(element);
  } else if (!value.isNone()) {
    add(value);
  }
  return given;
}

class list_kernel final : public c10::OperatorKernel {
 public:
  list_kernel(operation& op, c10::SafeKernelFunction stock, std::size_t arguments)
      : op_(op), stock_(std::move(stock)), arguments_(arguments) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) {
    const c10::ArrayRef<c10::IValue> given(stack->data() + stack->size() - arguments_, arguments_);
    list_call call(op_);
    call.below_autograd = true;
    outcome done;
    for (std::size_t k = 0; k < std::max(arguments_, op_.parameters.size()); ++k) {
      if (k < op_.parameters.size()) {
        call.arguments[k] =
            argument_from(k < arguments_ ? given[k] : c10::IValue(op_.parameters[k].otherwise), op_.parameters[k]);
      } else if (!given[k].isNone()) {
        done.declined = reason::strided;  // the only such argument so far is a memory format
      }
    }
    // Some of PyTorch's kernels accept an empty list, and some raise.
    if (call.arguments[0].size() == 0) return stock_.callBoxed(handle, keys, stack);
    // PyTorch's list kernels batch some dtypes that the engine lacks, such as complex numbers under exp.
    call.declines_for = bit(reason::dtype);
    if (done.declined == reason::none) done = run(call);
    if (done.declined != reason::none) {
      op_.items[static_cast<int>(done.declined)] += call.arguments[call.leader].size();
      return stock_.callBoxed(handle, keys, stack);
    }
    stack->resize(stack->size() - arguments_);
    if (op_.results != returns::nothing) stack->emplace_back(std::move(done.results));
  }

 private:
  operation& op_;
  c10::SafeKernelFunction stock_;
  std::size_t arguments_;
};

/// PyTorch warns once that a kernel is being overridden, which here is the point.
struct silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

torch::Library* overrides = nullptr;  // not destroyed at exit, when the dispatcher may be gone

}  // namespace

std::vector<std::string> override_kernels(bool on_cpu_too) {
  restore_kernels();
  silence quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  std::vector<std::string> served;
  for (operation* op : all_operations()) {
    for (std::string_view rest = op->overloads; !rest.empty();) {
      const std::string overload(rest.substr(0, rest.find(' ')));
      rest.remove_prefix(std::min(overload.size() + 1, rest.size()));
      const auto handle =
          c10::Dispatcher::singleton().findSchema({"aten::" + op->aten_name, overload == "default" ? "" : overload});
      if (!handle || !matches(*op, handle->schema())) continue;
      served.push_back(op->aten_name + (overload == "default" ? "" : "." + overload));
      for (const c10::DispatchKey key : {c10::DispatchKey::CUDA, c10::DispatchKey::CPU}) {
        if ((key == c10::DispatchKey::CPU && !on_cpu_too) || !handle->hasComputedKernelForDispatchKey(key)) continue;
        auto kernel = std::make_unique<list_kernel>(*op, handle->getComputedKernelForDispatchKey(key),
                                                    handle->schema().arguments().size());
        library->impl(served.back().c_str(),
                      torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
      }
    }
  }
  overrides = library.release();
  return served;
}

void restore_kernels() { delete std::exchange(overrides, nullptr); }

}  // namespace eachwise::detail::binding
