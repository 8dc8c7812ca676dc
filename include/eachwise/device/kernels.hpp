// The kernels. C++ callers instantiate them with their own functors, and the JIT with generated ones.
#pragma once

#include "dependent_launch.hpp"
#include "norm.hpp"
#include "signature.hpp"
#include "tile.hpp"

namespace eachwise::detail {

template <bool Packed, class Source>
using argument_t = decltype(argument<Packed>(some<opened_t<Source>>().fetch_one(0), 0));

EACHWISE_DEVICE bool is_skipped(const table_header& header) { return header.skip != nullptr && *header.skip != 0; }

/// The compiler cannot tell where an address from a table points, and would use slower generic loads and stores.
template <class Source>
EACHWISE_DEVICE Source in_global_memory(Source source) {
  if constexpr (requires { source.data; }) {
    source.data = static_cast<decltype(source.data)>(__cvta_global_to_generic(reinterpret_cast<u64>(source.data)));
  }
  return source;
}

template <class Variant, class Signature, class Ins = typename Signature::ins, class Outs = typename Signature::outs,
          class InIndices = indices_below<Signature::inputs>, class OutIndices = indices_below<Signature::outputs>>
struct table_walker;

template <class Variant, class Signature, class... In, class... Out, int... I, int... K>
struct table_walker<Variant, Signature, type_list<In...>, type_list<Out...>, indices<I...>, indices<K...>> {
  /// Runs one tile. `ready()` comes between reading the table and touching global memory, and may call the tile off.
  template <bool Single, class F, class Ready>
  EACHWISE_DEVICE static void run(const table_reader<Single>& table, u32 tile, F& f, const Ready& ready) {
    constexpr bool packed = Signature::template packed<F>;
    if constexpr (check_arguments<packed, unmarked_t<F>, argument_t<packed, In>...>()) {
      const tile_position at = table.locate(tile);
      const extent item = table.extent_of(at.item);
      using runner = tile_runner<Variant, packed, type_list<In...>, type_list<Out...>>;
      [&](const In&... in, const Out&... out) {
        if constexpr (!Signature::reduces) {
          runner::transform(f, item, at.tile, ready, in..., out...);
        } else if (ready()) {
          runner::reduce(f, item, at.tile, table.header.steps, table.header.tiles_before + tile, in.open()...,
                         out.open()...);
        }
      }(in_global_memory(Signature::template read<In, I>(table, at.item))...,
        in_global_memory(Signature::template read<Out, Signature::inputs + K>(table, at.item))...);
    }
  }
};

EACHWISE_DEVICE u32 warp_in_grid() { return blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32; }

/// Transforms, and the first step of reductions.
template <class Variant, class Signature, class Table, class F, bool Persistent = false>
__global__ void tile_kernel(const __grid_constant__ Table table, F f) {
  using walker = table_walker<Variant, Signature>;
  const table_reader<Table::single> reader{table.header};
  u32 tile = Signature::reduces ? blockIdx.x : warp_in_grid();
  const auto enter = [&] {
    enter_kernel(reader, Persistent || tile >= table.header.first_releasing_tile);
    return !is_skipped(table.header);
  };
  if constexpr (Persistent) {
    const u32 stride = Signature::reduces ? gridDim.x : gridDim.x * (blockDim.x / 32);
    if (enter()) {
      for (; tile < table.header.tiles; tile += stride) walker::run(reader, tile, f, [] { return true; });
    }
  } else {
    walker::run(reader, tile, f, enter);
  }
  leave_kernel(reader);
}

/// A reduction's result, as an input of `item_kernel`.
template <class Reducer>
struct partials_in {
  const state_t<Reducer>* partials;
  Reducer reducer;

  /// Every thread of the block calls this.
  EACHWISE_DEVICE auto total(u32 first, u32 end) {
    constexpr u32 batch = 8;  // loads in flight
    auto state = reducer.identity;
    for (u32 i = first + threadIdx.x; i < end; i += batch * blockDim.x) {
      const auto part = tree<0, batch>(
          [&](u32 j) { return i + j * blockDim.x < end ? partials[i + j * blockDim.x] : reducer.identity; },
          [&](const auto& a, const auto& b) { return combine(reducer, a, b); });
      state = combine(reducer, state, part);
    }
    return convert<widened_t<decltype(state)>>(reduce_block(reducer, state));
  }

  using element = void;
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

template <class Signature, class... In, class... Out, int... I, int... K, bool Single, class F>
EACHWISE_DEVICE void run_item(type_list<In...> /*ins*/, type_list<Out...> /*outs*/, indices<I...> /*i*/,
                              indices<K...> /*k*/, const table_reader<Single>& table, F& f) {
  const u32 item = blockIdx.x;
  const u32 first = table.header.tiles_before + table.first_tile(item);
  const u32 end = table.header.tiles_before + table.first_tile(item + 1);
  [&](auto... gathered) {
    if (threadIdx.x != 0) return;
    const auto all = apply<1, false>(f, gathered()...);
    (Signature::template read<Out, Signature::inputs + K>(table, item)
         .template put<false>(0, column_of<K, Signature::outputs, typename Out::element>(all)),
     ...);
  }(gather_item(Signature::template read<In, I>(table, item), first, end)...);
}

/// The second step of reductions: a block adds up an item's partial results, and one thread applies f to them.
template <class Signature, class Table, class F>
__global__ void item_kernel(const __grid_constant__ Table table, F f) {
  const table_reader<Table::single> reader{table.header};
  enter_kernel(reader, true);
  if (!is_skipped(table.header)) {
    run_item<Signature>(typename Signature::ins{}, typename Signature::outs{}, indices_below<Signature::inputs>{},
                        indices_below<Signature::outputs>{}, reader, f);
  }
}

}  // namespace eachwise::detail
