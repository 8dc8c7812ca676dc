// Functions that compare and select. All but lerp are exact, and none branches on a value.
#pragma once

#include "arithmetic.hpp"

namespace eachwise {
namespace detail {

EACHWISE_BEGIN_USER_CALLS

// Complex numbers and CUDA's pairs can be equal, but have no order.
#define EACHWISE_COMPARISON(name, expression)                                                   \
  struct name##_op : operation<2, opcode::name, packing::any_output> {                          \
    static constexpr bool takes_complex = code == opcode::eq || code == opcode::ne;             \
    template <class T>                                                                          \
    EACHWISE_FN static bool apply(T a, T b) {                                                   \
      return expression;                                                                        \
    }                                                                                           \
    template <class A, class B>                                                                 \
      requires(takes_complex || !(cuda_pair<A> || cuda_pair<B>))                                \
    EACHWISE_FN static auto by_operators(A a, B b) -> decltype(static_cast<bool>(expression)) { \
      return static_cast<bool>(expression);                                                     \
    }                                                                                           \
  };
EACHWISE_COMPARISON(eq, a == b)
EACHWISE_COMPARISON(ne, !(a == b))
EACHWISE_COMPARISON(lt, a < b)
EACHWISE_COMPARISON(le, a <= b)
EACHWISE_COMPARISON(gt, a > b)
EACHWISE_COMPARISON(ge, a >= b)
#undef EACHWISE_COMPARISON

/// The larger or smaller of two numbers, with -0 below +0 as in the GPU's instructions.
template <opcode Code>
struct extreme_op : operation<2, Code, packing::any_output> {
  static constexpr bool larger = Code == opcode::maximum || Code == opcode::fmax;
  static constexpr bool keeps_nan = Code == opcode::maximum || Code == opcode::minimum;
  static constexpr bool takes_complex = false;

  template <class T>
  EACHWISE_FN static T apply(T a, T b) {
    if constexpr (EACHWISE_ARCH >= 800 && same<T, float>) {
      return by_instruction(a, b);
    } else if constexpr (real_float<T>) {
      using bits = choose_t<same<T, float>, u32, u64>;
      const bits x = bit_cast<bits>(a);
      const bits y = bit_cast<bits>(b);
      const bool first = (larger ? a > b : a < b) | (keeps_nan ? a != a : b != b);
      const bits tie = larger ? x & y : x | y;
      const bits unequal = first ? x : y;
      return bit_cast<T>(a == b ? tie : unequal);
    } else {
      return by_operators(a, b);
    }
  }

  template <class T, one_of<T> U>
    requires requires(T x) { lt_op::by_operators(x, x); }
  EACHWISE_FN static T by_operators(T a, U b) {
    if constexpr (other_real<T>) {
      if (const double x = keeps_nan ? a : b; x != x) return a;
    }
    return (larger ? b < a : a < b) ? a : b;
  }

 private:
  EACHWISE_FN static float by_instruction(float a, [[maybe_unused]] float b) {
#if EACHWISE_ARCH >= 800
    if constexpr (Code == opcode::maximum) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    if constexpr (Code == opcode::minimum) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    if constexpr (Code == opcode::fmax) a = ::fmaxf(a, b);
    if constexpr (Code == opcode::fmin) a = ::fminf(a, b);
#endif
    return a;
  }
};

using maximum_fn = function<extreme_op<opcode::maximum>>;
using minimum_fn = function<extreme_op<opcode::minimum>>;

struct clamp_fn {
  static constexpr packing packs = packing::any_output;
  template <class X, class Low, class High>
  EACHWISE_FN auto operator()(X x, Low lo, High hi) const {
    return minimum_fn{}(maximum_fn{}(x, lo), hi);
  }
};

struct relu_fn {
  static constexpr packing packs = packing::any_output;
  template <class T>
  EACHWISE_FN auto operator()(T x) const {
    return maximum_fn{}(x, false);
  }
};

struct sign_op : operation<1> {
  static constexpr bool takes_complex = false;

  template <class T>
  EACHWISE_FN static auto apply(T x) {
    lane_t<T> zero{};  // as a constant, nvcc warns of its comparison with an unsigned x
    return cast<lane_t<T>>((zero < x) - (x < zero));
  }
  template <class T>
  EACHWISE_FN static auto by_operators(T x) -> decltype(static_cast<T>(lt_op::by_operators(T{}, x) - 1)) {
    return apply(x);
  }
};

struct isfinite_op : real_operation<1> {
  template <class T>
  EACHWISE_FN static auto apply(T x) {
    if constexpr (is_complex<T>) {
      return apply(x.re) && apply(x.im);
    } else {
      return eachwise::abs(x) < infinity<lane_t<T>>();
    }
  }
};

/// The truth of a scalar as a bool, or of each lane as a mask.
template <class T>
EACHWISE_FN auto truth(const T& x) {
  if constexpr (same<T, pack<bool>> || !is_pack<T>) {
    return cast<bool>(x);
  } else {
    return function<ne_op>{}(x, false);
  }
}

/// Logical and if Both, and logical or if not.
template <bool Both>
struct connective_fn {
  static constexpr packing packs = packing::any_output;
  template <class A, class B>
  EACHWISE_FN auto operator()(const A& a, const B& b) const {
    if constexpr (is_pack<A> || is_pack<B>) {
      const u32 x = as_pack<bool>(truth(a)).bits;
      const u32 y = as_pack<bool>(truth(b)).bits;
      return pack<bool>(lane_storage<bool>{Both ? x & y : x | y});
    } else if constexpr (Both) {
      return truth(a) && truth(b);
    } else {
      return truth(a) || truth(b);
    }
  }
};

struct logical_not_fn {
  static constexpr packing packs = packing::any_output;
  template <class T>
  EACHWISE_FN auto operator()(const T& x) const {
    if constexpr (is_pack<T>) {
      return pack<bool>(lane_storage<bool>{~truth(x).bits});
    } else {
      return !truth(x);
    }
  }
};

struct where_fn {
  template <class C, class A, class B>
  EACHWISE_FN auto operator()(const C& condition, const A& a, const B& b) const {
    if constexpr (is_pack<A> || is_pack<B>) {
      return select(as_pack<bool>(truth(condition)), as_pack<promoted_lane_t<A, B>>(a),
                    as_pack<promoted_lane_t<A, B>>(b));
    } else if constexpr (is_pack<C>) {
      return (*this)(condition, as_pack<promoted_t<A, B>>(a), b);
    } else if constexpr (is_traced<C> || is_traced<A> || is_traced<B>) {
      return trace_call(*this, condition, a, b);
    } else if constexpr (same<A, B>) {
      return truth(condition) ? a : b;
    } else if constexpr (numeric<A> && numeric<B>) {
      return (*this)(condition, convert<promoted_t<A, B>>(a), convert<promoted_t<A, B>>(b));
    } else if constexpr (requires { static_cast<decltype(a + b)>(a), static_cast<decltype(a + b)>(b); }) {
      return (*this)(condition, static_cast<decltype(a + b)>(a), static_cast<decltype(a + b)>(b));
    } else {
      return refuse_types<where_fn>(a, b);
    }
  }

 private:
  template <class T>
  EACHWISE_FN static pack<T> select(pack<bool> mask, pack<T> a, pack<T> b) {
    if constexpr (half_float<T>) {
      return pack<T>(lane_storage<T>{(a.bits & mask.bits) | (b.bits & ~mask.bits)});
    } else {
      return {mask.lane(0) ? a.lane(0) : b.lane(0), mask.lane(1) ? a.lane(1) : b.lane(1)};
    }
  }
};

struct lerp_op : real_operation<3> {
  /// Measuring from the nearer end makes weights 0 and 1 exact.
  template <class A, class B, class W>
  EACHWISE_FN static auto apply(A start, B end, W weight) {
    const auto near_start = eachwise::abs(weight) < 0.5F;
    return eachwise::fma(where_fn{}(near_start, weight, eachwise::sub(weight, 1)), end - start,
                         where_fn{}(near_start, start, end));
  }
  template <other_real A, class B, class W>
  EACHWISE_FN static auto by_operators(A start, B end, W weight) {
    return apply(start, end, weight);
  }
};

EACHWISE_END_USER_CALLS

}  // namespace detail

EACHWISE_OBJECT detail::function<detail::eq_op> eq{};
EACHWISE_OBJECT detail::function<detail::ne_op> ne{};
EACHWISE_OBJECT detail::function<detail::lt_op> lt{};
EACHWISE_OBJECT detail::function<detail::le_op> le{};
EACHWISE_OBJECT detail::function<detail::gt_op> gt{};
EACHWISE_OBJECT detail::function<detail::ge_op> ge{};
/// NaN if either argument is.
EACHWISE_OBJECT detail::maximum_fn maximum{};
EACHWISE_OBJECT detail::minimum_fn minimum{};
/// The other argument if one is NaN.
EACHWISE_OBJECT detail::function<detail::extreme_op<detail::opcode::fmax>> fmax{};
EACHWISE_OBJECT detail::function<detail::extreme_op<detail::opcode::fmin>> fmin{};
/// x limited to [lo, hi]. NaN in any argument gives NaN; lo > hi gives hi.
EACHWISE_OBJECT detail::clamp_fn clamp{};
EACHWISE_OBJECT detail::relu_fn relu{};
/// -1, 0 or 1; 0 for NaN, as in PyTorch.
EACHWISE_OBJECT detail::function<detail::sign_op> sign{};
EACHWISE_OBJECT detail::function<detail::isfinite_op> isfinite{};
EACHWISE_OBJECT detail::connective_fn<true> logical_and{};
EACHWISE_OBJECT detail::connective_fn<false> logical_or{};
EACHWISE_OBJECT detail::logical_not_fn logical_not{};
/// a where the condition holds, else b.
EACHWISE_OBJECT detail::where_fn where{};
/// start + weight * (end - start), rounded after the subtraction and at the end.
EACHWISE_OBJECT detail::function<detail::lerp_op> lerp{};

}  // namespace eachwise
