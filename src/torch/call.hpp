// One call of a procedure, from Python or from PyTorch's dispatcher.
#pragma once

#include <ATen/core/TensorBody.h>
#include <c10/core/Scalar.h>

#include "call/prepared_call.hpp"

namespace eachwise::detail::binding {

using namespace engine;

std::optional<dtype> engine_dtype(c10::ScalarType type);
c10::ScalarType torch_dtype(dtype type);

struct list_call;

/// A procedure on tensors, whose items PyTorch can take over.
class tensor_procedure : public procedure {
 public:
  using procedure::procedure;

  /// Has PyTorch do one item, and puts its results at `results`, call.items apart.
  virtual void run_in_pytorch(const list_call& call, std::size_t item, at::Tensor* results) const = 0;

  std::size_t results = 0;         ///< for each item
  u64 stacks = 0;                  ///< bits by result: where one group has all items, give its values as a 1-D tensor
  u64 traits = 0;                  ///< of a list operation's row
  bool is_traced = false;          ///< it has several steps, and its inputs may have any shapes and dtypes
  bool needs_shapes = false;       ///< it has views, or names dimensions
  bool is_differentiable = false;  ///< forward-mode AD must see it

  [[nodiscard]] bool has(u64 any_of) const { return (traits & any_of) != 0; }
};

struct argument {
  c10::SmallVector<const at::Tensor*, 2> tensors;  ///< the caller keeps them alive
  c10::SmallVector<c10::Scalar, 1> numbers;
  std::vector<shape> integers;  ///< one list for all items, or one for each
  bool is_integer = false;      ///< each was given as a number, and not as a list
  std::optional<u8> option;     ///< a flag or a ScalarType
  bool per_item = false;        ///< else there is one tensor or number, or none
  bool as_numbers = false;      ///< its 0-d tensors stand for numbers

  [[nodiscard]] const at::Tensor& tensor(std::size_t item) const { return *tensors[per_item ? item : 0]; }
  [[nodiscard]] const c10::Scalar& number(std::size_t item) const { return numbers[per_item ? item : 0]; }
  [[nodiscard]] const shape& integers_of(std::size_t item) const { return integers[integers.size() == 1 ? 0 : item]; }
  [[nodiscard]] std::size_t size() const { return tensors.size() + numbers.size(); }
};

/// Something for each argument of a call. Allocations are a good part of a short call's time.
template <class T>
using by_argument = c10::SmallVector<T, 16>;

struct list_call {
  explicit list_call(tensor_procedure& called) : called(called), arguments(called.inputs.size()) {}

  tensor_procedure& called;
  by_argument<argument> arguments;                   ///< one for each input
  std::vector<const at::Tensor*> python_subclasses;  ///< the tensors that only Python knows not to be plain, sorted
  bool below_autograd = false;
  bool is_shaped = called.needs_shapes;  ///< see `item_signature`
  bool only_checks = false;              ///< it raises what a run would raise before it writes, and does nothing

  /// Bits by reason: rather than hand an item over for one of these, decline the call.
  unsigned declines_for = 0;

  /// If set, every item is handed over for this reason.
  reason hands_over = reason::none;

  std::size_t items = 0;
  std::size_t leader = 0;  ///< the list of tensors that gives each item its shape and device

  /// "tensors1[17]"
  [[nodiscard]] std::string place(std::size_t k, std::size_t item) const;
};

struct outcome {
  reason declined = reason::none;   ///< if set, nothing was done
  std::vector<at::Tensor> results;  ///< all items' first, then all their second, and so on; or a total's few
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
    std::vector<pass_report> passes;
  };
  std::vector<group> groups;
  std::vector<std::pair<std::size_t, reason>> handed_over;
};

/// While set on a thread, its calls are described here and not run.
explanation*& current_explanation();

}  // namespace eachwise::detail::binding
