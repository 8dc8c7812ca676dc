// The calls on host memory: plain loops, with the GPU's conversions and math.
#pragma once

#include <future>

#include "device/operands/norm.hpp"
#include "operands.cuh"

namespace eachwise {
namespace detail {

/// The type of `ew::cpu`.
struct cpu_target {
  int most_threads = 1;

  /// Shares a large call among up to so many threads, the calling one included. No result changes.
  [[nodiscard]] cpu_target threads(int count) const {  // NOLINT(readability-convert-member-functions-to-static)
    if (count < 1) fail("cpu.threads: count must be at least 1, not ", count);
    return {count};
  }
};

/// Fewer elements than this take about as long as starting a thread does.
inline constexpr i64 elements_worth_a_thread = 1 << 17;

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

/// Compilers make no vectors of 8-byte numbers that pass through 32-bit registers.
template <class T>
concept wide_number = sizeof(T) == 8 && (real_float<T> || integer<T>);

template <wide_number T>
repeated<T> host_element(const array_in<T>& source, i64 i) {
  return {source.data[i]};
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

template <wide_number T, class Results>
  requires same<decltype(some<Results>().get(0)), T>
void host_put(const array_out<T>& source, i64 i, const Results& results) {
  if (results.kept(0)) source.data[i] = results.get(0);
}

template <class Iterator, class Results>
void host_put(const iterator_out<Iterator>& source, i64 i, const Results& results) {
  if (results.kept(0)) source.iterator[i] = source.assignable(results.get(0));
}

/// nvcc's pass for the device must not see the loops: it would object to each host-only operator that they reach.
inline constexpr bool is_pass_for_host = EACHWISE_ARCH == 0;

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

/// The functor and the sources are copies, so that the compiler need not fear that a store changes them.
template <bool Packed, class F, class... In, class... Out, int... K>
void host_loop(i64 first, i64 end, F& f, const std::tuple<In...> ins, indices<K...> /*k*/, const Out... outs) {
  std::apply(
      [&](const In&... in) {
        for (i64 i = first; i < end; ++i) {
          const auto all = host_apply<Packed>(f, i, in...);
          (host_put(outs, i, results_for_output<K, sizeof...(Out), typename Out::element>(all)), ...);
        }
      },
      ins);
}

/// Each item in `breaks` waits for those before it.
template <class F, class... In, class... Out>
void host_transform(cpu_target target, std::span<const i64> sizes, std::span<const u32> breaks, const F& f,
                    const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  constexpr bool packed =
      runs_packed<F, type_list<typename In::type::element...>, type_list<typename Out::type::element...>>;
  if constexpr (check_host_functor<packed, F, typename In::type...>() && is_pass_for_host) {
    // Of the elements of all items from `item` on.
    const auto run_range = [&](std::size_t item, i64 first, i64 end) {
      for (F own = f; end > 0; first -= sizes[item], end -= sizes[item], ++item) {
        if (first >= sizes[item]) continue;
        const auto sources =
            std::apply([&](const In&... in) { return std::tuple<typename In::type...>(in[item]...); }, ins);
        std::apply(
            [&](const Out&... out) {
              host_loop<packed>(first < 0 ? 0 : first, end < sizes[item] ? end : sizes[item], own, sources,
                                indices_below<sizeof...(Out)>{}, out[item]...);
            },
            outs);
      }
    };
    for (std::size_t run = 0, item = 0; run <= breaks.size(); ++run) {
      const std::size_t start = item;
      i64 elements = 0;
      for (; item < (run < breaks.size() ? breaks[run] : sizes.size()); ++item) elements += sizes[item];
      const i64 worth = elements / elements_worth_a_thread;
      const i64 threads = worth < 1 ? 1 : worth < target.most_threads ? worth : target.most_threads;
      std::vector<std::future<void>> others;
      for (i64 k = 1; k < threads; ++k)
        others.push_back(std::async(std::launch::async, run_range, start, elements / threads * k,
                                    k + 1 == threads ? elements : elements / threads * (k + 1)));
      run_range(start, 0, elements / threads);
      for (std::future<void>& each : others) each.get();
    }
  }
}

template <class R>
state_t<R> host_combine(R& reducer, const state_t<R>& a, const state_t<R>& b) {
  return convert<state_t<R>>(lane(unmark(reducer.op)(operand_of<R>(a), operand_of<R>(b)), 0));
}

/// leaf(first, threads) to leaf(end - 1, threads), combined pairwise so that the error grows with the logarithm of
/// their number. The tree is the same for any number of threads.
template <class R, class Leaf>
state_t<R> host_tree(R& reducer, i64 first, i64 end, int threads, const Leaf& leaf) {
  if (end - first < 2) return first == end ? reducer.identity : leaf(first, threads);
  const i64 middle = first + (end - first) / 2;
  if (threads < 2) {
    const state_t<R> left = host_tree(reducer, first, middle, 1, leaf);
    return host_combine(reducer, left, host_tree(reducer, middle, end, 1, leaf));
  }
  auto later = std::async(std::launch::async, [=, &leaf, own = reducer]() mutable {
    return host_tree(own, middle, end, threads / 2, leaf);
  });
  const state_t<R> left = host_tree(reducer, first, middle, threads - threads / 2, leaf);
  return host_combine(reducer, left, later.get());
}

/// Up to `host_block` elements, in lanes that the compiler can make vectors of.
inline constexpr i64 host_lanes = 32;
inline constexpr i64 host_block = 16 * host_lanes;

template <class R, class Element, int... J>
state_t<R> host_lanes_total(R& reducer, i64 first, i64 end, const Element& element, indices<J...> /*j*/) {
  state_t<R> totals[] = {(static_cast<void>(J), reducer.identity)...};
  for (; end - first >= host_lanes; first += host_lanes) {
    for (i64 j = 0; j < host_lanes; ++j) totals[j] = host_combine(reducer, totals[j], element(first + j));
  }
  for (i64 j = 0; j < end - first; ++j) totals[j] = host_combine(reducer, totals[j], element(first + j));
  for (i64 half = host_lanes / 2; half != 0; half /= 2) {
    for (i64 j = 0; j < half; ++j) totals[j] = host_combine(reducer, totals[j], totals[j + half]);
  }
  return totals[0];
}

/// With `total`, `results` has one source; else one for each item.
template <class R, class F, class... In, class Results>
void host_reduce(cpu_target target, std::span<const i64> sizes, R reducer, F map, const std::tuple<In...>& ins,
                 const Results& results, bool total) {
  constexpr bool packed = runs_packed<F, type_list<typename In::type::element...>, type_list<void>>;
  if constexpr (check_host_callable<decltype(R::op)>() && check_host_callable<decltype(R::finish)>() &&
                check_host_functor<packed, F, typename In::type...>() && is_pass_for_host) {
    using state = state_t<R>;
    const auto threads_for = [](i64 elements, int most) {
      return static_cast<int>(elements / elements_worth_a_thread < most ? elements / elements_worth_a_thread : most);
    };
    const auto of_item = [&](i64 item, int threads) {
      const i64 size = sizes[item];
      return host_tree(reducer, 0, (size + host_block - 1) / host_block, threads_for(size, threads),
                       [&](i64 block, int /*threads*/) {
                         R own = reducer;
                         F own_map = map;
                         const auto element = [&](i64 i) -> state {
                           const auto all = std::apply(
                               [&](const In&... in) { return host_apply<packed>(own_map, i, in[item]...); }, ins);
                           const auto mapped = results_for_output<0, 1, void>(all);
                           if (!mapped.kept(0)) return own.identity;
                           const auto value = mapped.template as<own_t<decltype(mapped.get(0))>>();
                           if constexpr (requires { own.lift(value); }) {
                             return own.lift(value);
                           } else {
                             return to_state<R>(argument<false>(value, 0));
                           }
                         };
                         const i64 first = block * host_block;
                         return host_lanes_total(own, first, size - first < host_block ? size : first + host_block,
                                                 element, indices_below<host_lanes>{});
                       });
    };
    const auto items = static_cast<i64>(sizes.size());
    i64 elements = 0;
    for (const i64 size : sizes) elements += size;
    // As on the GPU, every input is read before any result is written.
    std::vector<registers<state, 1>> totals(total ? 1 : items);
    const state all_items =
        host_tree(reducer, 0, items, threads_for(elements, target.most_threads), [&](i64 item, int threads) -> state {
          if (total) return of_item(item, threads);
          totals[item].set(0, of_item(item, threads));
          return reducer.identity;
        });
    if (total) totals[0].set(0, all_items);
    for (i64 k = 0; k < std::ssize(totals); ++k) {
      const auto finished = reducer.finish(convert<widened_t<state>>(totals[k].get(0)));
      const returned<plain_t<decltype(finished)>, 1, false> all{{finished}};
      host_put(results[k], 0, results_for_output<0, 1, typename Results::type::element>(all));
    }
  }
}

}  // namespace
}  // namespace detail

/// In place of a stream: run on the host, over host memory, before returning. `cpu.threads(n)` uses several threads.
inline constexpr detail::cpu_target cpu{};

}  // namespace eachwise
