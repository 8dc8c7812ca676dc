// The second step of reductions: threads add up an item's partial results, and one applies the functor to them.
#pragma once

#include "dependent_launch.hpp"
#include "prefetch.hpp"
#include "signature.hpp"

namespace eachwise::detail {

/// A reduction's result, as an input of `item_kernel`.
template <class Reducer>
struct partials_in {
  using element = void;
  const state_t<Reducer>* partials;
  Reducer reducer;

  /// Every thread of the row calls this. A row is whole warps, or one thread.
  EACHWISE_DEVICE auto total(u32 first, u32 end) {
    constexpr u32 batch = 8;  // loads in flight
    auto state = reducer.identity;
    for (u32 i = first + threadIdx.x; i < end; i += batch * blockDim.x) {
      const auto part = tree<0, batch>(
          [&](u32 j) { return i + j * blockDim.x < end ? partials[i + j * blockDim.x] : reducer.identity; },
          [&](const auto& a, const auto& b) { return combine(reducer, a, b); });
      state = combine(reducer, state, part);
    }
    if (blockDim.x > 1) state = reduce_block(reducer, state, blockDim.x);
    return convert<widened_t<decltype(state)>>(state);
  }
};

template <class Source>
EACHWISE_DEVICE auto gather_item(const Source& source, u32 /*first*/, u32 /*end*/) {
  return [elements = source.open().fetch_one(0)] { return elements; };
}

template <class Reducer>
EACHWISE_DEVICE auto gather_item(partials_in<Reducer> source, u32 first, u32 end) {
  return [total = source.total(first, end), finish = source.reducer.finish]() mutable {
    const auto result = finish(total);
    return repeated<own_t<plain_t<decltype(result)>>>{convert<own_t<plain_t<decltype(result)>>>(result)};
  };
}

/// Using the address also keeps the compiler from putting off its load from the table until after the wait.
template <class Source>
EACHWISE_DEVICE void prefetch_cell(const Source& source, [[maybe_unused]] u32 place = 0) {
  if constexpr (requires { source.data; }) prefetch_line(source.data + place);
  if constexpr (requires { source.address; }) prefetch_line(source.address);
}

template <class Signature, class... In, class... Out, int... I, int... K, bool Single, class F>
EACHWISE_DEVICE void run_item(type_list<In...> /*ins*/, type_list<Out...> /*outs*/, indices<I...> /*i*/,
                              indices<K...> /*k*/, const table_reader<Single>& table, F& f) {
  const u32 item = row_in_grid<Single>();
  if (!Single && item >= table.header.items) return;
  const u32 first = table.header.tiles_before + table.first_tile(item);
  const u32 end = table.header.tiles_before + table.first_tile(item + 1);
  const u32 places[] = {(table.is_shared(Signature::inputs + K) ? item : 0)...};
  [&](const In&... in, const Out&... out) {
    if (threadIdx.x == 0) (prefetch_cell(in), ...), (prefetch_cell(out, places[K]), ...);
    if (!enter_kernel(table, true)) return;
    [&](auto... gathered) {
      if (threadIdx.x != 0) return;
      const auto all = apply<1, false>(f, gathered()...);
      (out.template put<false>(places[K], results_for_output<K, Signature::outputs, typename Out::element>(all)), ...);
    }(gather_item(in, first, end)...);
  }(Signature::template read<In, I>(table, item)...,
    Signature::template read<Out, Signature::inputs + K>(table, item)...);
}

template <class Signature, class Table, class F>
EACHWISE_KERNEL void __launch_bounds__(most_item_threads, 1) item_kernel(const __grid_constant__ Table table, F f) {
  const table_reader<Table::single> reader{table.header};
  start_kernel(reader, true);
  run_item<Signature>(typename Signature::ins{}, typename Signature::outs{}, indices_below<Signature::inputs>{},
                      indices_below<Signature::outputs>{}, reader, f);
  leave_kernel(reader);
}

}  // namespace eachwise::detail
