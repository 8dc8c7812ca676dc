// Hard operands for the math tests, and IEEE 754's definitions of the extremes.
#pragma once

#include "reference.hpp"

namespace test {

/// Any bit pattern.
inline std::vector<float> random_floats(i64 n, i64 seed) {
  return generate(n, [seed](i64 i) { return std::bit_cast<float>(scramble(i + (seed << 40))); });
}

inline constexpr int spread_rounds = 24;

/// Partners for every_value<T>(spread_rounds): each value meets every corner case, its negation, a neighbour, and some
/// values at random.
template <half T>
std::vector<T> spread(i64 seed) {
  constexpr int top = format<T>::infinity;
  constexpr int normal = 1 << format<T>::fraction_bits;
  auto corners = values_of<T>({0, -0.0, inf, -inf, nan, 1, -1, 0.5, 3, -0.1});
  for (const int bits : {1, 0x8001, normal - 1, normal, top - 1, 0x8000 + top - 1, top + 1}) {
    corners.push_back(from_bits<T>(bits));
  }
  return generate(i64{spread_rounds} << 16, [&](i64 i) {
    // Neighbours, which share a register, get different partners.
    const i64 own = (i % 65'536 * seed + (i >> 16)) % spread_rounds;
    if (own < std::ssize(corners)) return corners[own];
    if (own == spread_rounds - 1) return from_bits<T>(i ^ 0x8000);
    if (own == spread_rounds - 2) return from_bits<T>(i + 1);
    return from_bits<T>(scramble(i + (seed << 40)));
  });
}

namespace ieee {

inline constexpr auto minimum_number = [](double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return a < b || (a == b && std::signbit(a)) ? a : b;
};
inline constexpr auto maximum_number = [](double a, double b) { return -minimum_number(-a, -b); };
inline constexpr auto minimum = [](double a, double b) { return std::isunordered(a, b) ? nan : minimum_number(a, b); };
inline constexpr auto maximum = [](double a, double b) { return -minimum(-a, -b); };
inline constexpr auto clamp = [](double x, double lo, double hi) { return minimum(maximum(x, lo), hi); };

}  // namespace ieee
}  // namespace test
