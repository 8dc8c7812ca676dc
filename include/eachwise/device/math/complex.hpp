// Complex arithmetic.
#pragma once

#include "../types/number.hpp"
#include "libm.hpp"

namespace eachwise::detail {

template <class T>
EACHWISE_FN complex<T> operator+(complex<T> a, complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
EACHWISE_FN complex<T> operator-(complex<T> a, complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T>
EACHWISE_FN complex<T> operator-(complex<T> a) {
  return {-a.re, -a.im};
}

template <class T>
EACHWISE_FN complex<T> operator*(complex<T> a, complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// Smith's method: dividing through by the larger part of b keeps the intermediate values in range.
template <class T>
EACHWISE_FN complex<T> operator/(complex<T> a, complex<T> b) {
  if (b.re == 0 && b.im == 0) return {a.re / libm::fabs(b.re), a.im / libm::fabs(b.im)};
  if (libm::fabs(b.re) < libm::fabs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  // The sums below reach twice the largest part.
  constexpr T half_of_range = same<T, float> ? T(0x1p126) : T(same<T, float> ? 0 : 0x1p1022);
  if (libm::fabs(b.re) > half_of_range || libm::fabs(a.re) > half_of_range || libm::fabs(a.im) > half_of_range) {
    a = {a.re / 2, a.im / 2};
    b = {b.re / 2, b.im / 2};
  }
  const T slope = b.im / b.re;
  const T length = b.re + b.im * slope;
  return {(a.re + a.im * slope) / length, (a.im - a.re * slope) / length};
}

template <class T>
EACHWISE_FN bool operator==(complex<T> a, complex<T> b) {
  return a.re == b.re && a.im == b.im;
}

/// The root with a non-negative real part, with C's results for infinities and signed zeros.
template <class T>
EACHWISE_FN complex<T> complex_sqrt(complex<T> z) {
  const T x = libm::fabs(z.re);
  const T y = libm::fabs(z.im);
  if (y == infinity<T>()) return {y, z.im};
  if (x == 0 && y == 0) return {0, z.im};
  // An even power of two keeps |z| + |x| clear of both overflow and the subnormals.
  const bool large = x > 1 || y > 1;
  const T scale = large ? T{0x1p-4} : T{0x1p56};
  const T unscale = large ? T{0x1p2} : T{0x1p-28};
  const T size = x == infinity<T>() ? x : libm::hypot(x * scale, y * scale);
  const T major = libm::sqrt((size + x * scale) / 2) * unscale;
  const T minor = y / (2 * major);
  return z.re < 0 ? complex<T>{minor, libm::copysign(major, z.im)} : complex<T>{major, libm::copysign(minor, z.im)};
}

}  // namespace eachwise::detail
