// A costly function of one 16-bit value, as a lookup table of its 65,536 results in shared memory.
//
// Each call fills its own in stream-ordered scratch memory. One that was kept between calls would be wrong for a
// functor with state, and unsafe across streams, devices and captured graphs.
#pragma once

#include "tile_kernel.hpp"

namespace eachwise::detail {

/// One thread for each bit pattern. It takes the path of a loose element, so the bits are those of the computed result.
template <class In, class Out, class F>
EACHWISE_KERNEL void tabulate_kernel(lookup_table* lookup, F f) {
  constexpr bool packed = runs_packed<F, type_list<In>, type_list<Out>>;
  wait_for_previous_kernel();
  release_next_kernel();
  const u32 pattern = blockIdx.x * blockDim.x + threadIdx.x;
  if (pattern < lookup_threads / 32) lookup->tiles_taken[pattern][0] = 0;
  if constexpr (check_arguments<packed, unmarked_t<F>, argument_t<packed, array_in<In>>>()) {
    const auto all = apply<1, packed>(f, registers<In, 1>{{pattern}});
    const auto result = results_for_output<0, 1, Out>(all);
    static_assert(result.always_kept, "eachwise: a functor in ew::tabulated must give a value for every input");
    lookup->result[pattern] = result.template as<Out>().template piece<2>(0);
  }
}

/// The functor that takes the costly one's place.
struct look_up {
  const u16* results;
  EACHWISE_DEVICE u16 operator()(u16 pattern) const { return results[pattern]; }
};

/// Blocks are persistent, since each first copies 128 KiB.
template <class Variant, class Table>
EACHWISE_KERNEL void __launch_bounds__(lookup_threads, 1)
    lookup_kernel(const __grid_constant__ Table table, lookup_table* lookup) {
  using walker = table_walker<Variant, signature<type_list<array_in<u16>>, type_list<array_out<u16>>>>;
  extern __shared__ aligned_words<4> eachwise_shared[];
  const table_reader<Table::single> reader{table.header};
  if (!enter_kernel(reader, true)) return;
  const auto* from = reinterpret_cast<const aligned_words<4>*>(lookup->result);
  EACHWISE_UNROLL
  for (u32 i = 0; i < sizeof(lookup->result) / 16; i += lookup_threads)
    eachwise_shared[i + threadIdx.x] = from[i + threadIdx.x];
  __syncthreads();

  look_up f{reinterpret_cast<const u16*>(eachwise_shared)};
  constexpr u32 warps = lookup_threads / 32;
  const u32 warp = threadIdx.x / 32;
  const u32 turns = (table.header.tiles + warps - 1 - warp) / warps;
  for (u32 turn = blockIdx.x; turn < turns;) {
    // Taking the next tile from a counter keeps the blocks close together in memory, which gains 9% over a fixed
    // stride; one counter for all warps loses over 40%. Each tile counts once, so it is back at 0 for the next launch.
    u32 next = 0;
    if (threadIdx.x % 32 == 0) next = atomicInc(lookup->tiles_taken[warp], turns - 1);
    walker::run(reader, turn * warps + warp, f, [] { return true; });
    turn = gridDim.x + __shfl_sync(~0U, next, 0);
  }
}

}  // namespace eachwise::detail
