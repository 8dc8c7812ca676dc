// Turns a generic functor into an expression, by calling it on the host with stand-ins for its arguments.
//
// Tile code cannot call a __device__ function or use an object such as ew::exp, and its kernels take only pointers and
// numbers. So the functor never reaches the kernel. The type of what it returns says what to compute, and the numbers
// that it met on the way become the kernel's parameters.
#pragma once

#include "../device/operands/results.hpp"
#include "primitives.cuh"

namespace eachwise::detail::tiled {

/// The leaves of an expression: the kernel's parameter I, the element's position, and a number from the functor.
template <int I>
struct parameter {};
struct position {};
struct constant {};

/// A built-in function that CUDA Tile lacks.
template <class Op>
struct missing {};
template <class Op>
inline constexpr bool is_missing = false;
template <class Op>
inline constexpr bool is_missing<missing<Op>> = true;

/// Stands for the T that Op gives for the arguments A.
template <class T, class Op, class... A>
struct traced {
  static constexpr int constants = (int{same<Op, constant>} + ... + A::constants);
  static constexpr int operations = (1 + ... + A::operations);
  static constexpr bool complete = (!is_missing<Op> && ... && A::complete);
  static_assert(operations <= 2000,
                "eachwise: the functor is too long for CUDA Tile, where a value counts again at each use: give "
                "ew::cuda_tile<F> an apply of its own");

  u64 constant_bits[constants > 0 ? constants : 1];  ///< from left to right

  /// Exists to explain itself: `x > 0 ? a : b`, `expf(x)` and a `float` parameter all end up here.
  EACHWISE_FN operator choose_t<number<T>, T, bool>() const {  // NOLINT(misc-explicit-constructor)
    static_assert(never<T>,
                  "eachwise: a functor on CUDA Tile works on many values at once: give it auto parameters, call ew:: "
                  "functions (ew::exp, not exp), and write ew::where(c, a, b) in place of if and ?:");
    return {};
  }
};

}  // namespace eachwise::detail::tiled

namespace eachwise::detail {

template <class T, class Op, class... A>
inline constexpr bool is_traced<tiled::traced<T, Op, A...>> = true;
template <class T, class Op, class... A>
struct lane_of<tiled::traced<T, Op, A...>> : type_tag<T> {};

}  // namespace eachwise::detail

namespace eachwise::detail::tiled {

/// A number that tile code can hold.
template <class T>
concept plain_number = number<T> && !is_complex<own_t<T>> && sizeof(T) <= 8;

template <class T, class Op, class... A>
EACHWISE_FN traced<T, Op, A...> node(const A&... a) {
  traced<T, Op, A...> made{};
  int count = 0;
  [[maybe_unused]] const auto append = [&](const u64* bits, int size) {
    for (int i = 0; i < size; ++i) made.constant_bits[count++] = bits[i];
  };
  (append(a.constant_bits, A::constants), ...);
  return made;
}

template <class T>
EACHWISE_FN u64 bits_of(T x) {
  return detail::bit_cast<bits_t<T>>(x);
}

/// A number, traced or not, as a traced T.
template <class T, class A>
EACHWISE_FN auto as_traced(const A& a) {
  if constexpr (!is_traced<A>) {
    static_assert(plain_number<A>, "eachwise: a functor on CUDA Tile can compute only with real numbers and integers");
    return traced<T, constant>{{bits_of(convert<T>(a))}};
  } else if constexpr (same<lane_t<A>, T>) {
    return a;
  } else {
    return node<T, convert_op>(a);
  }
}

/// A 16-bit float that is widened and narrowed again keeps its bits, as in the usual kernel's copies.
template <half_float T, int I>
EACHWISE_FN traced<T, parameter<I>> as_traced(const traced<float, convert_op, traced<T, parameter<I>>>& /*widened*/) {
  return {};
}

template <class T, class From, class Op, class... A>
EACHWISE_FN auto cast(const traced<From, Op, A...>& x) {
  return as_traced<T>(x);
}

/// Op on arguments that are converted to T first, giving a Result.
template <class Result, class Op, class T, class... A>
EACHWISE_FN auto operate(const A&... a) {
  using op = choose_t<has_primitive<Op, choose_t<true, T, A>...>, Op, missing<Op>>;
  return node<Result, op>(as_traced<T>(a)...);
}

/// The functions whose one definition is made of other function objects.
template <class Op>
concept composed = one_of<Op, frac_op, gelu_op, isfinite_op, lerp_op, reciprocal_op, sigmoid_op, sign_op>;

template <class Op, class... A>
EACHWISE_FN auto trace_call(function<Op> f, const A&... a) {
  using T = typename Op::template domain<promoted_t<lane_t<A>...>>;
  if constexpr (composed<Op>) {
    return Op::apply(as_traced<T>(a)...);
  } else {
    return operate<decltype(f(lane_t<A>{}...)), Op, choose_t<same<T, bool>, int, T>>(a...);
  }
}

template <class C, class A, class B>
EACHWISE_FN auto trace_call(where_fn f, const C& condition, const A& a, const B& b) {
  using T = widened_t<decltype(f(true, lane_t<A>{}, lane_t<B>{}))>;
  return node<T, where_fn>(as_traced<bool>(condition), as_traced<T>(a), as_traced<T>(b));
}

template <class A, class B>
concept some_traced = is_traced<A> || is_traced<B>;

/// The type in which C++ adds or compares these.
template <class... A>
using usual_t = decltype((0 + ... + widened_t<lane_t<A>>{}));

#define EACHWISE_TRACED_OPERATOR(symbol, Op, ...)                                                  \
  template <class A, class B>                                                                      \
    requires some_traced<A, B>                                                                     \
  EACHWISE_FN auto operator symbol(const A& a, const B& b) {                                       \
    return operate<decltype(some<usual_t<A>>() symbol some<usual_t<B>>()), Op, __VA_ARGS__>(a, b); \
  }

EACHWISE_TRACED_OPERATOR(+, add_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(-, sub_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(*, mul_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(/, quotient_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(%, remainder_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(&, bit_and_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(|, bit_or_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(^, bit_xor_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(<<, shift_left_op, usual_t<A>)
EACHWISE_TRACED_OPERATOR(>>, shift_right_op, usual_t<A>)
EACHWISE_TRACED_OPERATOR(==, eq_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(!=, ne_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(<, lt_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(<=, le_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(>, gt_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(>=, ge_op, usual_t<A, B>)
EACHWISE_TRACED_OPERATOR(&&, bit_and_op, bool)
EACHWISE_TRACED_OPERATOR(||, bit_or_op, bool)

#undef EACHWISE_TRACED_OPERATOR

template <class T, class... Rest>
EACHWISE_FN auto operator+(const traced<T, Rest...>& x) {
  return as_traced<usual_t<T>>(x);
}

template <class T, class... Rest>
EACHWISE_FN auto operator-(const traced<T, Rest...>& x) {
  return operate<usual_t<T>, neg_op, usual_t<T>>(x);
}

template <class T, class... Rest>
EACHWISE_FN auto operator~(const traced<T, Rest...>& x) {
  return x ^ ~usual_t<T>{0};
}

template <class T, class... Rest>
EACHWISE_FN auto operator!(const traced<T, Rest...>& x) {
  return operate<bool, bit_xor_op, bool>(x, true);
}

}  // namespace eachwise::detail::tiled
