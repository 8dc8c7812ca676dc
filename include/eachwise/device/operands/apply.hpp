// Calls a functor on each of a thread's elements, as scalars or as packs.
#pragma once

#include "functor.hpp"
#include "registers.hpp"
#include "results.hpp"

namespace eachwise::detail {

/// One value that stands for every element.
template <class T>
struct repeated {
  using element = T;
  T value;
  EACHWISE_FN T get(int /*i*/) const { return value; }
  EACHWISE_FN T pair(int /*i*/) const { return value; }
};

/// What the functor receives in its call number i.
template <bool Packed, class Elements>
EACHWISE_FN auto argument(const Elements& elements, int i) {
  using T = typename Elements::element;
  if constexpr (Packed) {
    return elements.pair(i);
  } else if constexpr (half_float<T>) {
    return lane(cast<float>(elements.pair(i / 2)), i % 2);
  } else {
    return elements.get(i);
  }
}

template <class F, class... A>
EACHWISE_FN constexpr bool is_callable() {
  return requires(F& f, A... a) { f(a...); };
}

template <class T>
using fp8_as_float_t = choose_t<same<as_number_t<T>, float>, float, T>;

/// CUDA's fp8 types convert only by a cast, so a functor that cannot take them as they are gets floats.
template <class F, class... A>
concept wants_floats = (!same<A, fp8_as_float_t<A>> || ...) && !is_callable<F, A...>();

EACHWISE_EITHER_SIDE
template <bool WantsFloats, class T>
EACHWISE_FN auto as_wanted(const T& x) {
  if constexpr (WantsFloats && !same<T, fp8_as_float_t<T>>) {
    return convert<float>(x);
  } else {
    return x;
  }
}

template <class F, class... A>
concept takes_temporaries = requires(F& f) { f(some<A>()...); };

/// No static_assert can see an error in the body of a generic functor, but the error's backtrace shows this name.
template <class F, class... A>
EACHWISE_FN constexpr bool in_ew_packed_write_only_operators_and_ew_functions() {
  return is_callable<F, A...>();
}

template <bool Packed, class F, class... A>
EACHWISE_FN constexpr bool takes() {
  if constexpr (Packed) {
    return in_ew_packed_write_only_operators_and_ew_functions<F, A...>();
  } else {
    return is_callable<F, A...>();
  }
}

/// Only a warning, since a functor that reads through such a reference gives the right result.
template <class F>
[[deprecated(
    "eachwise: a functor's arguments are copies, so a write through its reference parameter is lost: take "
    "values, and return a result for each output")]] EACHWISE_FN constexpr void
warn_of_reference() {}

template <bool Packed, class F, class... A>
EACHWISE_FN constexpr bool check_call() {
  constexpr bool callable = takes<Packed, F, A...>();
  static_assert(callable || Packed,
                "eachwise: the functor cannot be called with one element of each input: check the number and the types "
                "of its parameters (__half and __nv_bfloat16 elements arrive as float)");
  static_assert(callable || !Packed,
                "eachwise: a functor in ew::packed works on two values at once: give it one auto parameter for each "
                "input, call ew:: functions, and write ew::where(c, a, b) in place of if and ?:");
  if constexpr (callable) {
    if constexpr (!takes_temporaries<F, A...>) warn_of_reference<F>();
    constexpr bool returns = !same<decltype(some<F&>()(some<A&>()...)), void>;
    static_assert(returns, "eachwise: the functor must return one result for each output, but returns nothing");
    return returns;
  }
  return false;
}

template <bool Packed, class F, class... A>
EACHWISE_FN constexpr bool check_arguments() {
  return check_call<Packed, F, choose_t<wants_floats<F, A...>, fp8_as_float_t<A>, A>...>();
}

/// What the calls for N elements returned.
template <class R, int N, bool Packed>
struct returned {
  static constexpr int calls = Packed ? (N + 1) / 2 : N;
  R call[calls];
};

/// The results of N elements that are meant for output K of Count, whose elements are T.
template <int K, int Count, class T, class R, int N, bool Packed>
struct output_results {
  using result = decltype(result_for<K, Count, T>(some<R>()));
  using value = decltype(value_of(some<result>()));
  static constexpr int size = N;
  static constexpr bool always_kept = !is_conditional<result>;
  const returned<R, N, Packed>& all;

  EACHWISE_FN result from_call(int call) const { return result_for<K, Count, T>(all.call[call]); }
  EACHWISE_FN bool kept(int i) const { return is_kept(from_call(Packed ? i / 2 : i), i % 2); }
  EACHWISE_FN auto get(int i) const { return lane(value_of(from_call(Packed ? i / 2 : i)), i % 2); }

  template <class U>
  EACHWISE_FN registers<U, N> as() const {
    registers<U, N> stored{};
    if constexpr (!check_result<value, U>()) {
      return stored;
    } else if constexpr (half_float<U>) {
      EACHWISE_UNROLL
      for (int i = 0; i < N; i += 2) {
        if constexpr (Packed) {
          stored.set_pair(i / 2, as_pack<U>(value_of(from_call(i / 2))));
        } else {
          stored.set_pair(i / 2, join_as<U>(get(i), get(i + 1 < N ? i + 1 : i)));
        }
      }
      return stored;
    } else {
      EACHWISE_UNROLL
      for (int i = 0; i < N; ++i) stored.set(i, convert<U>(get(i)));
      return stored;
    }
  }
};

template <int K, int Count, class T, class R, int N, bool Packed>
EACHWISE_FN output_results<K, Count, T, R, N, Packed> results_for_output(const returned<R, N, Packed>& all) {
  return {all};
}

#if defined(__CUDACC__)

template <bool Packed, class F, class... Elements>
EACHWISE_DEVICE auto call_once(F& f, [[maybe_unused]] int i, const Elements&... in) {
  // The arguments are named, so that a parameter of reference type can bind to them.
  constexpr bool floats = wants_floats<F, decltype(argument<Packed>(in, 0))...>;
  return [&](auto... arguments) { return f(arguments...); }(as_wanted<floats>(argument<Packed>(in, i))...);
}

template <int N, bool Packed, int... Call, class F, class... Elements>
EACHWISE_DEVICE auto call_each(indices<Call...> /*calls*/, F& f, const Elements&... in) {
  using R = decltype(call_once<Packed>(f, 0, in...));
  return returned<R, N, Packed>{{call_once<Packed>(f, Call, in...)...}};
}

/// For a generated functor that calls one long function many times.
template <class F, class... A>
__device__ __noinline__ auto out_of_line(F f, A... arguments) {
  return f(arguments...);
}

/// Calls f exactly once for each of N elements, or for each pair of them.
template <int N, bool Packed, class F, class... Elements>
EACHWISE_DEVICE auto apply(F& f, const Elements&... in) {
  return call_each<N, Packed>(indices_below<returned<int, N, Packed>::calls>{}, unmark(f), in...);
}

#endif

}  // namespace eachwise::detail
