// Reductions.
#pragma once

#include "transform.cuh"

namespace eachwise {
namespace detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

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

template <bool List, bool PerItem, class Target, class Reducer, class F, class... In, class Results>
void run_reduce(const call_names& names, [[maybe_unused]] const Target& target, std::span<const i64> sizes,
                const Reducer& reducer, const F& map, const std::tuple<In...>& ins, const Results& results) {
  using result = typename Results::type::element;
  const auto run_with = [&](const auto& resolved) {
    run_reduce<List, PerItem>(names, target, sizes, resolved, map, ins, results);
  };
  if constexpr (same<Reducer, norm_order>) {
    using real = choose_t<(one_of<own_t<result>, double, complex<double>> || ... ||
                           one_of<own_t<typename In::type::element>, double, complex<double>>),
                          double, float>;
    if (reducer.p != reducer.p) fail(names.function, ": the order of the norm is NaN");
    reducer.p == 2 ? run_with(euclidean_norm<real>{}) : run_with(power_norm<real>(static_cast<real>(reducer.p)));
  } else if constexpr (has_identity<unmarked_t<Reducer>>) {
    using state =
        typename decltype(accumulator_for<Reducer, F, result, as_number_t<typename In::type::element>...>())::type;
    auto resolved = builtin_reducer<state>(reducer);
    if constexpr (integer<result> && integer<state> && is_extreme<Reducer>) {
      // An empty array gives the result's extreme; the accumulator's would wrap.
      resolved.identity = to_state<decltype(resolved)>(identity_of<result>(unmark(reducer)));
    }
    run_with(resolved);
  } else if constexpr (requires { reducer.op, reducer.identity, reducer.finish; }) {
    std::apply(
        [&](const In&... in) {
          const operand operands[] = {in.erased()..., {}};
          check_sizes_and_addresses(names, {sizes, operands});
        },
        ins);
    if constexpr (same<Target, cpu_target>) {
      host_reduce(target, sizes, reducer, map, ins, results, !PerItem);
#if defined(__CUDACC__)
    } else if constexpr (check_gpu_functor<F>() && check_gpu_functor<decltype(reducer.op)>() &&
                         check_gpu_functor<decltype(reducer.finish)>()) {
      gpu_reduce<List, PerItem>(target, sizes, reducer, map, ins, results);
#endif
    }
  } else {
    static_assert(never<Reducer>,
                  "eachwise: a reducer is ew::add, ew::mul, ew::minimum, ew::maximum, ew::any, ew::all, ew::norm(p) or "
                  "ew::reducer(op, identity)");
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

}  // namespace
}  // namespace detail

/// *result = the reduction of map(inputs[i]...) for i below n; the reducer's identity if n is 0.
template <class Where, class... In, class Result, class Reducer, class F = detail::identity_fn>
static void transform_reduce(const Where& place, long long n, const detail::in_arguments<In...>& inputs, Result result,
                             Reducer reducer, const F& map = {}) {
  const detail::call_names names{"transform_reduce", sizeof...(In), false};
  detail::run_reduce<false, false>(names, detail::target_of(names.function, place), {&n, 1}, reducer, map,
                                   detail::single_inputs(inputs),
                                   detail::shared(detail::result_source(names.function, result)));
}

/// results[k] = the reduction of item k; or, given `total(result)`, that of all items together.
template <class Where, class Sizes, class... In, class Results, class Reducer, class F = detail::identity_fn>
static void transform_reduce_each(const Where& place, const Sizes& sizes, const detail::in_arguments<In...>& inputs,
                                  Results results, Reducer reducer, const F& map = {}) {
  const detail::call_names names{"transform_reduce_each", sizeof...(In), true};
  const auto target = detail::target_of(names.function, place);
  const std::vector<long long> lengths = detail::read_sizes(names.function, sizes);
  const auto ins = detail::all_list_sources<false>(names, lengths.size(), inputs.all);
  if constexpr (requires { results.result; }) {
    detail::run_reduce<true, false>(names, target, lengths, reducer, map, ins,
                                    detail::shared(detail::result_source(names.function, results.result)));
  } else if (!lengths.empty()) {
    detail::sources<decltype(detail::result_source(names.function, results))> each;
    each.held.reserve(lengths.size());
    for (std::size_t k = 0; k < lengths.size(); ++k)
      each.held.push_back(detail::result_source(names.function, results + k));
    detail::run_reduce<true, true>(names, target, lengths, reducer, map, ins, each);
  }
}

}  // namespace eachwise
