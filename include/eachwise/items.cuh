// A call on dense items whose sizes and addresses the host knows: its checks, and the choice of a back end.
#pragma once

#include "cuda_tile/trait.hpp"
#include "plan/item_order.hpp"
#include "target.cuh"

#if defined(EACHWISE_ENABLE_TILE) && defined(__CUDACC__)
#include "cuda_tile/dispatch.cuh"
#endif

namespace eachwise::detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

template <class Tuple>
struct elements;
template <class... In>
struct elements<std::tuple<In...>> : type_tag<type_list<typename In::type::element...>> {};
/// Of a tuple of `sources`.
template <class Tuple>
using elements_of = typename elements<plain_t<Tuple>>::type;

/// The memory that a call's arrays write. Threads read a value at any time, so it must lie outside that.
template <class Job>
range_set written_by(const Job& work) {
  range_set written;
  for (const operand& array : work.operands) {
    for (std::size_t i = 0; array.written && i < work.sizes.size(); ++i) {
      if (work.sizes[i] != 0)
        written.add({array.address(i), array.address(i) + work.sizes[i] * array.element_bytes, 0, 1});
    }
  }
  return written;
}

template <class T>
void check_value(const char* function, const std::string& name, const T* address, const range_set& written) {
  const auto begin = reinterpret_cast<u64>(address);
  if (address == nullptr) fail(function, ": ", name, " is a null pointer");
  if (begin % element_access<T> != 0)
    fail(function, ": ", name, " is not aligned to the ", element_access<T>, " bytes of its type");
  if (written.touches({begin, begin + sizeof(T), 0, 0}))
    fail(function, ": ", name, " lies in an output; copy it first");
}

template <class Sources>
void check_values([[maybe_unused]] const call_names& names, [[maybe_unused]] const job& work,
                  [[maybe_unused]] std::size_t k, [[maybe_unused]] const Sources& each,
                  [[maybe_unused]] const range_set& written) {
  if constexpr (is_cell_in<typename Sources::type>) {
    const bool is_shared = work.operands[k].stride == 0;
    for (std::size_t i = 0; i < (is_shared ? 1 : work.sizes.size()); ++i)
      check_value(names.function, is_shared ? names.operand(k) : names.operand(k, i), each[i].address, written);
  }
}

/// Gives the items that must wait for those before them.
template <bool List, class... In, class... Out>
std::vector<u32> check_items(const call_names& names, const job& work, const std::tuple<In...>& ins,
                             type_list<Out...> /*outs*/) {
  check_sizes_and_addresses(names, work);
  if constexpr ((is_cell_in<typename In::type> || ...)) {
    const range_set written = written_by(work);
    std::size_t k = 0;
    std::apply([&](const In&... each) { (check_values(names, work, k++, each, written), ...); }, ins);
  }
  if constexpr (!List) check_own_overlap(names, work, 0);
  if constexpr (List && (is_array_out<typename Out::type> || ...)) return breaks_of(names, work);
  return {};
}

template <bool List, class Target, class F, class... In, class... Out>
void run_items(const call_names& names, [[maybe_unused]] const Target& target, std::span<const i64> sizes, const F& f,
               const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  [&]<int... I, int... K>(indices<I...>, indices<K...>) {
    const operand operands[] = {std::get<I>(ins).erased()..., std::get<K>(outs).erased()...};
    const job work{sizes, operands};
    const std::vector<u32> breaks = check_items<List>(names, work, ins, type_list<Out...>{});
    if constexpr (same<Target, cpu_target>) {
      host_call(target, sizes, breaks, f, ins, outs);
#if defined(__CUDACC__)
    } else if constexpr (check_gpu_functors<F, typename Out::type...>()) {
#if defined(EACHWISE_ENABLE_TILE)
      if constexpr (!List && !(Out::type::reduces || ...)) {
        if (tiled::transform(target, work, f, type_list<typename Out::type...>{}, std::get<I>(ins)[0]...)) return;
      }
#endif
      gpu_call<List>(target, work, breaks, f, type_list<typename In::type...>{}, std::get<K>(outs)...);
#endif
    }
  }(indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
}

template <bool Output, class A>
auto list_operand(const call_names& names, std::size_t k, std::size_t items, const A& list) {
  if constexpr (is_reduce_into<A>) {
    return list_reduction(names.function, items, list);
  } else {
    return list_sources<Output>(names, k, items, list);
  }
}

template <bool Output, class... A>
auto list_operands(const call_names& names, [[maybe_unused]] std::size_t items, const std::tuple<A...>& lists) {
  return [&]<int... K>(indices<K...>) {
    // Braces, so that the first bad operand is the one reported.
    return std::tuple<decltype(list_operand<Output>(names, 0, items, std::get<K>(lists)))...>{
        list_operand<Output>(names, (Output ? names.inputs : 0) + K, items, std::get<K>(lists))...};
  }(indices_below<sizeof...(A)>{});
}

template <class Target, class... In, class... Out, class F>
void run_host_list(const call_names& names, const Target& target, const std::vector<i64>& sizes,
                   const std::tuple<In...>& inputs, const std::tuple<Out...>& outputs, const F& f) {
  const auto ins = list_operands<false>(names, sizes.size(), inputs);
  with_reductions<F, elements_of<decltype(ins)>>(
      names.function, list_operands<true>(names, sizes.size(), outputs),
      [&](const auto& outs) { run_items<true>(names, target, sizes, f, ins, outs); });
}

}  // namespace
}  // namespace eachwise::detail
