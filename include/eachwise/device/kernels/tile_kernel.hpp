// The kernel for transforms, and for the first step of reductions: each warp or row finds its tile, and runs it.
#pragma once

#include "dependent_launch.hpp"
#include "signature.hpp"
#include "tile.hpp"

namespace eachwise::detail {

template <bool Packed, class Source>
using argument_t = decltype(argument<Packed>(some<opened_t<Source>>().fetch_one(0), 0));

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
/// Finds a tile's item and operands in a tile table, and hands them to `tile_runner`.
struct table_walker;

template <class Variant, class Signature, class... In, class... Out, int... I, int... K>
struct table_walker<Variant, Signature, type_list<In...>, type_list<Out...>, indices<I...>, indices<K...>> {
  /// Runs one tile. `ready()` comes between reading the table and touching global memory, and may call the tile off.
  /// With `prefetch`, the inputs are on their way to L2 by then.
  template <bool Single, class F, class Ready>
  EACHWISE_DEVICE static void run(const table_reader<Single>& table, u32 tile, F& f, const Ready& ready,
                                  bool prefetch = false) {
    constexpr bool packed = Signature::template packed<F>;
    if constexpr (check_arguments<packed, unmarked_t<F>, argument_t<packed, In>...>()) {
      const tile_position at = table.template locate<Signature::reduces>(tile);
      const tile_assignment work{table.extent_of(at.item), at.tile, table.header.steps, prefetch};
      using runner = tile_runner<Variant, packed, type_list<In...>, type_list<Out...>>;
      [&](const In&... in, const Out&... out) {
        if constexpr (Signature::reduces) {
          runner::reduce(f, work, table.header.tiles_before + tile, ready, in..., out...);
        } else {
          runner::transform(f, work, ready, in..., out...);
        }
      }(in_global_memory(Signature::template read<In, I>(table, at.item))...,
        in_global_memory(Signature::template read<Out, Signature::inputs + K>(table, at.item))...);
    }
  }
};

EACHWISE_DEVICE u32 warp_in_grid() { return blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32; }

template <class Variant, class Signature, class Table, class F, bool Persistent = false>
EACHWISE_KERNEL void tile_kernel(const __grid_constant__ Table table, F f) {
  using walker = table_walker<Variant, Signature>;
  const table_reader<Table::single> reader{table.header};
  const u32 turn = Signature::reduces ? row_in_grid<Table::single>() : warp_in_grid();
  if (Signature::reduces && !Table::single && turn >= table.header.tiles) return;
  const bool release = Persistent || turn >= table.header.first_releasing_tile;
  if constexpr (!Table::single) start_kernel(reader, release);
  const auto enter = [&] { return enter_kernel(reader, release); };
  if constexpr (Persistent) {
    const u32 stride = Signature::reduces ? gridDim.x * blockDim.y : gridDim.x * (blockDim.x / 32);
    if (enter()) {
      for (u32 tile = turn; tile < table.header.tiles; tile += stride)
        walker::run(reader, tile, f, [] { return true; });
    }
  } else {
    // A reduction runs backwards, so that it starts on what a transform has just left in L2, and leaves there what the
    // next transform starts on.
    const u32 tile = Signature::reduces ? table.header.tiles - 1 - turn : turn;
    walker::run(reader, tile, f, enter, turn < table.header.prefetching_tiles);
  }
  leave_kernel(reader);
}

}  // namespace eachwise::detail
