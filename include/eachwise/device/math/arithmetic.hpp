// Arithmetic. Floating-point results are correctly rounded unless a comment says otherwise; integers wrap.
#pragma once

#include "complex.hpp"
#include "function.hpp"

namespace eachwise {
namespace detail {

EACHWISE_BEGIN_USER_CALLS

/// A signed integer as unsigned, where overflow is defined.
template <class T>
EACHWISE_FN auto wrapping(const T& x) {
  if constexpr (signed_integer<T>) {
    return static_cast<choose_t<(sizeof(T) <= 4), u32, choose_t<sizeof(T) == 8, u64, u128>>>(x);
  } else {
    return x;
  }
}

template <class T, class R>
EACHWISE_FN auto unwrapped(const R& result) {
  if constexpr (signed_integer<T>) {
    return static_cast<T>(result);
  } else {
    return result;
  }
}

struct identity_fn {
  static constexpr packing packs = packing::any_output;
  template <class T>
  EACHWISE_FN T operator()(const T& x) const {
    return x;
  }
};

#define EACHWISE_ARITHMETIC(name, symbol)                                             \
  struct name##_op : operation<2, opcode::name, packing::same_output> {               \
    template <class T>                                                                \
    EACHWISE_FN static auto apply(T a, T b) {                                         \
      return unwrapped<T>(wrapping(a) symbol wrapping(b));                            \
    }                                                                                 \
    template <class A, class B>                                                       \
    EACHWISE_FN static auto by_operators(A a, B b) -> plain_t<decltype(a symbol b)> { \
      return a symbol b;                                                              \
    }                                                                                 \
  };
EACHWISE_ARITHMETIC(add, +)
EACHWISE_ARITHMETIC(sub, -)
EACHWISE_ARITHMETIC(mul, *)
#undef EACHWISE_ARITHMETIC

struct div_op : real_operation<2, cost::medium> {
  template <class T>
  EACHWISE_FN static auto apply(T a, T b) {
    return a / b;
  }

  /// Not the built-in division of enums, which drops the fraction.
  template <class A, class B, class R = plain_t<decltype(some<A&>() / some<B&>())>>
    requires(!numeric<A> || !numeric<B> || !integer<R>)
  EACHWISE_FN static R by_operators(A a, B b) {
    return a / b;
  }
};

struct reciprocal_op : real_operation<1, cost::medium> {
  template <class T>
  EACHWISE_FN static auto apply(T x) {
    return convert<lane_t<T>>(1) / x;
  }
  template <class T>
  EACHWISE_FN static auto by_operators(T x) -> decltype(div_op::by_operators(static_cast<T>(1), x)) {
    return static_cast<T>(1) / x;
  }
};

struct neg_op : operation<1, opcode::neg, packing::any_output> {
  template <class T>
  EACHWISE_FN static auto apply(T x) {
    return unwrapped<T>(-wrapping(x));
  }
  template <class T>
  EACHWISE_FN static auto by_operators(T x) -> plain_t<decltype(-x)> {
    return -x;
  }
};

struct abs_op : operation<1, opcode::abs, packing::any_output> {
  template <class T>
  EACHWISE_FN static auto apply(T x) {
    if constexpr (is_complex<T>) {
      return libm::hypot(x.re, x.im);
    } else if constexpr (real_float<T>) {
      return libm::fabs(x);
    } else if constexpr (signed_integer<T>) {
      return x < 0 ? neg_op::apply(x) : x;
    } else {
      return x;
    }
  }
  template <other_real T>
  EACHWISE_FN static auto by_operators(T x) -> decltype(static_cast<T>(T{} - x)) {
    return x <= T{} ? static_cast<T>(T{} - x) : x;
  }
};

struct fma_op : operation<3, opcode::fma> {
  template <class T>
  EACHWISE_FN static auto apply(T a, T b, T c) {
    if constexpr (real_float<T>) {
      return libm::fma(a, b, c);
    } else {
      return unwrapped<T>(wrapping(a) * wrapping(b) + wrapping(c));
    }
  }
  template <class A, class B, class C>
    requires(!cuda_pair<C> && !(numeric<A> && numeric<B> && numeric<C>))
  EACHWISE_FN static auto by_operators(A a, B b, C c) -> plain_t<decltype(a * b + c)> {
    return a * b + c;
  }

  template <half_float T>
  EACHWISE_FN static pack<T> on_packs(pack<T> a, pack<T> b, pack<T> c) {
    return {rounded_once(a.lane(0), b.lane(0), c.lane(0)), rounded_once(a.lane(1), b.lane(1), c.lane(1))};
  }

 private:
  /// The product is exact in double. An inexact sum moves to its odd neighbour, so that it cannot pass for a tie.
  template <class T>
  EACHWISE_FN static T rounded_once(T a, T b, T c) {
    const double product = convert<double>(a) * convert<double>(b);
    const double addend = convert<double>(c);
    const double sum = product + addend;
    const double addend_seen = sum - product;
    const double lost = (product - (sum - addend_seen)) + (addend - addend_seen);
    u64 bits = bit_cast<u64>(sum);
    if (lost < 0 || lost > 0) bits = (bits - ((lost < 0) == (sum > 0) ? 1 : 0)) | 1;
    return round_to<T>(bit_cast<double>(bits));
  }
};

struct sqrt_op : real_operation<1, cost::medium> {
  template <class T>
  EACHWISE_FN static T apply(T x) {
    if constexpr (is_complex<T>) {
      return complex_sqrt(x);
    } else {
      return libm::sqrt(x);
    }
  }
  template <other_real T>
  EACHWISE_FN static auto by_operators(T x) -> decltype(static_cast<T>(libm::sqrt(x))) {
    return static_cast<T>(libm::sqrt(x));
  }
};

struct pow_op : operation<2, opcode::none, packing::never, cost::heavy> {
  static constexpr bool takes_complex = false;

  template <real_float T>
  EACHWISE_FN static T apply(T base, T exponent) {
    return libm::pow(base, exponent);
  }

  template <whole T>
  EACHWISE_FN static T apply(T base, T exponent) {
    if constexpr (signed_integer<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    auto result = wrapping(+T{1});
    auto square = wrapping(+base);
    for (auto bits = wrapping(+exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) result *= square;
    }
    return static_cast<T>(result);
  }
};

EACHWISE_END_USER_CALLS

}  // namespace detail

EACHWISE_OBJECT detail::identity_fn identity{};
EACHWISE_OBJECT detail::function<detail::add_op> add{};
EACHWISE_OBJECT detail::function<detail::sub_op> sub{};
EACHWISE_OBJECT detail::function<detail::mul_op> mul{};
/// True division: integers give a float.
EACHWISE_OBJECT detail::function<detail::div_op> div{};
EACHWISE_OBJECT detail::function<detail::reciprocal_op> reciprocal{};
EACHWISE_OBJECT detail::function<detail::neg_op> neg{};
EACHWISE_OBJECT detail::function<detail::abs_op> abs{};
/// a * b + c, rounded once.
EACHWISE_OBJECT detail::function<detail::fma_op> fma{};
EACHWISE_OBJECT detail::function<detail::sqrt_op> sqrt{};
/// Within 4 ulps. Exact for integers, where a negative exponent truncates.
EACHWISE_OBJECT detail::function<detail::pow_op> pow{};

}  // namespace eachwise
