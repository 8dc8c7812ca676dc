// Expected values, computed without any of the library's code.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <sstream>

#include "backend.hpp"

namespace test {

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float nan = std::numeric_limits<float>::quiet_NaN();

template <class T>
concept half = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

using halves = testing::Types<f16, bf16>;

template <half T>
struct format {
  static constexpr int fraction_bits = std::is_same_v<T, f16> ? 10 : 7;
  static constexpr int lowest_exponent = std::is_same_v<T, f16> ? -14 : -126;
  static constexpr int infinity = std::is_same_v<T, f16> ? 0x7C00 : 0x7F80;
};

template <half T>
T from_bits(i64 bits) {
  return std::bit_cast<T>(static_cast<u16>(bits));
}

/// A 16-bit float as the float that it stands for; anything else as it is.
template <class T>
auto wide(const T& x) {
  if constexpr (half<T>) {
    static const auto values = generate(1 << 16, [](i64 bits) {
      using f = format<T>;
      const auto magnitude = static_cast<int>(bits & 0x7FFF);
      const int binade = std::max((magnitude >> f::fraction_bits) - 1, 0);
      const float finite = std::ldexp(static_cast<float>(magnitude - (binade << f::fraction_bits)),
                                      binade + f::lowest_exponent - f::fraction_bits);
      const float size = magnitude < f::infinity ? finite : (magnitude == f::infinity ? inf : nan);
      return bits < 0x8000 ? size : -size;
    });
    return values[std::bit_cast<u16>(x)];
  } else {
    return x;
  }
}

/// The T nearest to x, ties to even.
template <class T, class From>
T nearest(const From& x) {
  if constexpr (half<T>) {
    using f = format<T>;
    const auto exact = static_cast<std::conditional_t<std::is_same_v<From, float>, double, long double>>(x);
    const int sign = std::signbit(exact) ? 0x8000 : 0;
    if (!std::isfinite(exact)) return from_bits<T>(std::isnan(exact) ? 0x7FFF : sign | f::infinity);
    const int exponent = std::max(std::ilogb(exact), f::lowest_exponent);
    const i64 steps = std::llrint(std::ldexp(std::fabs(exact), f::fraction_bits - exponent));
    return from_bits<T>(sign |
                        std::min<i64>(((exponent - f::lowest_exponent) << f::fraction_bits) + steps, f::infinity));
  } else {
    return static_cast<T>(x);
  }
}

template <class T>
std::vector<T> values_of(std::initializer_list<double> values) {
  return generate(std::ssize(values), [&](i64 i) { return nearest<T>(values.begin()[i]); });
}

template <half T>
std::vector<T> every_value(int times = 1) {
  return generate(i64{times} << 16, from_bits<T>);
}

/// How many floats lie between two. NaN is at no distance from NaN, and far from all else.
template <class T>
i64 ulps_between(T a, T b) {
  if (std::isnan(wide(a)) || std::isnan(wide(b))) return std::isnan(wide(a)) == std::isnan(wide(b)) ? 0 : 1LL << 40;
  const auto rank = [](T x) {
    const i64 bits = std::bit_cast<std::conditional_t<half<T>, u16, u32>>(x);
    const i64 sign = 1LL << (8 * sizeof(T) - 1);
    return bits < sign ? bits : sign - bits;
  };
  return std::abs(rank(a) - rank(b));
}

TEST_FN inline u32 scramble(i64 i) {
  u64 x = (static_cast<u64>(i) + 1) * 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 31)) * 0xBF58476D1CE4E5B9U;
  return static_cast<u32>(x >> 32);
}

struct rgb8 {
  u8 r, g, b;
};

struct rgb32 {
  float r, g, b;
};

/// Whole numbers from -50 to 50 in no order: sums and products of a few are exact, and a misplaced one shows.
template <class T>
std::vector<T> samples(i64 n, i64 seed = 0) {
  return generate(n, [seed](i64 i) {
    const auto draw = [&](i64 k) { return static_cast<int>(scramble(3 * i + k + (seed << 40)) % 101) - 50; };
    if constexpr (std::is_same_v<T, rgb8> || std::is_same_v<T, rgb32>) {
      using channel = decltype(T::r);
      return T{static_cast<channel>(draw(0)), static_cast<channel>(draw(1)), static_cast<channel>(draw(2))};
    } else {
      return nearest<T>(static_cast<std::conditional_t<half<T>, float, int>>(draw(0)));
    }
  });
}

/// Equal bytes, or NaN on both sides.
template <class T>
testing::AssertionResult same_bits(const std::vector<T>& actual, const std::vector<T>& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::memcmp(&actual[i], &expected[i], sizeof(T)) == 0) continue;  // NOLINT(*-memory-comparison)
    const auto got = wide(actual[i]);
    const auto wanted = wide(expected[i]);
    if constexpr (std::is_floating_point_v<decltype(got)>) {
      if (std::isnan(got) && std::isnan(wanted)) continue;
    }
    return testing::AssertionFailure() << "element " << i << " of " << actual.size() << " is "
                                       << testing::PrintToString(got) << ", not " << testing::PrintToString(wanted);
  }
  return testing::AssertionSuccess();
}

/// f of the inputs' elements, computed by a loop, and rounded once.
template <class Out, class F, class First, class... Rest>
host_vector<Out> looped(F f, const std::vector<First>& first, const std::vector<Rest>&... rest) {
  return generate(std::ssize(first), [&](i64 i) { return nearest<Out>(f(wide(first[i]), wide(rest[i])...)); });
}

}  // namespace test
