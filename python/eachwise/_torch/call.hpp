// One call of an operation, from Python or from PyTorch's dispatcher.
#pragma once

#include <ATen/core/TensorBody.h>
#include <c10/core/Scalar.h>

#include "operation.hpp"

namespace eachwise::detail::binding {

struct argument {
  std::vector<const at::Tensor*> tensors;  ///< the caller keeps them alive
  std::vector<c10::Scalar> numbers;
  std::optional<u8> option;  ///< a flag or a ScalarType
  bool per_item = false;     ///< else there is one tensor or number, or none
  bool as_numbers = false;   ///< its 0-d tensors stand for numbers

  [[nodiscard]] const at::Tensor& tensor(std::size_t item) const { return *tensors[per_item ? item : 0]; }
  [[nodiscard]] const c10::Scalar& number(std::size_t item) const { return numbers[per_item ? item : 0]; }
  [[nodiscard]] std::size_t size() const { return tensors.size() + numbers.size(); }
};

struct list_call {
  explicit list_call(operation& called) : op(called), arguments(called.parameters.size()) {}

  operation& op;
  std::vector<argument> arguments;                   ///< one for each parameter
  std::vector<const at::Tensor*> python_subclasses;  ///< the tensors that only Python knows not to be plain, sorted
  bool below_autograd = false;

  /// Bits by reason: rather than hand an item over for one of these, decline the call.
  unsigned declines_for = 0;

  std::size_t items = 0;
  std::size_t leader = 0;  ///< the first list of tensors, which gives each item its shape and device

  /// "tensors1[17]"
  [[nodiscard]] std::string place(std::size_t k, std::size_t item) const;
};

struct outcome {
  reason declined = reason::none;  ///< if set, nothing was done
  std::vector<at::Tensor> results;
};

/// Call without Python's lock. Bad input raises before anything is written.
outcome run(list_call& call);

/// What a call would do.
struct explanation {
  struct group {
    std::string device;
    std::vector<c10::ScalarType> dtypes;
    std::size_t items = 0;
    i64 elements = 0;
    std::vector<engine::pass_report> passes;
  };
  std::vector<group> groups;
  std::vector<std::pair<std::size_t, reason>> handed_over;
};

/// While set on a thread, its calls are described here and not run.
explanation*& current_explanation();

}  // namespace eachwise::detail::binding
