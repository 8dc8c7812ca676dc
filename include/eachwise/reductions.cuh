// How a `reduce_into` becomes an operand: its reducer gets an accumulator, and its results get sources.
#pragma once

#include "device/operands/norm.hpp"
#include "operands.cuh"

namespace eachwise::detail {

/// An output that is reduced. The call sets `partials` once it has scratch memory.
template <class Reducer, class Results, bool PerItem>
struct reduction {
  using type = partials_out<Reducer>;
  static constexpr bool per_item = PerItem;
  mutable type held;
  Results results;

  [[nodiscard]] operand erased() const { return {&held, sizeof held}; }
};

/// The same while its reducer is still the one that was passed. `Result` is the type of the values that it writes.
template <class Reducer, class Results, bool PerItem, class Result>
struct open_reduction {
  Reducer reducer;
  Results results;
};

/// The accumulator of a built-in op. The host cannot ask a map what it returns, so this follows from the arrays: the
/// result's type, or float at least, widened by any input of the result's kind.
template <class Op, class F, class Result, class... In>
constexpr auto accumulator_for() {
  using first = own_t<std::tuple_element_t<0, std::tuple<In..., void>>>;
  using result = choose_t<number<Result>, Result, first>;
  if constexpr ((marks_of<Op> & mark_packed) != 0 && half_float<first>) {
    return type_tag<first>{};
  } else if constexpr (!number<result>) {
    static_assert(never<Op>, "eachwise: only numbers have a built-in identity: write ew::reducer(op, identity)");
  } else if constexpr (same<F, identity_fn>) {
    return promote<result, choose_t<number<In>, In, bool>...>();
  } else if constexpr (integer<result> && is_extreme<Op>) {
    return promote<result, i64>();  // a value beyond its range saturates: see `to_state`
  } else if constexpr (whole<result>) {
    return promote<result, choose_t<integer<In> && integer<result>, In, bool>...>();
  } else {
    return promote<result, choose_t<one_of<own_t<In>, double, complex<double>>, double, bool>...>();
  }
}

template <class Result>
auto result_source(const char* function, const Result& result) {
  const auto source = output_source(result);
  if constexpr (is_array_out<plain_t<decltype(source)>>) {
    constexpr int alignment = element_access<typename plain_t<decltype(source)>::element>;
    if (source.data == nullptr) fail(function, ": the result is a null pointer");
    if (reinterpret_cast<u64>(source.data) % alignment != 0) {
      fail(function, ": the result is not aligned to the ", alignment, " bytes of its type");
    }
  }
  return source;
}

/// Calls `then` with the reducer that has an accumulator for these types.
template <class F, class Result, class... In, class Reducer, class Then>
void with_reducer(const char* function, type_list<In...> /*elements*/, const Reducer& reducer, const Then& then) {
  if constexpr (same<Reducer, norm_order>) {
    using real =
        choose_t<(one_of<own_t<Result>, double, complex<double>> || ... || one_of<own_t<In>, double, complex<double>>),
                 double, float>;
    if (reducer.p != reducer.p) fail(function, ": the order of the norm is NaN");
    reducer.p == 2 ? then(euclidean_norm<real>{}) : then(power_norm<real>(static_cast<real>(reducer.p)));
  } else if constexpr (has_identity<unmarked_t<Reducer>>) {
    using state = typename decltype(accumulator_for<Reducer, F, Result, as_number_t<In>...>())::type;
    auto resolved = builtin_reducer<state>(reducer);
    if constexpr (integer<Result> && integer<state> && is_extreme<Reducer>) {
      // An empty array gives the result's extreme; the accumulator's would wrap.
      resolved.identity = to_state<decltype(resolved)>(identity_of<Result>(unmark(reducer)));
    }
    then(resolved);
  } else if constexpr (requires { reducer.op, reducer.identity, reducer.finish; }) {
    then(reducer);
  } else {
    static_assert(never<Reducer>,
                  "eachwise: a reducer is ew::add, ew::mul, ew::minimum, ew::maximum, ew::any, ew::all, ew::norm(p) or "
                  "ew::reducer(op, identity)");
  }
}

template <class F, class Elements, class Out, class Then>
void with_closed(const char* /*function*/, const Out& out, const Then& then) {
  then(out);
}
template <class F, class Elements, class Reducer, class Results, bool PerItem, class Result, class Then>
void with_closed(const char* function, const open_reduction<Reducer, Results, PerItem, Result>& out, const Then& then) {
  with_reducer<F, Result>(function, Elements{}, out.reducer, [&]<class R>(const R& reducer) {
    then(reduction<R, Results, PerItem>{{nullptr, reducer}, out.results});
  });
}

template <class Out>
inline constexpr bool is_open_reduction = false;
template <class Reducer, class Results, bool PerItem, class Result>
inline constexpr bool is_open_reduction<open_reduction<Reducer, Results, PerItem, Result>> = true;

/// Calls `then` with the outputs, each `open_reduction` among them as a `reduction`. `Elements` lists the inputs'
/// types.
template <class F, class Elements, int K = 0, class... Out, class Then, class... Done>
void with_reductions(const char* function, const std::tuple<Out...>& outs, const Then& then, const Done&... done) {
  if constexpr (!(is_open_reduction<Out> || ...)) {
    then(outs);
  } else if constexpr (K == sizeof...(Out)) {
    then(std::tuple<Done...>(done...));
  } else {
    with_closed<F, Elements>(function, std::get<K>(outs), [&](const auto& closed) {
      with_reductions<F, Elements, K + 1>(function, outs, then, done..., closed);
    });
  }
}

/// An output of a call on one array.
template <class A>
auto single_output(const char* function, const A& argument) {
  if constexpr (is_reduce_into<A>) {
    const auto result = result_source(function, argument.results);
    return open_reduction<decltype(A::reducer), plain_t<decltype(result)>, false, typename decltype(result)::element>{
        argument.reducer, result};
  } else {
    return shared(output_source(argument));
  }
}

/// The same for a list of so many items. One source has the results of them all, at their positions.
template <class Results, class Reducer>
auto list_reduction(const char* function, std::size_t items, const reduce_into_argument<Results, Reducer>& argument) {
  if constexpr (is_total<Results>) {
    return single_output(function, reduce_into(argument.results.result, argument.reducer));
  } else {
    const auto first = items == 0 ? output_source(argument.results) : result_source(function, argument.results);
    return open_reduction<Reducer, plain_t<decltype(first)>, true, typename decltype(first)::element>{argument.reducer,
                                                                                                      first};
  }
}

}  // namespace eachwise::detail
