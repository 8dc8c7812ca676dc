// The C math library under one overloaded name for float and double, on the host and on the device.
#pragma once

#include "../types/language.hpp"

#if !defined(__CUDACC__)
#include <cmath>
#endif

namespace eachwise::detail::libm {

#define EACHWISE_LIBM_1(name)                              \
  EACHWISE_FN float name(float x) { return ::name##f(x); } \
  EACHWISE_FN double name(double x) { return ::name(x); }
#define EACHWISE_LIBM_2(name)                                          \
  EACHWISE_FN float name(float x, float y) { return ::name##f(x, y); } \
  EACHWISE_FN double name(double x, double y) { return ::name(x, y); }

// clang-format off
EACHWISE_LIBM_1(acos)  EACHWISE_LIBM_1(asin)  EACHWISE_LIBM_1(atan)  EACHWISE_LIBM_1(ceil)  EACHWISE_LIBM_1(cos)
EACHWISE_LIBM_1(cosh)  EACHWISE_LIBM_1(erf)   EACHWISE_LIBM_1(erfc)  EACHWISE_LIBM_1(exp)   EACHWISE_LIBM_1(expm1)
EACHWISE_LIBM_1(fabs)  EACHWISE_LIBM_1(floor) EACHWISE_LIBM_1(log)   EACHWISE_LIBM_1(log10) EACHWISE_LIBM_1(log1p)
EACHWISE_LIBM_1(log2)  EACHWISE_LIBM_1(rint)  EACHWISE_LIBM_1(sin)   EACHWISE_LIBM_1(sinh)  EACHWISE_LIBM_1(sqrt)
EACHWISE_LIBM_1(tan)   EACHWISE_LIBM_1(tanh)  EACHWISE_LIBM_1(trunc) EACHWISE_LIBM_1(exp2)
EACHWISE_LIBM_2(copysign) EACHWISE_LIBM_2(hypot) EACHWISE_LIBM_2(pow) EACHWISE_LIBM_2(atan2) EACHWISE_LIBM_2(fmod)

EACHWISE_FN float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
EACHWISE_FN double fma(double a, double b, double c) { return ::fma(a, b, c); }
// clang-format on

#undef EACHWISE_LIBM_1
#undef EACHWISE_LIBM_2

#if EACHWISE_ARCH
EACHWISE_FN float lgamma(float x) { return ::lgammaf(x); }
EACHWISE_FN double lgamma(double x) { return ::lgamma(x); }
EACHWISE_FN float rsqrt(float x) { return ::rsqrtf(x); }
EACHWISE_FN double rsqrt(double x) { return ::rsqrt(x); }

/// 1 / x within 1 ulp, for x between 2^-126 and 2^126. A division would first check for the other cases.
EACHWISE_FN float normal_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
// Plain lgamma writes the global `signgam`, which is a data race between threads.
static inline double lgamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}
static inline float lgamma(float x) { return static_cast<float>(lgamma(static_cast<double>(x))); }
static inline float rsqrt(float x) { return 1 / ::sqrtf(x); }
static inline double rsqrt(double x) { return 1 / ::sqrt(x); }
static inline float normal_reciprocal(float x) { return 1 / x; }
#endif

}  // namespace eachwise::detail::libm
