// The calls on host memory: plain loops, on the calling thread, with the GPU's conversions and math.
#pragma once

#include "device/operands/norm.hpp"
#include "operands.cuh"

namespace eachwise {
namespace detail {

/// The type of `ew::cpu`.
struct cpu_target {};

namespace {  // NOLINT(*-in-header): each file's loops keep its own compiler options

#if defined(__CUDACC_EXTENDED_LAMBDA__)
template <class F>
inline constexpr bool is_device_lambda = __nv_is_extended_device_lambda_closure_type(F);
#else
template <class F>
inline constexpr bool is_device_lambda = false;
#endif

/// nvcc lets the host call a __device__ lambda, and the call returns garbage.
template <class F>
constexpr bool check_host_callable() {
  static_assert(
      !is_device_lambda<unmarked_t<F>>,
      "eachwise: ew::cpu cannot call a __device__ lambda: drop the annotation, or make it __host__ __device__");
  return !is_device_lambda<unmarked_t<F>>;
}

template <class Source>
auto host_element(const Source& source, i64 i) {
  return source.fetch_one(i);
}

template <class Iterator, class T>
registers<T, 1> host_element(const iterator_in<Iterator, T>& source, i64 i) {
  const typename Iterator::value_type value = source.iterator[i];
  registers<T, 1> one{};
  one.set(0, convert<T>(value));
  return one;
}

template <class Source, class Results>
void host_put(const Source& source, i64 i, const Results& results) {
  source.template put<false>(i, results);
}

template <class Iterator, class Results>
void host_put(const iterator_out<Iterator>& source, i64 i, const Results& results) {
  if (results.kept(0)) source.iterator[i] = source.assignable(results.get(0));
}

template <bool Packed, class F, class... In>
constexpr bool check_host_functor() {
  if constexpr (check_host_callable<F>()) {
    return check_arguments<Packed, unmarked_t<F>, decltype(argument<Packed>(host_element(some<In>(), 0), 0))...>();
  }
  return false;
}

template <bool Packed, class F, class... In>
auto host_apply(F& f, [[maybe_unused]] i64 i, const In&... in) {
  return [&](auto... arguments) {
    return returned<decltype(unmark(f)(arguments...)), 1, Packed>{{unmark(f)(arguments...)}};
  }(argument<Packed>(host_element(in, i), 0)...);
}

template <class F, class... In, class... Out>
void host_transform(std::span<const i64> sizes, F f, const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  constexpr bool packed =
      runs_packed<F, type_list<typename In::type::element...>, type_list<typename Out::type::element...>>;
  if constexpr (check_host_functor<packed, F, typename In::type...>()) {
    [&]<int... I, int... K>(indices<I...>, indices<K...>) {
      for (std::size_t item = 0; item < sizes.size(); ++item) {
        for (i64 i = 0; i < sizes[item]; ++i) {
          const auto all = host_apply<packed>(f, i, std::get<I>(ins)[item]...);
          (host_put(std::get<K>(outs)[item], i,
                    results_for_output<K, sizeof...(Out), typename Out::type::element>(all)),
           ...);
        }
      }
    }(indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
  }
}

/// leaf(first) to leaf(end - 1), combined pairwise so that the error grows with the logarithm of their number.
template <class R, class Leaf>
state_t<R> host_tree(R& reducer, i64 first, i64 end, const Leaf& leaf) {
  if (end - first < 2) return first == end ? reducer.identity : leaf(first);
  const i64 middle = first + (end - first) / 2;
  return convert<state_t<R>>(lane(unmark(reducer.op)(operand_of<R>(host_tree(reducer, first, middle, leaf)),
                                                     operand_of<R>(host_tree(reducer, middle, end, leaf))),
                                  0));
}

/// With `total`, `results` has one source; else one for each item.
template <class R, class F, class... In, class Results>
void host_reduce(std::span<const i64> sizes, R reducer, F map, const std::tuple<In...>& ins, const Results& results,
                 bool total) {
  constexpr bool packed = runs_packed<F, type_list<typename In::type::element...>, type_list<void>>;
  if constexpr (check_host_callable<decltype(R::op)>() && check_host_callable<decltype(R::finish)>() &&
                check_host_functor<packed, F, typename In::type...>()) {
    using state = state_t<R>;
    const auto of_item = [&](i64 item) {
      return host_tree(reducer, 0, sizes[item], [&](i64 i) -> state {
        const auto all = std::apply([&](const In&... in) { return host_apply<packed>(map, i, in[item]...); }, ins);
        const auto mapped = results_for_output<0, 1, void>(all);
        if (!mapped.kept(0)) return reducer.identity;
        const auto value = mapped.template as<own_t<decltype(mapped.get(0))>>();
        if constexpr (requires { reducer.lift(value); }) {
          return reducer.lift(value);
        } else {
          return to_state<R>(argument<false>(value, 0));
        }
      });
    };
    const auto items = static_cast<i64>(sizes.size());
    // As on the GPU, every input is read before any result is written.
    std::vector<registers<state, 1>> totals(total ? 1 : items);
    for (i64 k = 0; k < std::ssize(totals); ++k) {
      totals[k].set(0, total ? host_tree(reducer, 0, items, of_item) : of_item(k));
    }
    for (i64 k = 0; k < std::ssize(totals); ++k) {
      const auto finished = reducer.finish(convert<widened_t<state>>(totals[k].get(0)));
      const returned<plain_t<decltype(finished)>, 1, false> all{{finished}};
      host_put(results[k], 0, results_for_output<0, 1, typename Results::type::element>(all));
    }
  }
}

}  // namespace
}  // namespace detail

/// In place of a stream: run on the host, over host memory, before returning.
inline constexpr detail::cpu_target cpu{};

}  // namespace eachwise
