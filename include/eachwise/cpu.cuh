// The calls on host memory: plain loops, with the GPU's conversions and math.
#pragma once

#include "plan/helper_thread.hpp"
#include "reductions.cuh"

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
  return source.open().fetch_one(i);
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
  [[maybe_unused]] constexpr bool floats =
      wants_floats<unmarked_t<F>, decltype(argument<Packed>(host_element(in, 0), 0))...>;
  return [&](auto... arguments) {
    return returned<decltype(unmark(f)(arguments...)), 1, Packed>{{unmark(f)(arguments...)}};
  }(as_wanted<floats>(argument<Packed>(host_element(in, i), 0))...);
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
      on_threads(0, threads, [&](i64 k) {
        run_range(start, elements / threads * k, k + 1 == threads ? elements : elements / threads * (k + 1));
      });
    }
  }
}

template <class R>
state_t<R> host_combine(R& reducer, const state_t<R>& a, const state_t<R>& b) {
  return convert<state_t<R>>(lane(unmark(reducer.op)(operand_of<R>(a), operand_of<R>(b)), 0));
}

/// In place of the reducer of an output that has none.
struct no_reducer {
  struct nothing {
  } identity;
};

inline no_reducer::nothing host_combine(no_reducer& /*none*/, no_reducer::nothing a, no_reducer::nothing /*b*/) {
  return a;
}

/// The reducers of all of a call's outputs, as one.
template <class... R>
struct joint_reducer {
  std::tuple<R...> each;
  results<state_t<R>...> identity;
};

template <class... R, class States>
States host_combine(joint_reducer<R...>& all, const States& a, const States& b) {
  return [&]<int... K>(indices<K...>) {
    return make_results(host_combine(std::get<K>(all.each), get<K>(a), get<K>(b))...);
  }(indices_below<sizeof...(R)>{});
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
  R own = reducer;
  state_t<R> left = reducer.identity;
  state_t<R> right = reducer.identity;
  side_by_side([&] { left = host_tree(reducer, first, middle, threads - threads / 2, leaf); },
               [&] { right = host_tree(own, middle, end, threads / 2, leaf); });
  return host_combine(reducer, left, right);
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

template <class Out>
auto reducer_of(const Out& out) {
  if constexpr (Out::type::reduces) {
    return out.held.reducer;
  } else {
    return no_reducer{};
  }
}

/// Takes an element's result for one output. Gives its accumulator, if the output reduces.
template <class Out, class R, class Results>
state_t<R> host_take(const Out& out, [[maybe_unused]] R& reducer, [[maybe_unused]] i64 item, [[maybe_unused]] i64 i,
                     const Results& mapped) {
  if constexpr (!Out::type::reduces) {
    host_put(out[item], i, mapped);
    return {};
  } else {
    if (!mapped.kept(0)) return reducer.identity;
    const auto value = mapped.template as<own_t<decltype(mapped.get(0))>>();
    if constexpr (requires { reducer.lift(value); }) {
      return reducer.lift(value);
    } else {
      return to_state<R>(argument<false>(value, 0));
    }
  }
}

template <int K, class Out, class States>
void host_finish(const Out& out, const States& of_all, const std::vector<registers<States, 1>>& by_item) {
  if constexpr (Out::type::reduces) {
    for (std::size_t k = 0; k < (Out::per_item ? by_item.size() : 1); ++k) {
      const auto total = get<K>(Out::per_item ? by_item[k].get(0) : of_all);
      const auto finished = out.held.reducer.finish(convert<widened_t<plain_t<decltype(total)>>>(total));
      const returned<plain_t<decltype(finished)>, 1, false> all{{finished}};
      host_put(out.results, static_cast<i64>(k),
               results_for_output<0, 1, typename decltype(Out::results)::element>(all));
    }
  }
}

template <class Out>
constexpr bool check_host_reducer() {
  using reducer = decltype(reducer_of(some<const Out&>()));
  if constexpr (Out::type::reduces)
    return check_host_callable<decltype(reducer::op)>() && check_host_callable<decltype(reducer::finish)>();
  return true;
}

template <class Out>
concept reduces_each_item = Out::per_item;

/// A call with an output that reduces.
template <class F, class... In, class... Out, int... K>
void host_reduce(cpu_target target, std::span<const i64> sizes, const F& f, const std::tuple<In...>& ins,
                 const std::tuple<Out...>& outs, indices<K...> /*k*/) {
  constexpr bool packed =
      runs_packed<F, type_list<typename In::type::element...>, type_list<typename Out::type::element...>>;
  if constexpr ((check_host_reducer<Out>() && ...) && check_host_functor<packed, F, typename In::type...>() &&
                is_pass_for_host) {
    joint_reducer<decltype(reducer_of(std::get<K>(outs)))...> reducer{
        {reducer_of(std::get<K>(outs))...}, make_results(reducer_of(std::get<K>(outs)).identity...)};
    using state = decltype(reducer.identity);
    const auto threads_for = [](i64 elements, int most) {
      return static_cast<int>(elements / elements_worth_a_thread < most ? elements / elements_worth_a_thread : most);
    };
    const auto of_block = [&](i64 item, i64 first) {
      auto own = reducer;
      F own_f = f;
      const auto element = [&](i64 i) -> state {
        const auto all = std::apply([&](const In&... in) { return host_apply<packed>(own_f, i, in[item]...); }, ins);
        return make_results(host_take(std::get<K>(outs), std::get<K>(own.each), item, i,
                                      results_for_output<K, sizeof...(Out), typename Out::type::element>(all))...);
      };
      const i64 end = sizes[item] - first < host_block ? sizes[item] : first + host_block;
      return host_lanes_total(own, first, end, element, indices_below<host_lanes>{});
    };
    i64 elements = 0;
    for (const i64 size : sizes) elements += size;
    // As on the GPU, every input is read before any result is written.
    std::vector<registers<state, 1>> by_item((reduces_each_item<Out> || ...) ? sizes.size() : 0);
    const state of_all = host_tree(
        reducer, 0, std::ssize(sizes), threads_for(elements, target.most_threads), [&](i64 item, int threads) {
          auto own = reducer;
          const state total =
              host_tree(own, 0, (sizes[item] + host_block - 1) / host_block, threads_for(sizes[item], threads),
                        [&](i64 block, int /*threads*/) { return of_block(item, block * host_block); });
          if (!by_item.empty()) by_item[item].set(0, total);
          return total;
        });
    (host_finish<K>(std::get<K>(outs), of_all, by_item), ...);
  }
}

/// Each item in `breaks` waits for those before it.
template <class F, class... In, class... Out>
void host_call(cpu_target target, std::span<const i64> sizes, std::span<const u32> breaks, const F& f,
               const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  if constexpr ((Out::type::reduces || ...)) {
    host_reduce(breaks.empty() ? target : cpu_target{}, sizes, f, ins, outs, indices_below<sizeof...(Out)>{});
  } else {
    host_transform(target, sizes, breaks, f, ins, outs);
  }
}

}  // namespace
}  // namespace detail

/// In place of a stream: run on the host, over host memory, before returning. `cpu.threads(n)` uses several threads.
inline constexpr detail::cpu_target cpu{};

}  // namespace eachwise
