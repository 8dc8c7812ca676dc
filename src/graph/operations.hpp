// The table of operations: PyTorch's functions, each with its parameters and its formula. List operations, fused
// functions and optimizers' rules are all made of its rows, on the GPU and on the CPU.
//
// A row names no result dtypes and no dtype errors. Those are PyTorch's own, found by trying its function on samples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtype.hpp"

namespace eachwise::detail::engine {

// X(trait of a parameter), with what it means. A call's inputs are described by the same ones.
#define EACHWISE_PARAMETER_TRAITS(X)                                                                     \
  X(takes_tensors)       /* one for each item */                                                         \
  X(takes_tensor)        /* a 0-d one */                                                                 \
  X(takes_number)        /* or a 0-d tensor, which then behaves as a number */                           \
  X(takes_numbers)       /* one for each item */                                                         \
  X(takes_number_tensor) /* a 1-D CPU tensor with a number for each item */                              \
  X(takes_flag)                                                                                          \
  X(takes_dtype)                                                                                         \
  X(takes_integers)  /* dimensions or sizes, for all items or for each */                                \
  X(not_in_lists)    /* the list operations lack it */                                                   \
  X(may_be_absent)   /* None, or an empty list */                                                        \
  X(may_be_on_cpu)   /* a 0-d CPU tensor may stand beside tensors on a GPU */                            \
  X(holds_one_value) /* each tensor has one element, in any shape, and behaves as a number */            \
  X(read_on_host)    /* its value selects the formula, so a tensor is read before the call */            \
  X(must_fit)        /* a number that overflows the type of the arithmetic is an error */                \
  X(is_graded)       /* an integer's size is part of its kind, so that PyTorch can refuse it as usual */ \
  X(is_unpromoted)   /* it has no say in the dtype that the arguments are converted to */                \
  X(is_like_tensor)  /* a number promotes as a 0-d tensor would */                                       \
  X(is_written)                                                                                          \
  X(keeps_version) /* a write does not advance autograd's counter */                                     \
  X(is_tracked)    /* autograd must see the call, if a tensor requires gradients */                      \
  X(skips_call)    /* a float on the device; if it is non-zero, the call does nothing */                 \
  X(is_raised)     /* a float on the device that the call may set to 1 */

#define EACHWISE_OPERATION_TRAITS(X)                                                        \
  X(inner)             /* a function object that only other rows' formulas call */          \
  X(listed)            /* `ew.foreach` has it under its own name, in place and not */       \
  X(compares)          /* its arguments are rounded to their common dtype */                \
  X(selects)           /* it rounds nothing, so packed 16-bit instructions give its bits */ \
  X(rounds)            /* a 16-bit result is rounded at once, as a cast's is */             \
  X(reduces)           /* over an item, or along dimensions */                              \
  X(needs_shapes)      /* it cannot run on elements alone, whatever its arguments */        \
  X(aliases)           /* its result is a view of its first argument, if it can be */       \
  X(keeps_layout)      /* its result is laid out as a copy of its first argument */         \
  X(is_row_major)      /* its result is, whatever its arguments */                          \
  X(is_undefined)      /* its result's values need not be stored */                         \
  X(moves)             /* it does no arithmetic, so it takes 8-bit floats */                \
  X(totals)            /* it reduces over all items, and gives its results itself */        \
  X(autocasts)         /* under autocast on a GPU, 16-bit arguments become float32 */       \
  X(autocast_promotes) /* the same, if another argument is float32 */                       \
  X(differentiates)    /* a derivative: see `derivatives_of` */                             \
  X(stands_alone)      /* PyTorch has no such function for one tensor, to try or to hand over to */

enum class trait_position : u8 {
#define EACHWISE_ROW(name) name,
  EACHWISE_PARAMETER_TRAITS(EACHWISE_ROW) EACHWISE_OPERATION_TRAITS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

enum trait : u64 {
#define EACHWISE_ROW(name) name = u64{1} << static_cast<int>(trait_position::name),
  EACHWISE_PARAMETER_TRAITS(EACHWISE_ROW) EACHWISE_OPERATION_TRAITS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

struct parameter {
  std::string keywords;  ///< in PyTorch's functions for one tensor, separated by spaces
  u64 traits = takes_tensors;
  std::optional<double> otherwise = {};
  std::vector<double> specials = {};  ///< values with a formula of their own
  std::string names = {};             ///< in PyTorch's list operations, where those differ from the keywords
  std::string words = {};             ///< the strings that it takes, which the formula gets by their position

  [[nodiscard]] bool has(u64 any_of) const { return (traits & any_of) != 0; }
};

class formula;
struct expr;
struct layout;
struct shaping;

struct operation {
  std::string name;
  std::vector<parameter> parameters;
  expr (*compute)(formula&);
  u64 traits = 0;
  std::string list_names = {};           ///< its list operations, separated by spaces. One that ends in "_" is in place
  layout (*shape)(shaping&) = nullptr;   ///< its rule for shapes, unless it is elementwise
  expr (*original)(formula&) = nullptr;  ///< for a derivative, the formula that it is one of

  [[nodiscard]] bool has(u64 any_of) const { return (traits & any_of) != 0; }
};

const std::vector<operation>& all_operations();

/// Of one `cat`.
inline constexpr std::size_t most_pieces = 32;

/// An operation's derivatives, with PyTorch's conventions at kinks, ties and NaN. Each formula gives the cotangent of
/// one parameter before any sum over what is broadcast; null for a parameter that has none.
struct derivative {
  std::string name;  ///< the operation's, perhaps followed by "." and the name of a convention
  std::vector<expr (*)(formula&)> by_parameter;
};

std::vector<derivative> reduction_derivatives();

/// A row "_NAME'K" for each formula. It takes the operation's arguments, the position of the step that it
/// differentiates, and the cotangent of that step's result with any reduced dimensions kept.
std::vector<operation> derivatives_of(const std::vector<operation>& rows);

// The parts of the table that have files of their own.
std::vector<operation> reduction_operations();
std::vector<operation> view_operations();
std::vector<operation> training_operations();

}  // namespace eachwise::detail::engine
