// The kernels for items that the host cannot see. Each warp takes an equal run of tiles, whatever items they are of.
#pragma once

#include "found_items.hpp"
#include "item_kernel.hpp"

namespace eachwise::detail {

inline constexpr u32 found_threads = 256;

/// What a warp keeps of an output from item to item.
template <class Operand>
struct found_output {
  using source = item_source_t<Operand>;
  const Operand& operand;

  EACHWISE_DEVICE source begin_item(u32 item) const { return in_global_memory(source_of_item(operand, item)); }
  EACHWISE_DEVICE void end_item(const source& /*used*/, u64 /*place*/) const {}
  EACHWISE_DEVICE void end(u64 /*place*/) const {}
};

template <class Reducer, bool PerItem>
struct found_output<found_partials<Reducer, PerItem>> {
  using source = opened_t<partials_out<Reducer>>;
  source sum;

  EACHWISE_DEVICE found_output(const partials_out<Reducer>& operand) : sum(operand.open()) {}  // NOLINT(*-explicit-*)
  EACHWISE_DEVICE source begin_item(u32 /*item*/) const { return sum; }
  EACHWISE_DEVICE void end_item(source& used, u64 place) {
    if constexpr (PerItem) {
      store(used, place);
    } else {
      sum.total = used.total;
    }
  }
  EACHWISE_DEVICE void end(u64 place) {
    if constexpr (!PerItem) store(sum, place);
  }

 private:
  EACHWISE_DEVICE static void store(source& used, u64 place) {
    const auto total = reduce_warp(used.reducer, used.total);
    if (threadIdx.x % 32 == 0) used.partials[place] = total;
  }
};

/// Some tiles of one item. Ins and Outs list opened operands.
template <class Variant, bool Packed, class Ins, class Outs>
struct found_tiles;

template <class Variant, bool Packed, class... In, class... Out>
struct found_tiles<Variant, Packed, type_list<In...>, type_list<Out...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr int tile_vectors = 32 * Variant::vectors;
  using thread = thread_work<Variant, Packed, type_list<In...>, type_list<Out...>, indices_below<sizeof...(Out)>>;

  /// Vectors start at the first element that all arrays are aligned at. If there is none, elements go singly.
  template <class F>
  EACHWISE_DEVICE static void run(F& f, i64 size, i64 tile, i64 end, const In&... in, Out&... out) {
    const int lane = threadIdx.x % 32;
    u32 heads = ~0U >> (32 - elements);
    ((heads &= aligning_heads(in)), ...);
    ((heads &= aligning_heads(out)), ...);
    const bool has_vectors = heads != 0 && size >= 2 * elements;
    const int head = __ffs(static_cast<int>(heads)) - 1;
    const i64 vectors = has_vectors ? (size - head) / elements : 0;

    const i64 last = end * tile_vectors * elements < size ? end * tile_vectors * elements : size;
    const i64 loose = !has_vectors ? last : tile == 0 ? size - vectors * elements : 0;
#pragma unroll 1
    for (i64 j = tile * tile_vectors * elements + lane; j < loose; j += 32)
      thread::run_element(f, j < head ? j : j + vectors * elements, in..., out...);
#pragma unroll 1
    for (i64 at = tile * tile_vectors + lane; at < vectors && at < end * tile_vectors; at += tile_vectors) {
      const int left = vectors - at < tile_vectors ? static_cast<int>(vectors - at) : tile_vectors;
      thread::run_vectors(f, head + at * elements, left, in..., out...);
    }
  }

 private:
  /// A bit for each number of elements, below a vector's, after which an operand is aligned.
  template <class Opened>
  EACHWISE_DEVICE static u32 aligning_heads(const Opened& operand) {
    if constexpr (requires { operand.data; }) {
      constexpr u32 bytes = sizeof(*operand.data);
      constexpr u32 width = access_bytes(elements * bytes);
      const auto address = static_cast<u32>(reinterpret_cast<u64>(operand.data));
      if constexpr (width == elements * bytes) return address % bytes == 0 ? 1U << (0 - address) % width / bytes : 0;
      return address % width == 0 ? 1 : 0;
    }
    return ~0U;
  }
};

/// The tiles of each warp, if there are so many of them.
template <class List>
EACHWISE_DEVICE u64 tiles_of_each(const List& list, u32 warps) {
  return divide_up(list.first_tile(list.count), warps);
}

template <class Variant, bool Packed, class List, class F, class... In, class... Out>
EACHWISE_DEVICE void run_found(const List& list, F& f, const results<In...>& ins, Out... out) {
  const u32 warp = warp_in_grid();
  const u64 tiles = list.first_tile(list.count);
  const u64 each = tiles_of_each(list, gridDim.x * (found_threads / 32));
  const u64 end = (warp + 1) * each < tiles ? (warp + 1) * each : tiles;
  u64 tile = warp * each;
  if (tile >= end) return;
  for (u32 item = item_of_tile(list, tile); tile < end; ++item) {
    if (list.first_tile(item + 1) <= tile) item = item_of_tile(list, tile);  // past empty ones
    const u64 first = list.first_tile(item);
    const u64 next = list.first_tile(item + 1) < end ? list.first_tile(item + 1) : end;
    [&]<int... I>(indices<I...>, auto... to) {
      using work = found_tiles<Variant, Packed, type_list<opened_t<item_source_t<In>>...>, type_list<decltype(to)...>>;
      work::run(f, list.sizes.read(item), tile - first, next - first,
                in_global_memory(source_of_item(get<I>(ins), item)).open()..., to...);
      (out.end_item(to, u64{warp} + item), ...);
    }(indices_below<sizeof...(In)>{}, out.begin_item(item)...);
    tile = next;
  }
  (out.end(warp), ...);
}

template <class List, class Ins, class Outs>
struct found_call;

template <class List, class... In, class... Out>
struct found_call<List, type_list<In...>, type_list<Out...>> {
  List list;
  results<In...> ins;
  results<Out...> outs;

  template <class Variant, class F, int... K>
  EACHWISE_DEVICE void run(F& f, indices<K...> /*k*/) const {
    constexpr bool packed =
        signature<type_list<item_source_t<In>...>, type_list<item_source_t<Out>...>>::template packed<F>;
    if constexpr (check_arguments<packed, unmarked_t<F>, argument_t<packed, item_source_t<In>>...>())
      [&](const Out&... out) { run_found<Variant, packed>(list, f, ins, found_output<Out>{out}...); }(get<K>(outs)...);
  }
  static constexpr int outputs = sizeof...(Out);
};

template <class Variant, class Call, class F>
EACHWISE_KERNEL void __launch_bounds__(found_threads) found_kernel(const __grid_constant__ Call call, F f) {
  wait_for_previous_kernel();
  release_next_kernel();
  call.template run<Variant>(f, indices_below<Call::outputs>{});
}

template <class List, class Reducer, class Results>
struct found_totals {
  List list;
  u32 warps;  ///< that left partial results
  partials_in<Reducer> from;
  Results to;
};

/// The second step of a reduction. A row of threads takes an item, or without `PerItem` everything.
template <bool PerItem, class Totals>
EACHWISE_KERNEL void __launch_bounds__(most_item_threads) found_totals_kernel(Totals job) {
  wait_for_previous_kernel();
  release_next_kernel();
  const u32 item = row_in_grid<false>();
  if (PerItem && item >= job.list.count) return;
  const u64 each = tiles_of_each(job.list, job.warps);
  const u64 tile = job.list.first_tile(item);
  const u64 next = job.list.first_tile(PerItem ? item + 1 : job.list.count);
  const u32 first = next == tile ? 0 : static_cast<u32>(tile / each) + item;
  auto gathered = gather_item(job.from, first, next == tile ? 0 : static_cast<u32>((next - 1) / each) + item + 1);
  if (threadIdx.x != 0) return;
  const identity_fn as_it_is;
  const auto all = apply<1, false>(as_it_is, gathered());
  job.to.template put<false>(item, results_for_output<0, 1, typename decltype(job.to)::element>(all));
}

}  // namespace eachwise::detail
