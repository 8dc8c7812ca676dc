// The 16-bit floating-point storage types, and their exact conversions from and to float.
#pragma once

#include "language.hpp"

namespace eachwise::detail {

struct float16 {
  u16 bits;
};

struct bfloat16 {
  u16 bits;
};

template <class T>
concept half_float = one_of<T, float16, bfloat16>;

EACHWISE_FN float to_float(bfloat16 x) { return bit_cast<float>(u32{x.bits} << 16); }

EACHWISE_FN float to_float(float16 x) {
#if EACHWISE_ARCH
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const u32 sign = u32{x.bits & 0x8000U} << 16;
  const u32 magnitude = x.bits & 0x7FFFU;
  if (magnitude < 0x0400U) return bit_cast<float>(sign | bit_cast<u32>(static_cast<float>(magnitude) * 0x1p-24F));
  const u32 rebias = magnitude >= 0x7C00U ? 255 - 31 : 127 - 15;
  return bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
#endif
}

/// `bits` without its low `dropped` bits, rounded to nearest, ties to even.
EACHWISE_FN u32 shift_and_round(u32 bits, int dropped) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

/// The nearest T to x, ties to even.
template <half_float T>
EACHWISE_FN T round_to(float x) {
  constexpr u16 nan = 0x7FFF;  // what the GPU's conversions give, in both formats
  T result{};
  if constexpr (same<T, bfloat16>) {
#if EACHWISE_ARCH >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    result.bits = x != x ? nan : static_cast<u16>(shift_and_round(bit_cast<u32>(x), 16));
#endif
  } else {
#if EACHWISE_ARCH
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    const u32 magnitude = bit_cast<u32>(x) & 0x7FFFFFFFU;
    u32 rounded = 0x7C00;
    if (magnitude < bit_cast<u32>(0x1p-14F)) {
      // Floats next to 0.5 are 2^-24 apart, as float16's subnormals are, so the addition does the rounding.
      rounded = bit_cast<u32>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<u32>(0.5F);
    } else if (magnitude < bit_cast<u32>(65536.0F)) {
      rounded = shift_and_round(magnitude - ((127U - 15U) << 23), 13);
    }
    result.bits = x != x ? nan : static_cast<u16>(((bit_cast<u32>(x) >> 16) & 0x8000U) | rounded);
#endif
  }
  static_cast<void>(nan);
  return result;
}

/// The nearest T to x. Passing through the nearest float would round twice; through the odd one of its two
/// neighbours it does not.
template <half_float T>
EACHWISE_FN T round_to(double x) {
  const auto nearest = static_cast<float>(x);
  const double back = nearest;
  u32 bits = bit_cast<u32>(nearest);
  if (back < x || back > x) {
    const bool went_outward = (back > x) == (x > 0);
    bits = (bits - (went_outward ? 1 : 0)) | 1;
  }
  return round_to<T>(bit_cast<float>(bits));
}

}  // namespace eachwise::detail
