// Elementwise calls.
#pragma once

#include "cuda_tile/trait.hpp"
#include "plan/item_order.hpp"
#include "target.cuh"

#if defined(EACHWISE_ENABLE_TILE) && defined(__CUDACC__)
#include "cuda_tile/dispatch.cuh"
#endif

namespace eachwise {
namespace detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

template <bool List, class Target, class F, class... In, class... Out>
void run_transform(const call_names& names, [[maybe_unused]] const Target& target, std::span<const i64> sizes,
                   const F& f, const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  [&]<int... I, int... K>(indices<I...>, indices<K...>) {
    const operand operands[] = {std::get<I>(ins).erased()..., std::get<K>(outs).erased()...};
    const job work{sizes, operands};
    check_sizes_and_addresses(names, work);
    std::vector<u32> breaks;
    if constexpr (List) {
      breaks = breaks_of(names, work);
    } else {
      check_own_overlap(names, work, 0);
    }
    if constexpr (same<Target, cpu_target>) {
      host_transform(target, sizes, breaks, f, ins, outs);
#if defined(__CUDACC__)
    } else if constexpr (check_gpu_functor<F>()) {
#if defined(EACHWISE_ENABLE_TILE)
      if constexpr (!List) {
        if (tiled::transform(target, work, f, type_list<typename Out::type...>{}, std::get<I>(ins)[0]...)) return;
      }
#endif
      gpu_transform<List>(target, work, breaks, f, type_list<typename In::type...>{},
                          type_list<typename Out::type...>{});
#endif
    }
  }(indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
}

template <bool Output, class... A>
auto all_list_sources(const call_names& names, std::size_t items, const std::tuple<A...>& lists) {
  return [&]<int... K>(indices<K...>) {
    // Braces, so that the first bad operand is the one reported.
    return std::tuple<decltype(list_sources<Output>(names, 0, items, std::get<K>(lists)))...>{
        list_sources<Output>(names, (Output ? names.inputs : 0) + K, items, std::get<K>(lists))...};
  }(indices_below<sizeof...(A)>{});
}

template <class... A>
auto single_inputs(const in_arguments<A...>& inputs) {
  return std::apply([](const auto&... a) { return std::make_tuple(shared(input_source(a))...); }, inputs.all);
}

}  // namespace
}  // namespace detail

/// outputs[i] = f(inputs[i]...) for i below n. For several outputs, f returns a cuda::std::tuple.
template <class Where, class... In, class... Out, class F>
static void transform(const Where& place, long long n, const detail::in_arguments<In...>& inputs,
                      const detail::out_arguments<Out...>& outputs, const F& f) {
  const detail::call_names names{"transform", sizeof...(In), false};
  detail::run_transform<false>(
      names, detail::target_of(names.function, place), {&n, 1}, f, detail::single_inputs(inputs),
      std::apply([](const auto&... a) { return std::make_tuple(detail::shared(detail::output_source(a))...); },
                 outputs.all));
}

/// What a loop of `transform` over the items would give, in one launch for as many as fit in a tile table.
template <class Where, class Sizes, class... In, class... Out, class F>
static void transform_each(const Where& place, const Sizes& sizes, const detail::in_arguments<In...>& inputs,
                           const detail::out_arguments<Out...>& outputs, const F& f) {
  const detail::call_names names{"transform_each", sizeof...(In), true};
  const std::vector<long long> lengths = detail::read_sizes(names.function, sizes);
  if (lengths.empty()) detail::fail(names.function, ": sizes is empty, but a list must have at least one item");
  const auto ins = detail::all_list_sources<false>(names, lengths.size(), inputs.all);
  const auto outs = detail::all_list_sources<true>(names, lengths.size(), outputs.all);
  detail::run_transform<true>(names, detail::target_of(names.function, place), lengths, f, ins, outs);
}

}  // namespace eachwise
