// The float functions that follow from an exponential or a logarithm, in a form that compilers make vectors of. SLEEF's
// take up to twice as long.
//
// The polynomials are Taylor's. Where float would not be within 1 ulp, the work is in double.
#pragma once

#include <numbers>

#include "graph/element.hpp"

namespace eachwise::detail::engine {

/// `HasFma` says whether the instruction set has that instruction.
template <bool HasFma>
struct float_functions {
  static constexpr bool has(op code) {
    return code == op::exp || code == op::exp2 || code == op::expm1 || code == op::sigmoid || code == op::gelu ||
           code == op::sinh || code == op::cosh || code == op::tanh || code == op::erf || code == op::erfc ||
           code == op::log || code == op::log2 || code == op::log10 || code == op::log1p;
  }

  template <op Code>
  EACHWISE_FN static float of(float x) {
    const float size = libm::fabs(x);
    if constexpr (Code == op::exp) return exp(x);
    if constexpr (Code == op::exp2) return exp2(x);
    if constexpr (Code == op::expm1) return x == 0 ? x : static_cast<float>(expm1(x));
    if constexpr (Code == op::sigmoid) return sigmoid_op::from_exp(x, exp(-size));
    if constexpr (Code == op::gelu) return gelu_op::from_power(x, exp2(gelu_op::exponent(x)));
    if constexpr (Code == op::sinh || Code == op::cosh) {
      const float half = exp(size, -1);
      if (Code == op::cosh) return half + 0.25F / half;
      const float rest = series(x * x, 1 / 6., 1 / 120., 1 / 5040., 1 / 362'880., 1 / 39'916'800.);
      return libm::copysign(size < 1 ? multiply_add(x, x * x * rest, x) : half - 0.25F / half, x);
    }
    if constexpr (Code == op::tanh) {
      const double less_one = expm1(2 * size);
      return libm::copysign(static_cast<float>(less_one / (less_one + 2)), x);
    }
    if constexpr (Code == op::erf) return libm::copysign(erf(size), x);
    if constexpr (Code == op::erfc) {
      const double upper = erfc<double>(size);
      return static_cast<float>(x < 0 ? 2 - upper : upper);
    }
    if constexpr (Code == op::log) return logarithm(x, x, 1);
    if constexpr (Code == op::log2) return logarithm(x, x, std::numbers::log2e);
    if constexpr (Code == op::log10) return logarithm(x, x, std::numbers::log10e);
    if constexpr (Code == op::log1p) return size < 0x1p-25F ? x : logarithm(1 + x, 1.0 + x, 1);
  }

 private:
  template <class T>
  EACHWISE_FN static T multiply_add(T a, T b, T c) {
    return HasFma ? libm::fma(a, b, c) : a * b + c;
  }

  /// a + b x + ..., as two chains that run side by side.
  template <class T, class... Rest>
  EACHWISE_FN static T series(T x, double a, double b, Rest... rest) {
    const T first = multiply_add(x, static_cast<T>(b), static_cast<T>(a));
    if constexpr (sizeof...(Rest) == 0) {
      return first;
    } else if constexpr (sizeof...(Rest) == 1) {
      return multiply_add(x * x, static_cast<T>(rest)..., first);
    } else {
      return multiply_add(x * x, series(x, rest...), first);
    }
  }

  /// NaN stays.
  EACHWISE_FN static float within(float x, float least, float most) {
    x = least > x ? least : x;
    return most < x ? most : x;
  }

  /// Adding it rounds a number to a whole one, which is then in the low bits.
  static constexpr float rounder = 0x1.8p23F;

  /// exp(r) 2^n, for |r| up to ln(2) / 2. The power takes two factors, since it may be out of float's range.
  EACHWISE_FN static float scaled_exp(float r, float rounded_n) {
    const auto n = static_cast<i32>(bit_cast<u32>(rounded_n) - bit_cast<u32>(rounder));
    const auto power = [](i32 k) { return bit_cast<float>(static_cast<u32>(k + 127) << 23); };
    const float rest = series(r, 1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040.);
    return (1 + multiply_add(r * r, rest, r)) * power(n >> 1) * power(n - (n >> 1));
  }

  /// Times 2^doublings.
  EACHWISE_FN static float exp(float x, float doublings = 0) {
    constexpr float high = 0x1.62e4p-1F;  // of ln(2); its product with n is exact
    x = within(x, -105, 90);
    const float rounded = multiply_add(x, std::numbers::log2e_v<float>, rounder);
    const float n = rounded - rounder;
    const float r = multiply_add(n, static_cast<float>(high - std::numbers::ln2), multiply_add(n, -high, x));
    return scaled_exp(r, doublings == 0 ? rounded : rounded + doublings);
  }

  EACHWISE_FN static float exp2(float x) {
    x = within(x, -151, 129);
    return scaled_exp((x - (x + rounder - rounder)) * std::numbers::ln2_v<float>, x + rounder);
  }

  EACHWISE_FN static double expm1(float given) {
    constexpr double wide_rounder = 0x1.8p52 + 1023;
    const double x = within(given, -20, 90);
    const double rounded = multiply_add(x, std::numbers::log2e, wide_rounder);
    const double r = multiply_add(rounded - wide_rounder, -std::numbers::ln2, x);
    const auto power = bit_cast<double>(bit_cast<u64>(rounded) << 52);
    const double rest = series(r, 1, 1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040.);
    return multiply_add(power * r, rest, power - 1);
  }

  template <class T>
  EACHWISE_FN static T erfc(float size) {
    const float short_of_zero = within(size, 0, 10.3F);
    const float square = short_of_zero * short_of_zero;
    const T a = short_of_zero;
    const T rounded_away = multiply_add<T>(a, a, -square);
    const T tail = gelu_op::scaled_tail(1 / multiply_add<T>(a, static_cast<T>(std::numbers::sqrt2 * 0.28125), 1));
    return multiply_add<T>(rounded_away, -2, 2) * tail * exp(-square);
  }

  EACHWISE_FN static float erf(float size) {
    constexpr double c = 2 * std::numbers::inv_sqrtpi;
    const float square = size * size;
    const float rest =
        series(square, -c / 3, c / 10, -c / 42, c / 216, -c / 1320, c / 9360, -c / 75'600, c / 685'440, -c / 6'894'720);
    const float small = multiply_add(size, multiply_add(square, rest, static_cast<float>(c - 1)), size);
    const float large = 1 - erfc<float>(size);
    return size < 0.95F ? small : large;
  }

  /// ln(exact) times a factor. `x` is `exact` as a float.
  EACHWISE_FN static float logarithm(float x, double exact, double factor) {
    // exact = 2^n m, with m between the square roots of 1/2 and of 2.
    constexpr u64 least_m = 0x3FE6'A09E'667F'3BCD;
    const u64 biased_n = (bit_cast<u64>(exact) + (bit_cast<u64>(1.0) - least_m)) >> 52;
    const auto m = bit_cast<double>(bit_cast<u64>(exact) + bit_cast<u64>(1.0) - (biased_n << 52));
    const double n = bit_cast<double>(biased_n | bit_cast<u64>(0x1p52)) - (0x1p52 + 1023);
    const double s = (m - 1) / (m + 1);
    const double f = 2 * factor;
    const double of_m = series(s * s, f, f / 3, f / 5, f / 7, f / 9);
    const auto y = static_cast<float>(multiply_add(s, of_m, n * (std::numbers::ln2 * factor)));
    const float at_edge = x == 0 ? -infinity<float>() : x < 0 ? bit_cast<float>(0x7FC0'0000) : x;
    return bit_cast<u32>(x) - 1 < bit_cast<u32>(infinity<float>()) - 1 ? y : at_edge;
  }
};

}  // namespace eachwise::detail::engine
