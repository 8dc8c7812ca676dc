// The 8-bit floating-point storage types, and their conversions from and to float.
#pragma once

#include "half.hpp"

namespace eachwise::detail {

/// Has no infinity: what is too large for it becomes NaN.
struct float8_e4m3 {
  u8 bits;
};

/// The upper half of a float16.
struct float8_e5m2 {
  u8 bits;
};

template <class T>
concept quarter_float = one_of<T, float8_e4m3, float8_e5m2>;

EACHWISE_FN float to_float(float8_e5m2 x) { return to_float(float16{static_cast<u16>(x.bits << 8)}); }

EACHWISE_FN float to_float(float8_e4m3 x) {
  // In a float16's place its bits are worth 2^-8 of their value, the subnormal ones too.
  const u32 magnitude = x.bits & 0x7FU;
  return 256 *
         to_float(float16{static_cast<u16>((x.bits & 0x80U) << 8 | (magnitude == 0x7F ? 0x7F80 : magnitude << 7))});
}

/// The nearest T to x, ties to even. A NaN keeps its sign.
template <quarter_float T>
EACHWISE_FN T round_to(float x) {
  constexpr bool is_e4m3 = same<T, float8_e4m3>;
  const u32 sign = bit_cast<u32>(x) >> 24 & 0x80U;
  const u32 magnitude = bit_cast<u32>(x) & 0x7FFFFFFFU;
  // The least that rounds away from the largest finite value, which is 448 or 57,344.
  const bool overflows = magnitude >= (is_e4m3 ? bit_cast<u32>(464.0F) + 1 : bit_cast<u32>(61440.0F));
  const u32 beyond = sign | (is_e4m3 || x != x ? 0x7F : 0x7C);
#if EACHWISE_ARCH >= 890
  u16 pair;
  if constexpr (is_e4m3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(x));
  if constexpr (!is_e4m3) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(x));
  return {static_cast<u8>(overflows ? beyond : pair)};
#else
  if (overflows) return {static_cast<u8>(beyond)};
  constexpr u32 bias = is_e4m3 ? 7 : 15;
  if (magnitude >= (128 - bias) << 23)
    return {static_cast<u8>(sign | shift_and_round(magnitude - ((127 - bias) << 23), is_e4m3 ? 20 : 21))};
  // Floats next to this one are as far apart as T's subnormals, so the addition does the rounding.
  constexpr float coarse = is_e4m3 ? 0x1p14F : 0x1p7F;
  return {static_cast<u8>(sign | (bit_cast<u32>(bit_cast<float>(magnitude) + coarse) - bit_cast<u32>(coarse)))};
#endif
}

}  // namespace eachwise::detail
