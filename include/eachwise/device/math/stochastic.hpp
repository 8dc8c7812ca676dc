// Rounding at random, without bias, to any of the short floating-point types.
#pragma once

#include "../types/number.hpp"
#include "dither.hpp"

namespace eachwise {

/// One of the two values of T around x, the nearer one more often, so that the mean is x. It is given as a float, which
/// converts to T exactly. The choice is a hash of `counter`, such as `ew::index`, and of `seed`, such as a step's
/// number.
template <class T>
EACHWISE_FN float round_stochastically(float x, long long counter, long long seed) {
  using namespace detail;
  using type = own_t<T>;
  static_assert(half_float<type> || one_of<T, __nv_fp8_e4m3, __nv_fp8_e5m2>,
                "eachwise: round_stochastically rounds to __half, __nv_bfloat16, __nv_fp8_e4m3 or __nv_fp8_e5m2");
  constexpr int fraction = same<type, bfloat16> ? 7 : same<type, float16> ? 10 : same<T, __nv_fp8_e4m3> ? 3 : 2;
  constexpr float least_normal = same<type, bfloat16> ? 0 : same<T, __nv_fp8_e4m3> ? 0x1p-6F : 0x1p-14F;
  constexpr u32 dropped = (1U << (23 - fraction)) - 1;

  const auto high = [](long long word) { return static_cast<u32>(static_cast<u64>(word) >> 32); };
  const u32 stream = avalanche(avalanche(static_cast<u32>(seed) + avalanche(high(seed))) + high(counter));
  const u32 noise = avalanche(static_cast<u32>(counter) + stream) & dropped;
  const u32 sign = detail::bit_cast<u32>(x) & 0x80000000U;
  const auto magnitude = detail::bit_cast<float>(detail::bit_cast<u32>(x) ^ sign);
  // T's subnormals are as far apart as its values from the least normal one on.
  const float shift = magnitude < least_normal ? least_normal : 0;
  const u32 bits = detail::bit_cast<u32>(shift == 0 ? magnitude : magnitude + shift);
  const auto rounded = detail::bit_cast<float>((bits + noise) & ~dropped);
  return x != x ? x : detail::bit_cast<float>(detail::bit_cast<u32>(shift == 0 ? rounded : rounded - shift) | sign);
}

}  // namespace eachwise
