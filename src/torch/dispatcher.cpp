#include "dispatcher.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "call.hpp"

namespace eachwise::detail::binding {
namespace {

using tensor_list = at::TensorList;
using one_tensor = const at::Tensor&;
using maybe_tensor = const std::optional<at::Tensor>&;
using one_number = const c10::Scalar&;
using number_list = c10::ArrayRef<c10::Scalar>;

// Each C++ type of an argument: its spelling in a schema, what it needs of a parameter, and how it is read.
template <class T>
constexpr std::pair<std::string_view, u64> schema_type{"Tensor", takes_tensor | takes_number_tensor};
template <>
constexpr std::pair<std::string_view, u64> schema_type<tensor_list>{"Tensor[]", takes_tensors};
template <>
constexpr std::pair<std::string_view, u64> schema_type<maybe_tensor>{"Tensor?", takes_tensor};
template <>
constexpr std::pair<std::string_view, u64> schema_type<one_number>{"Scalar", takes_number};
template <>
constexpr std::pair<std::string_view, u64> schema_type<double>{"float", takes_number};
template <>
constexpr std::pair<std::string_view, u64> schema_type<number_list>{"Scalar[]", takes_numbers};
template <>
constexpr std::pair<std::string_view, u64> schema_type<bool>{"bool", takes_flag};
template <>
constexpr std::pair<std::string_view, u64> schema_type<std::optional<c10::ScalarType>>{"int?", takes_dtype};
template <>
constexpr std::pair<std::string_view, u64> schema_type<std::optional<c10::MemoryFormat>>{"int?",
                                                                                         0};  // not in the table

void read_argument(argument& to, tensor_list tensors) {
  to.per_item = true;
  to.tensors.resize_for_overwrite(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) to.tensors[i] = &tensors[i];
}
void read_argument(argument& to, number_list numbers) {
  to.per_item = true;
  to.numbers.assign(numbers.begin(), numbers.end());
}
void read_argument(argument& to, one_tensor tensor) { to.tensors.push_back(&tensor); }
void read_argument(argument& to, maybe_tensor tensor) {
  if (tensor && tensor->defined()) read_argument(to, *tensor);
}
void read_argument(argument& to, one_number number) { to.numbers.push_back(number); }
void read_argument(argument& to, double number) { to.numbers.emplace_back(number); }
void read_argument(argument& to, bool flag) { to.option = flag; }
template <one_of<c10::ScalarType, c10::MemoryFormat> T>
void read_argument(argument& to, std::optional<T> option) {
  if (option) to.option = static_cast<u8>(*option);
}

/// Runs a call whose first `given` arguments are read. If it gives nothing, the call is PyTorch's.
std::optional<std::vector<at::Tensor>> serve(list_call& call, std::size_t given) {
  // Some of PyTorch's kernels accept an empty list, and some raise.
  if (call.arguments[0].size() == 0) return std::nullopt;
  for (; call.arguments.size() > call.called.inputs.size(); call.arguments.pop_back()) {
    if (call.arguments.back().option) return std::nullopt;
  }
  for (std::size_t k = given; k < call.arguments.size(); ++k)
    call.arguments[k].numbers.emplace_back(static_cast<int64_t>(call.called.inputs[k].otherwise.value_or(0)));
  call.below_autograd = true;
  // PyTorch's list kernels batch some dtypes that the engine lacks, such as complex numbers under exp.
  call.declines_for = bit(reason::dtype);
  outcome done = run(call);
  if (done.declined == reason::none) return std::move(done.results);
  call.called.counted.items[static_cast<int>(done.declined)] += call.items;
  return std::nullopt;
}

/// With PyTorch's own C++ signature, since boxing a list costs more for each tensor than all the rest of a call.
template <class Result, class... A>
torch::CppFunction list_kernel(tensor_procedure& op, c10::SafeKernelFunction stock) {
  return torch::CppFunction([&op, stock = std::move(stock)](c10::DispatchKeySet keys, A... values) -> Result {
    list_call call(op);
    if (sizeof...(A) > call.arguments.size()) call.arguments.resize(sizeof...(A));
    std::size_t k = 0;
    (read_argument(call.arguments[k++], values), ...);
    std::optional<std::vector<at::Tensor>> results = serve(call, sizeof...(A));
    if (!results) {
      c10::Stack stack{c10::IValue(values)...};
      stock.callBoxed(stock.opHandle(), keys, &stack);
      if (!stack.empty()) results = stack.back().toTensorVector();
    }
    if constexpr (!std::is_void_v<Result>) return std::move(results).value();
  });
}

struct kernel_type {
  bool returns_list;
  std::vector<std::pair<std::string_view, u64>> arguments;
  torch::CppFunction (*make)(tensor_procedure&, c10::SafeKernelFunction);

  [[nodiscard]] bool fits(const tensor_procedure& op, const c10::FunctionSchema& schema) const {
    if (returns_list != (op.results != 0) || schema.returns().size() != (returns_list ? 1 : 0) ||
        schema.arguments().size() != arguments.size() ||
        arguments.size() > op.inputs.size() + (arguments.back().second == 0 ? 1 : 0)) {
      return false;
    }
    for (std::size_t k = 0; k < op.inputs.size(); ++k) {
      const parameter& declared = op.inputs[k];
      if (k >= arguments.size()
              ? !declared.otherwise
              : schema.arguments()[k].type()->str() != arguments[k].first || !declared.has(arguments[k].second) ||
                    concat(" ", declared.names, " ").find(concat(" ", schema.arguments()[k].name(), " ")) ==
                        std::string::npos) {
        return false;
      }
    }
    return true;
  }
};

class kernel_types {
 public:
  kernel_types() {
    both<tensor_list>();
    both<tensor_list, one_number>();
    both<tensor_list, number_list>();
    both<tensor_list, tensor_list>();
    both<tensor_list, one_tensor>();
    both<tensor_list, one_tensor, one_number>();
    both<tensor_list, tensor_list, one_number>();
    both<tensor_list, tensor_list, number_list>();
    both<tensor_list, tensor_list, tensor_list>();
    both<tensor_list, tensor_list, tensor_list, one_number>();
    both<tensor_list, tensor_list, tensor_list, number_list>();
    both<tensor_list, tensor_list, tensor_list, one_tensor>();
    add<new_list, one_number, tensor_list>();
    add<new_list, tensor_list, one_number, std::optional<c10::ScalarType>>();
    add<new_list, tensor_list, std::optional<c10::MemoryFormat>>();
    add<void, tensor_list, tensor_list, bool>();
    add<void, tensor_list, at::Tensor&, one_tensor>();
    optimizers<double>();
    optimizers<one_tensor>();
  }

  [[nodiscard]] const kernel_type* find(const tensor_procedure& op, const c10::FunctionSchema& schema) const {
    const auto found = std::ranges::find_if(all_, [&](const kernel_type& type) { return type.fits(op, schema); });
    return found == all_.end() ? nullptr : &*found;
  }

 private:
  using new_list = std::vector<at::Tensor>;

  template <class Result, class... A>
  void add() {
    all_.push_back({!std::is_void_v<Result>, {schema_type<A>...}, &list_kernel<Result, A...>});
  }

  template <class... A>
  void both() {
    add<void, A...>();
    add<new_list, A...>();
  }

  template <class Rate>
  void optimizers() {
    using list = tensor_list;
    add<void, list, list, list, list, list, list, Rate, double, double, double, double, bool, bool, maybe_tensor,
        maybe_tensor>();
    add<void, list, list, list, double, double, Rate, double, bool, bool, bool, maybe_tensor, maybe_tensor>();
    add<void, list, list, list, list, Rate, double, double, double, bool, maybe_tensor, maybe_tensor>();
  }

  std::vector<kernel_type> all_;
};

/// PyTorch warns once that a kernel is being overridden, which here is the point.
struct silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

torch::Library* overrides = nullptr;  // not destroyed at exit, when the dispatcher may be gone

}  // namespace

std::vector<std::string> override_kernels(const std::vector<overload>& wanted, bool on_cpu_too) {
  restore_kernels();
  silence quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  const kernel_types types;
  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  std::vector<std::string> served;
  for (const auto& [op, name, variant] : wanted) {
    const auto handle = c10::Dispatcher::singleton().findSchema({"aten::" + name, variant});
    const kernel_type* type = handle ? types.find(*op, handle->schema()) : nullptr;
    if (type == nullptr) continue;
    served.push_back(concat(name, variant.empty() ? "" : ".", variant));
    for (const c10::DispatchKey key : {c10::DispatchKey::CUDA, c10::DispatchKey::CPU}) {
      if ((key == c10::DispatchKey::CPU && !on_cpu_too) || !handle->hasComputedKernelForDispatchKey(key)) continue;
      try {
        library->impl(served.back().c_str(),
                      torch::dispatch(key, type->make(*op, handle->getComputedKernelForDispatchKey(key))));
      } catch (const c10::Error&) {
        served.pop_back();  // the same schema, with other C++ types
        break;
      }
    }
  }
  overrides = library.release();
  return served;
}

void restore_kernels() { delete std::exchange(overrides, nullptr); }

}  // namespace eachwise::detail::binding
