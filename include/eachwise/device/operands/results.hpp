// Takes apart what a functor returns: one value or a tuple, scalars or packs, to be stored always or on a condition.
#pragma once

#include "../types/pack.hpp"

namespace eachwise {
namespace detail {

/// Several results from a generated functor, which has no cuda::std::tuple.
template <class... T>
struct results {};
template <class First, class... Rest>
struct results<First, Rest...> {
  First first;
  results<Rest...> rest;
};

EACHWISE_FN results<> make_results() { return {}; }
template <class First, class... Rest>
EACHWISE_FN results<First, Rest...> make_results(const First& first, const Rest&... rest) {
  return {first, make_results(rest...)};
}

template <int K, class... T>
EACHWISE_FN auto get(const results<T...>& all) {
  if constexpr (K == 0) {
    return all.first;
  } else {
    return get<K - 1>(all.rest);
  }
}

/// What `store_if` gives.
template <class Condition, class Value>
struct conditional {
  Condition keep;
  Value value;
};

template <class T>
inline constexpr bool is_conditional = false;
template <class Condition, class Value>
inline constexpr bool is_conditional<conditional<Condition, Value>> = true;

template <class T>
concept optional_like = requires(T x) { x.has_value(), *x; };

/// The number of elements of a tuple or a pair; 0 for anything else.
template <class T>
inline constexpr int tuple_size = 0;
template <template <class...> class Tuple, class... T>
  requires(!number<Tuple<T...>>) && requires(Tuple<T...> all) { get<0>(all); }
inline constexpr int tuple_size<Tuple<T...>> = sizeof...(T);

/// Result K of Count, as a value or a `conditional`. With `Whole`, a tuple is the single output's value.
EACHWISE_EITHER_SIDE
template <int K, int Count, bool Whole, class R>
EACHWISE_FN auto result_at(const R& r) {
  if constexpr (optional_like<R> && !Whole) {
    using value = plain_t<decltype(*r)>;
    return result_at<K, Count, Whole>(conditional<bool, value>{r.has_value(), r.has_value() ? *r : value{}});
  } else if constexpr (is_conditional<R>) {
    const auto value = result_at<K, Count, Whole>(r.value);
    return conditional<decltype(r.keep), plain_t<decltype(value)>>{r.keep, value};
  } else if constexpr (Whole || (Count == 1 && tuple_size<R> == 0)) {
    return r;
  } else if constexpr (tuple_size<R> == Count) {
    return result_at<0, 1, (tuple_size<plain_t<decltype(get<K>(r))>> > 0)>(get<K>(r));
  } else {
    static_assert(never<R>,
                  "eachwise: the functor must return one result for each output: a value for one output, a "
                  "cuda::std::tuple of as many values for several");
    return 0;
  }
}

/// Whether R, an option or not, is itself a value for an output of type T. An iterator without a value type (void)
/// takes anything.
template <class R, class T>
EACHWISE_FN constexpr bool is_whole_result() {
  if constexpr (is_conditional<R>) {
    return is_whole_result<decltype(R::value), T>();
  } else if constexpr (same<T, void> || same<R, T>) {
    return !optional_like<R> || same<R, T>;
  } else {
    return tuple_size<R> > 0 && tuple_size<T> > 0;
  }
}

/// Result K of Count, for an output whose elements are T.
template <int K, int Count, class T, class R>
EACHWISE_FN auto result_for(const R& r) {
  return result_at<K, Count, (Count == 1 && is_whole_result<R, T>())>(r);
}

EACHWISE_EITHER_SIDE
template <class R>
EACHWISE_FN auto value_of(const R& r) {
  if constexpr (is_conditional<R>) {
    return r.value;
  } else {
    return r;
  }
}

template <class R>
EACHWISE_FN bool is_kept(const R& r, int which_lane) {
  if constexpr (is_conditional<R>) {
    return convert<bool>(lane(r.keep, which_lane));
  } else {
    return true;
  }
}

template <class R, class T>
EACHWISE_FN constexpr bool check_result() {
  constexpr bool fits = converts_to<choose_t<is_pack<R>, lane_t<R>, R>, T>;
  static_assert(fits, "eachwise: the functor's result does not convert to the output's element type");
  return fits;
}

}  // namespace detail

/// A result that is written only where the condition holds; elsewhere the output keeps what it had.
template <class Condition, class Value>
EACHWISE_FN detail::conditional<Condition, Value> store_if(const Condition& condition, const Value& value) {
  return {condition, value};
}

}  // namespace eachwise
