// Functions for 8-bit state, whose own error is thousands of times theirs. On a GPU they have no branches.
#pragma once

#include "function.hpp"
#include "libm.hpp"

namespace eachwise::detail {

/// Within 2 ulps.
struct rough_sqrt_op : real_operation<1> {
  static constexpr int instructions = 4;

  template <class T>
  EACHWISE_FN static T apply(T x) {
    return libm::sqrt(x);
  }
#if EACHWISE_ARCH
  EACHWISE_FN static float apply(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
#endif
};

/// Within 2 ulps. A divisor beyond 2^126 counts as infinite.
struct rough_div_op : real_operation<2> {
  static constexpr int instructions = 5;

  template <class T>
  EACHWISE_FN static T apply(T a, T b) {
    return a / b;
  }
#if EACHWISE_ARCH
  EACHWISE_FN static float apply(float a, float b) {
    asm("div.approx.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
};

/// For x from 0 to 2^24, within 2e-6 of the result, or within 1e-12. NaN gives NaN.
struct rough_cube_root_op : real_operation<1> {
  static constexpr int instructions = 3;

  EACHWISE_FN static double apply(double x) { return libm::pow(x, 1.0 / 3); }
  EACHWISE_FN static float apply(float x) {
#if EACHWISE_ARCH
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    x *= 1.0F / 3;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    // A third of the bits is within 4%, and each of Halley's steps cubes that error.
    float root = bit_cast<float>(bit_cast<i32>(x) / 3 + 0x2A510680);
    for (int step = 0; step < 2; ++step) {
      const float cube = root * root * root;
      root *= (cube + 2 * x) / (2 * cube + x);
    }
    return x < 1e-36F ? 0 : root;
#endif
  }
};

}  // namespace eachwise::detail
