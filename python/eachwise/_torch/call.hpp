// One call of an operation, from Python or from PyTorch's dispatcher.
#pragma once

#include <ATen/core/TensorBody.h>
#include <c10/core/Scalar.h>

#include "operation.hpp"

namespace eachwise::detail::binding {

struct argument {
  c10::SmallVector<const at::Tensor*, 2> tensors;  ///< the caller keeps them alive
  c10::SmallVector<c10::Scalar, 1> numbers;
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
  by_argument<argument> arguments;                   ///< one for each parameter
  std::vector<const at::Tensor*> python_subclasses;  ///< the tensors that only Python knows not to be plain, sorted
  bool below_autograd = false;

  /// Bits by reason: rather than hand an item over for one of these, decline the call.
  unsigned declines_for = 0;

  /// If set, every item is handed over for this reason.
  reason hands_over = reason::none;

  /// Bits by result: where one group has all items, give this one's values as a 1-D tensor.
  u64 stacks = 0;

  std::size_t items = 0;
  std::size_t leader = 0;  ///< the first list of tensors, which gives each item its shape and device

  /// "tensors1[17]"
  [[nodiscard]] std::string place(std::size_t k, std::size_t item) const;
};

struct outcome {
  reason declined = reason::none;   ///< if set, nothing was done
  std::vector<at::Tensor> results;  ///< all items' first, then all their second, and so on
  u64 stacked = 0;                  ///< bits by result: it is one tensor, in its first item's place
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
