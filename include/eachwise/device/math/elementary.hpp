// Real functions of one argument. `ulps` bounds the distance of a float result from the correctly rounded one, over
// the whole range, on the host and on the device. A 16-bit result is within 1 ulp.
#pragma once

#include "comparison.hpp"
#include "libm.hpp"

namespace eachwise {
namespace detail {

/// `Instructions` is what one 16-bit element costs a kernel, in issue slots, and decides when lookups are faster. From
/// 28 up it is measured; below that, memory hides it even on an H200, and it is an estimate.
template <int Ulps, int Instructions>
struct elementary : real_operation<1, (Instructions >= 20   ? cost::heavy
                                       : Instructions >= 10 ? cost::medium
                                                            : cost::light)> {
  static constexpr int ulps = Ulps;
  static constexpr int instructions = Instructions;
  static constexpr bool takes_complex = false;
};

/// Rounds to a whole number, so integers pass through.
template <class Op>
struct rounding : operation<1> {
  static constexpr int ulps = 0;
  static constexpr bool takes_complex = false;
  template <class T>
  EACHWISE_FN static T apply(T x) {
    if constexpr (whole<T>) {
      return x;
    } else {
      return Op::rounded(x);
    }
  }
};

}  // namespace detail

#define EACHWISE_ELEMENTARY(name, ulps, instructions) \
  namespace detail {                                  \
  struct name##_op : elementary<ulps, instructions> { \
    template <real_float T>                           \
    EACHWISE_FN static auto apply(T x) {              \
      return libm::name(x);                           \
    }                                                 \
  };                                                  \
  }                                                   \
  EACHWISE_OBJECT detail::function<detail::name##_op> name{};

#define EACHWISE_ROUNDING(name, c_name)    \
  namespace detail {                       \
  struct name##_op : rounding<name##_op> { \
    template <real_float T>                \
    EACHWISE_FN static auto rounded(T x) { \
      return libm::c_name(x);              \
    }                                      \
  };                                       \
  }                                        \
  EACHWISE_OBJECT detail::function<detail::name##_op> name{};

EACHWISE_ELEMENTARY(acos, 2, 30)
EACHWISE_ELEMENTARY(asin, 2, 31)
EACHWISE_ELEMENTARY(atan, 2, 24)
EACHWISE_ELEMENTARY(cos, 2, 31)
EACHWISE_ELEMENTARY(cosh, 2, 22)
EACHWISE_ELEMENTARY(erf, 2, 32)
EACHWISE_ELEMENTARY(erfc, 4, 50)
EACHWISE_ELEMENTARY(exp, 2, 14)
EACHWISE_ELEMENTARY(expm1, 1, 35)
// Between -10.001 and -2.264, where lgamma crosses zero, the error is within those ulps or within 2^-18.
EACHWISE_ELEMENTARY(lgamma, 6, 163)
EACHWISE_ELEMENTARY(log, 1, 32)
EACHWISE_ELEMENTARY(log10, 2, 32)
EACHWISE_ELEMENTARY(log1p, 1, 30)
EACHWISE_ELEMENTARY(log2, 1, 33)
EACHWISE_ELEMENTARY(rsqrt, 2, 10)
EACHWISE_ELEMENTARY(sin, 2, 30)
EACHWISE_ELEMENTARY(sinh, 3, 26)
EACHWISE_ELEMENTARY(tan, 4, 29)
EACHWISE_ELEMENTARY(tanh, 2, 22)

EACHWISE_ROUNDING(ceil, ceil)
EACHWISE_ROUNDING(floor, floor)
EACHWISE_ROUNDING(round, rint)  // ties to even
EACHWISE_ROUNDING(trunc, trunc)

#undef EACHWISE_ELEMENTARY
#undef EACHWISE_ROUNDING

namespace detail {

struct exp2_op : real_operation<1> {
  template <real_float T>
  EACHWISE_FN static auto apply(T x) {
    return libm::exp2(x);
  }
};

struct normal_reciprocal_op : real_operation<1> {
  EACHWISE_FN static float apply(float x) { return libm::normal_reciprocal(x); }
};

/// A float or a double, or a traced one. What follows is made of function objects, and so runs on CUDA Tile too.
template <class T>
concept real_valued = real_float<lane_t<T>>;

struct frac_op : elementary<0, 6> {
  template <real_valued T>
  EACHWISE_FN static auto apply(T x) {
    return x - eachwise::trunc(x);
  }
};

struct sigmoid_op : elementary<4, 22> {
  /// exp(-|x|) cannot overflow, so results in the subnormal range survive.
  template <real_valued T>
  EACHWISE_FN static auto apply(T x) {
    return from_exp(x, eachwise::exp(-eachwise::abs(x)));
  }

  template <class T, class Small>
  EACHWISE_FN static auto from_exp(T x, Small small) {
    const auto numerator = eachwise::where(x < 0, small, 1);
    if constexpr (same<lane_t<T>, float>) {
      return numerator * function<normal_reciprocal_op>{}(1 + small);
    } else {
      return numerator / (1 + small);
    }
  }
};

/// The polynomial in x with these coefficients, the highest first.
EACHWISE_FN auto polynomial(auto x, auto highest, float next, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return eachwise::fma(highest, x, next);
  } else {
    return polynomial(x, eachwise::fma(highest, x, next), rest...);
  }
}

/// The usual x (1 + erf(x / sqrt 2)) / 2 cancels to nothing below -5. This is relu(x) less |x| times the normal
/// distribution's upper tail, which keeps its relative accuracy. Rounding x * x adds up to 2 x^2 ulps for negative x.
struct gelu_op : elementary<8, 28> {
  template <real_valued T>
  EACHWISE_FN static auto apply(T x) {
    if constexpr (same<lane_t<T>, float>) {
      return from_power(x, function<exp2_op>{}(exponent(x)));
    } else {
      const auto a = eachwise::fmin(eachwise::abs(x), 40.0);
      return eachwise::relu(x) - 0.5 * a * eachwise::erfc(a * 0.70710678118654752);
    }
  }

  template <class T>
  EACHWISE_FN static auto exponent(T x) {
    const auto a = eachwise::fmin(eachwise::abs(x), 15.0F);
    return a * a * -0.72134752F;
  }

  template <class T, class Power>
  EACHWISE_FN static auto from_power(T x, Power power) {
    const auto a = eachwise::fmin(eachwise::abs(x), 15.0F);
    const auto t = function<normal_reciprocal_op>{}(eachwise::fma(a, 0.28125F, 1.0F));
    return eachwise::fma(-a * scaled_tail(t), power, eachwise::relu(x));
  }

  /// tail(a) exp(a^2 / 2) for t = 1 / (1 + 0.28125 a): a minimax fit up to a = 14.6, with a relative error of 2^-24.
  template <class T>
  EACHWISE_FN static auto scaled_tail(T t) {
    return t * polynomial(t, 0.0221649203F, -0.0790991187F, 0.0606457181F, 0.0275301933F, 0.0497981757F, 0.0930717662F,
                          0.101205952F, 0.112496071F, 0.11218635F);
  }
};

}  // namespace detail

EACHWISE_OBJECT detail::function<detail::frac_op> frac{};
EACHWISE_OBJECT detail::function<detail::sigmoid_op> sigmoid{};
EACHWISE_OBJECT detail::function<detail::gelu_op> gelu{};

}  // namespace eachwise
