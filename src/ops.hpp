// The operations of an expression graph. A row here and a function object of the same name make a new one.
#pragma once

#include "dtype.hpp"

namespace eachwise::detail::engine {

/// The categories of dtype that a function takes, a bit each.
enum domain : u8 { floats = 4, inexact = 4 + 8, ordered = 1 + 2 + 4, everything = 1 + 2 + 4 + 8 };

/// The dtype of a function's result: that of its arguments, bool, or that of their real part.
enum class yields : u8 { same, truth, magnitude };

// X(function object, arguments, domain, yields)
#define EACHWISE_FUNCTIONS(X)       \
  X(add, 2, everything, same)       \
  X(sub, 2, everything, same)       \
  X(mul, 2, everything, same)       \
  X(div, 2, inexact, same)          \
  X(pow, 2, ordered, same)          \
  X(fma, 3, everything, same)       \
  X(lerp, 3, inexact, same)         \
  X(neg, 1, everything, same)       \
  X(abs, 1, everything, magnitude)  \
  X(sign, 1, ordered, same)         \
  X(reciprocal, 1, inexact, same)   \
  X(sqrt, 1, inexact, same)         \
  X(minimum, 2, ordered, same)      \
  X(maximum, 2, ordered, same)      \
  X(fmin, 2, ordered, same)         \
  X(fmax, 2, ordered, same)         \
  X(eq, 2, everything, truth)       \
  X(ne, 2, everything, truth)       \
  X(lt, 2, ordered, truth)          \
  X(le, 2, ordered, truth)          \
  X(gt, 2, ordered, truth)          \
  X(ge, 2, ordered, truth)          \
  X(isfinite, 1, inexact, truth)    \
  X(logical_and, 2, ordered, truth) \
  X(logical_or, 2, ordered, truth)  \
  X(logical_not, 1, ordered, truth) \
  X(where, 3, everything, same)     \
  X(ceil, 1, ordered, same)         \
  X(floor, 1, ordered, same)        \
  X(round, 1, ordered, same)        \
  X(trunc, 1, ordered, same)        \
  X(frac, 1, floats, same)          \
  X(acos, 1, floats, same)          \
  X(asin, 1, floats, same)          \
  X(atan, 1, floats, same)          \
  X(cos, 1, floats, same)           \
  X(cosh, 1, floats, same)          \
  X(erf, 1, floats, same)           \
  X(erfc, 1, floats, same)          \
  X(exp, 1, floats, same)           \
  X(expm1, 1, floats, same)         \
  X(gelu, 1, floats, same)          \
  X(lgamma, 1, floats, same)        \
  X(log, 1, floats, same)           \
  X(log10, 1, floats, same)         \
  X(log1p, 1, floats, same)         \
  X(log2, 1, floats, same)          \
  X(rsqrt, 1, floats, same)         \
  X(sigmoid, 1, floats, same)       \
  X(sin, 1, floats, same)           \
  X(sinh, 1, floats, same)          \
  X(tan, 1, floats, same)           \
  X(tanh, 1, floats, same)

enum class op : u8 {
#define EACHWISE_ROW(name, arity, takes, gives) name,
  EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
      cast,
  dither,  ///< see device/math/dither.hpp

  constant,
  value,  ///< a number that the host passes
  cell,   ///< a number in the device's memory
  array,
  index,  ///< the element's position in its item's memory

  // Reductions over an item.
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
#define EACHWISE_ROW(name, arity, takes, gives) {#name, arity, takes, yields::gives},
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
