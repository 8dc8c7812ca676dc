// Every function object that an expression graph can call: the public ones, and these that only PyTorch's ops need.
#pragma once

#include "../math.hpp"

namespace eachwise::detail {

#define EACHWISE_BINARY(name, instructions_, expression) \
  struct name##_op : operation<2> {                      \
    static constexpr int instructions = instructions_;   \
    template <class T>                                   \
    EACHWISE_FN static T apply(T a, T b) {               \
      return static_cast<T>(expression);                 \
    }                                                    \
  };                                                     \
  namespace graph_functions {                            \
  EACHWISE_OBJECT function<name##_op> name{};            \
  }

/// Whether dividing by b could overflow, which traps on the host.
template <class T>
EACHWISE_FN bool is_minus_one(T b) {
  return signed_integer<T> && b == static_cast<T>(-1);
}

template <class T>
EACHWISE_FN T truncated_rest(T a, T b) {
  if constexpr (real_float<T>) {
    return libm::fmod(a, b);
  } else {
    return is_minus_one(b) ? 0 : a % b;
  }
}

template <class T>
EACHWISE_FN bool is_within_width(T bits) {
  return wrapping(bits) < 8 * sizeof(T);
}

EACHWISE_BINARY(atan2, 45, libm::atan2(a, b))  // within 3 ulps
EACHWISE_BINARY(hypot, 25, libm::hypot(a, b))  // within 3 ulps
EACHWISE_BINARY(copysign, 1, libm::copysign(a, b))
// These two are C's % and / : the quotient loses its fraction. An integer divisor must not be 0.
EACHWISE_BINARY(fmod, 40, truncated_rest(a, b))
EACHWISE_BINARY(quotient, 25, is_minus_one(b) ? neg_op::apply(a) : a / b)
EACHWISE_BINARY(bitwise_and, 1, a& b)
EACHWISE_BINARY(bitwise_or, 1, a | b)
EACHWISE_BINARY(bitwise_xor, 1, a ^ b)
// A count that is negative or too large shifts all bits out.
EACHWISE_BINARY(bitwise_left_shift, 1, is_within_width(b) ? wrapping(a) << b : 0)
EACHWISE_BINARY(bitwise_right_shift, 1, a >> (is_within_width(b) ? b : 8 * sizeof(T) - 1))

#undef EACHWISE_BINARY

namespace graph_functions {

using namespace eachwise;

EACHWISE_OBJECT function<exp2_op> exp2{};  // within 2 ulps

}  // namespace graph_functions

/// The bits of a From, which a functor may have got as a float, as a To.
template <class To, class From, class T>
EACHWISE_FN To same_bits(const T& x) {
  return bit_cast<To>(convert<From>(x));
}

}  // namespace eachwise::detail
