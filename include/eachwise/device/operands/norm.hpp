// Norms that neither overflow nor underflow when their result is representable, in one pass over the values.
#pragma once

#include "reducer.hpp"

namespace eachwise {
namespace detail {

/// The 2-norm, by Blue's method: squares go to one of three sums by their size, the outer two scaled. A run of
/// values is classified as a whole by its plain sum of squares, so ordinary data pays one comparison a run.
template <real_float T>
struct euclidean_norm {
  // Each sum has room for 2^32 terms or more, and what underflows within it is below its last bit.
  static constexpr T low = same<T, float> ? T(0x1p-90) : T(0x1p-900);
  static constexpr T high = same<T, float> ? T(0x1p60) : T(same<T, float> ? 0 : 0x1p900);
  static constexpr T grow = same<T, float> ? T(0x1p86) : T(same<T, float> ? 0 : 0x1p600);
  static constexpr T shrink = same<T, float> ? T(0x1p-80) : T(0x1p-600);

  struct sums {
    T small, middle, large;
  };

  struct add_sums {
    EACHWISE_FN sums operator()(sums a, sums b) const {
      return {a.small + b.small, a.middle + b.middle, a.large + b.large};
    }
  };

  struct root {
    EACHWISE_FN T operator()(sums s) const {
      if (s.large != 0) return libm::sqrt(s.large + s.middle * shrink * shrink) / shrink;
      if (s.middle != 0) return libm::sqrt(s.middle + s.small / grow / grow);
      return libm::sqrt(s.small) / grow;
    }
  };

  add_sums op;
  sums identity;
  root finish;

  template <class V, int N>
  EACHWISE_FN sums lift(const registers<V, N>& values) const {
    return classified([&](T scale) { return squares(values, scale); });
  }

  /// For a run whose values, times a scale, have this sum of squares.
  template <class Squares>
  EACHWISE_FN static sums classified(const Squares& squares_at) {
    const T plain_sum = squares_at(1);
    if (plain_sum >= low && plain_sum <= high) return {0, plain_sum, 0};
    const T scaled = squares_at(plain_sum < low ? grow : shrink);
    return plain_sum < low ? sums{scaled, 0, 0} : sums{0, 0, scaled};
  }

 private:
  template <class V, int N>
  EACHWISE_FN static T squares(const registers<V, N>& values, T scale) {
    T sum = 0;
    EACHWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      const auto z = convert<complex<T>>(argument<false>(values, i));
      sum += (z.re * scale) * (z.re * scale);
      if constexpr (category_of<V> == category::complex) sum += (z.im * scale) * (z.im * scale);
    }
    return sum;
  }
};

/// (x / scale)^p. Not inlined, since it stands in a kernel some fifty times and pow is long; so static, or files with
/// different math options would share it.
template <real_float T>
#if defined(__CUDACC__)
__host__ __device__ __noinline__
#endif
    static T weight(T x, T scale, T p) {
  if (x == scale) return 1;
  const T ratio = x / scale;
  // A ratio out of range still counts when p is small.
  if (libm::fabs(p) < 1 && !(ratio > T(0x1p-126) && ratio < infinity<T>()))
    return libm::pow(x, p) / libm::pow(scale, p);
  return libm::pow(ratio, p);
}

/// The norm of any order p, held as the sum of (|x| / scale)^p. The scale is the magnitude that weighs most: the
/// largest for positive p, the smallest for negative p. Orders 0 and 1 need no scale, infinite ones no sum.
template <real_float T>
struct power_norm {
  struct scaled_sum {
    T scale, sum;
  };

  struct merge {
    T p;
    EACHWISE_FN scaled_sum operator()(scaled_sum a, scaled_sum b) const {
      if (p == 0 || p == 1) return {a.scale, a.sum + b.sum};
      const T scale = p > 0 ? eachwise::maximum(a.scale, b.scale) : eachwise::minimum(a.scale, b.scale);
      if (!eachwise::isfinite(p)) return {scale, 0};
      // The same bits for (a, b) as for (b, a), also when contracted, so that the lanes of a warp agree.
      const scaled_sum major = a.scale == scale ? a : b;
      const scaled_sum minor = a.scale == scale ? b : a;
      return {scale, major.sum + minor.sum * weight(minor.scale, scale, p)};
    }
  };

  struct root {
    T p;
    EACHWISE_FN T operator()(scaled_sum s) const {
      if (p == 0 || p == 1) return s.sum;
      if (!eachwise::isfinite(p) || s.scale == 0 || s.sum == 0) return s.scale;
      // For small p the root alone can be out of float's range.
      return static_cast<T>(s.scale * libm::pow(static_cast<double>(s.sum), 1.0 / p));
    }
  };

  merge op;
  scaled_sum identity;
  root finish;

  EACHWISE_FN explicit power_norm(T p) : op{p}, identity{p < 0 ? infinity<T>() : 0, 0}, finish{p} {}

  template <class V, int N>
  EACHWISE_FN scaled_sum lift(const registers<V, N>& values) const {
    const T p = op.p;
    scaled_sum run = identity;
    T size[N];
    EACHWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      size[i] = eachwise::abs(convert<choose_t<category_of<V> == category::complex, complex<T>, T>>(values.get(i)));
    }
    if (p == 0 || p == 1) {
      EACHWISE_UNROLL
      for (const T x : size) run.sum += p == 1 ? x : (x != 0 ? 1 : 0);
      return run;
    }
    EACHWISE_UNROLL
    for (const T x : size) run.scale = p > 0 ? eachwise::maximum(run.scale, x) : eachwise::minimum(run.scale, x);
    if (eachwise::isfinite(p)) {
      EACHWISE_UNROLL
      for (const T x : size) run.sum += weight(x, run.scale, p);
    }
    return run;
  }
};

/// What `ew::norm` gives. A call turns it into one of the two reducers above.
struct norm_order {
  double p;
};

}  // namespace detail

/// The reducer for the norm of order p, as torch.linalg.vector_norm defines it for any p, 0 and infinite ones included.
EACHWISE_FN detail::norm_order norm(double p) { return {p}; }

}  // namespace eachwise
