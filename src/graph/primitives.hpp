// What a node of an expression graph can be. A function object and its row here make a new operation: the JIT, the
// CPU, `ew.fuse` and `ew.foreach` all follow from the row.
#pragma once

#include "dtype.hpp"

namespace eachwise::detail::engine {

/// The categories of dtype that a function takes, a bit each.
enum domain : u8 {
  integers = 2,
  wholes = 1 + 2,
  floats = 4,
  reals = 2 + 4,
  inexact = 4 + 8,
  ordered = 7,
  everything = 15
};

/// The dtype of a function's result: that of its arguments, bool, or that of their real part.
enum class yields : u8 { same, truth, magnitude };

// X(function object, arguments, domain, yields, its traits as an operation: see operations.hpp)
#define EACHWISE_FUNCTIONS(X)                         \
  X(add, 2, everything, same, inner)                  \
  X(sub, 2, everything, same, inner)                  \
  X(mul, 2, everything, same, listed)                 \
  X(div, 2, inexact, same, inner)                     \
  X(pow, 2, ordered, same, inner)                     \
  X(fma, 3, everything, same, inner)                  \
  X(lerp, 3, inexact, same, inner)                    \
  X(neg, 1, everything, same, listed)                 \
  X(abs, 1, everything, magnitude, inner)             \
  X(sign, 1, ordered, same, listed)                   \
  X(reciprocal, 1, inexact, same, listed | autocasts) \
  X(sqrt, 1, inexact, same, listed)                   \
  X(minimum, 2, ordered, same, selects)               \
  X(maximum, 2, ordered, same, selects)               \
  X(fmin, 2, ordered, same, selects)                  \
  X(fmax, 2, ordered, same, selects)                  \
  X(eq, 2, everything, truth, compares)               \
  X(ne, 2, everything, truth, compares)               \
  X(lt, 2, ordered, truth, compares)                  \
  X(le, 2, ordered, truth, compares)                  \
  X(gt, 2, ordered, truth, compares)                  \
  X(ge, 2, ordered, truth, compares)                  \
  X(isfinite, 1, inexact, truth, inner)               \
  X(logical_and, 2, ordered, truth, inner)            \
  X(logical_or, 2, ordered, truth, inner)             \
  X(logical_not, 1, ordered, truth, inner)            \
  X(where, 3, everything, same, inner)                \
  X(fmod, 2, reals, same, compares)                   \
  X(quotient, 2, integers, same, inner)               \
  X(bitwise_and, 2, wholes, same, inner)              \
  X(bitwise_or, 2, wholes, same, inner)               \
  X(bitwise_xor, 2, wholes, same, inner)              \
  X(bitwise_left_shift, 2, integers, same, 0)         \
  X(bitwise_right_shift, 2, integers, same, 0)        \
  X(atan2, 2, floats, same, autocast_promotes)        \
  X(hypot, 2, floats, same, 0)                        \
  X(copysign, 2, floats, same, 0)                     \
  X(exp2, 1, floats, same, 0)                         \
  X(ceil, 1, ordered, same, listed)                   \
  X(floor, 1, ordered, same, listed)                  \
  X(round, 1, ordered, same, listed)                  \
  X(trunc, 1, ordered, same, listed)                  \
  X(frac, 1, floats, same, listed)                    \
  X(acos, 1, floats, same, listed | autocasts)        \
  X(asin, 1, floats, same, listed | autocasts)        \
  X(atan, 1, floats, same, listed)                    \
  X(cos, 1, floats, same, listed)                     \
  X(cosh, 1, floats, same, listed | autocasts)        \
  X(erf, 1, floats, same, listed)                     \
  X(erfc, 1, floats, same, listed)                    \
  X(exp, 1, floats, same, listed | autocasts)         \
  X(expm1, 1, floats, same, listed | autocasts)       \
  X(gelu, 1, floats, same, inner)                     \
  X(lgamma, 1, floats, same, listed)                  \
  X(log, 1, floats, same, listed | autocasts)         \
  X(log10, 1, floats, same, listed | autocasts)       \
  X(log1p, 1, floats, same, listed | autocasts)       \
  X(log2, 1, floats, same, listed | autocasts)        \
  X(rsqrt, 1, floats, same, listed | autocasts)       \
  X(sigmoid, 1, floats, same, listed)                 \
  X(sin, 1, floats, same, listed)                     \
  X(sinh, 1, floats, same, listed | autocasts)        \
  X(tan, 1, floats, same, listed | autocasts)         \
  X(tanh, 1, floats, same, listed)

enum class op : u8 {
#define EACHWISE_ROW(name, arity, takes, gives, row) name,
  EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
      cast,
  dither,       ///< see device/math/dither.hpp
  reinterpret,  ///< its argument's bits, in another dtype of that size

  constant,
  value,  ///< a number that the host passes
  cell,   ///< a number in the device's memory
  array,
  index,  ///< the element's position in its item's memory, or among those that its step reduces
  count,  ///< of the elements that its step reduces

  // Only before a graph with shapes is cut into nests. Like the two above and the reductions, they name their step.
  view,    ///< of its argument
  stored,  ///< its argument, which an input holds from that step on
  join,    ///< of the pieces that `lowered::joins` lists

  // Reductions over an item, or over a row of one.
  sum,
  largest,
  smallest,
  norm2,
  norm,  ///< of the order that its second argument, a value, gives
};

struct function_facts {
  const char* name;
  int arity;
  domain takes;
  yields gives;
};

inline constexpr function_facts function_table[] = {
#define EACHWISE_ROW(name, arity, takes, gives, row) {#name, arity, takes, yields::gives},
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

constexpr const function_facts& facts(op code) { return function_table[static_cast<int>(code)]; }
constexpr bool is_function(op code) { return code < op::cast; }
constexpr bool is_reduction(op code) { return code >= op::sum; }
constexpr bool takes(op code, category kind) { return (facts(code).takes >> static_cast<int>(kind) & 1) != 0; }

constexpr dtype result_of(op code, dtype argument) {
  const yields gives = facts(code).gives;
  return gives == yields::truth ? dtype::boolean : gives == yields::magnitude ? real_part(argument) : argument;
}

}  // namespace eachwise::detail::engine
