// The work on one tile: load, apply the functor, store. One array, lists and reductions all come through here.
#pragma once

#include "outputs.hpp"
#include "policy.hpp"
#include "tile_table.hpp"

namespace eachwise::detail {

template <class T, int N>
struct several {
  T item[N];
};

/// Moves each element down by one place.
template <class T, int N>
EACHWISE_DEVICE void drop_first(registers<T, N>& elements) {
  EACHWISE_UNROLL
  for (int i = 0; i + 1 < N; ++i) elements.set(i, elements.get(i + 1));
}
template <class T>
EACHWISE_DEVICE void drop_first(repeated<T>& /*elements*/) {}

/// `apply` as a loop, which the compiler unrolls unless the functor is very long. Copies of such a functor overflow
/// the instruction cache: a chain through 128 registers ran at 0.6 of the speed, and took minutes to compile.
template <int N, class R, class F, class... Elements>
EACHWISE_DEVICE auto apply_in_turn(F& f, Elements... in) {
  returned<R, N, false> all{};
  for (int turn = 0; turn < N; ++turn) {
    EACHWISE_UNROLL
    for (int i = 0; i + 1 < N; ++i) all.call[i] = all.call[i + 1];
    all.call[N - 1] = apply<1, false>(f, in...).call[0];
    (drop_first(in), ...);
  }
  return all;
}

/// The steps that transforms and reductions share. Ins and Outs list opened inputs and outputs.
template <class Variant, bool Packed, class Ins, class Outs, class OutIndices>
struct tile_steps;

template <class Variant, bool Packed, class... In, class... Out, int... K>
struct tile_steps<Variant, Packed, type_list<In...>, type_list<Out...>, indices<K...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr int vectors = Variant::vectors;

  /// A thread's vectors, 32 apart from element `first` on. Its item has `left` more, its own first one included.
  template <class F>
  EACHWISE_DEVICE static void run_vectors(F& f, i64 first, int left, const In&... in, Out&... out) {
    if (left > 0) finish_vectors(f, first, left, in..., out..., fetch_vectors(in, first, left)...);
  }

  template <class F>
  EACHWISE_DEVICE static void run_element(F& f, i64 i, const In&... in, Out&... out) {
    put<false>(apply<1, Packed>(f, in.fetch_one(i)...), i, out...);
  }

 private:
  template <class Input>
  EACHWISE_DEVICE static auto fetch_vectors(const Input& in, i64 first, int left) {
    several<decltype(in.template fetch<elements, Variant::shifted>(0)), vectors> fetched;
    EACHWISE_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (v == 0 || 32 * v < left) {
        fetched.item[v] = in.template fetch<elements, Variant::shifted>(first + v * 32 * elements);
      }
    }
    return fetched;
  }

  template <class F, class... Fetched>
  EACHWISE_DEVICE static void finish_vectors(F& f, i64 first, int left, const In&... in, Out&... out,
                                             const Fetched&... fetched) {
    EACHWISE_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (v != 0 && 32 * v >= left) break;
      put<true>(apply_to_vector(f, in.arrived(fetched.item[v], first)...), first + v * 32 * elements, out...);
    }
  }

  template <class F, class... Elements>
  EACHWISE_DEVICE static auto apply_to_vector(F& f, const Elements&... in) {
    using result = plain_t<decltype(apply<1, Packed>(f, in...).call[0])>;
    // A loop that stays one pays for its moves, which is too much among many narrow elements.
    if constexpr (!Packed && elements > 1 && elements <= 4 && (whole<result> || real_float<result>)) {
      return apply_in_turn<elements, result>(f, in...);
    } else {
      return apply<elements, Packed>(f, in...);
    }
  }

  template <bool Aligned, class Returned>
  EACHWISE_DEVICE static void put(const Returned& all, i64 i, Out&... out) {
    (out.template put<Aligned>(i, column_of<K, sizeof...(Out), typename Out::element>(all)), ...);
  }
};

template <class Source>
using opened_t = decltype(some<const Source&>().open());

/// Ins and Outs list sources. `ready()` is called before global memory is touched, and may call the tile off.
template <class Variant, bool Packed, class Ins, class Outs>
struct tile_runner;

template <class Variant, bool Packed, class... In, class... Out>
struct tile_runner<Variant, Packed, type_list<In...>, type_list<Out...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr u32 warp_vectors = 32 * Variant::vectors;
  using steps = tile_steps<Variant, Packed, type_list<opened_t<In>...>, type_list<opened_t<Out>...>,
                           indices_below<sizeof...(Out)>>;

  /// A warp's tile. `ready()` comes last, so that all that leads up to the loads overlaps the kernel before.
  template <class F, class Ready>
  EACHWISE_DEVICE static void transform(F& f, extent item, u32 tile, const Ready& ready, const In&... in,
                                        const Out&... out) {
    const u32 lane = threadIdx.x % 32;
    const i64 vector = i64{tile} * warp_vectors;
    const i64 left = item.count() - vector;
    if (left > 0) {
      const i64 first = item.head() + (vector + lane) * elements;
      const int mine = static_cast<int>((left < warp_vectors ? left : warp_vectors) - lane);
      if (!ready()) return;
      [&](auto... opened) { steps::run_vectors(f, first, mine, in.open()..., opened...); }(out.open()...);
    } else {
      const u64 loose = (tile - divide_up(item.vectors(), warp_vectors)) * loose_tile_elements + lane;
      if (!ready() || loose >= item.loose()) return;
      [&](auto... opened) { steps::run_element(f, index_of(item, loose), in.open()..., opened...); }(out.open()...);
    }
  }

  /// A block's tile, of `rounds` rounds of loads. The block and `rounds` are powers of two.
  template <class F>
  EACHWISE_DEVICE static void reduce(F& f, extent item, u32 tile, u32 rounds, u32 partial, const opened_t<In>&... in,
                                     opened_t<Out>... out) {
    const u32 round_vectors = blockDim.x * Variant::vectors;
    const u32 tile_vectors = rounds * round_vectors;
    const i64 vector = i64{tile} * tile_vectors;
    const i64 left = item.count() - vector;
    if (left > 0) {
      const u32 count = left < tile_vectors ? static_cast<u32>(left) : tile_vectors;
      const i64 start = item.head() + vector * elements;
#pragma unroll 1
      for (u32 at = threadIdx.x / 32 * warp_vectors + threadIdx.x % 32; at < count; at += round_vectors) {
        steps::run_vectors(f, start + at * elements, static_cast<int>(count - at), in..., out...);
      }
    } else {
      const u64 vector_tiles = (item.vectors() + tile_vectors - 1) >> (31 - __clz(static_cast<int>(tile_vectors)));
      const u64 tile_elements = tile_vectors * elements;
      const u64 first = (tile - vector_tiles) * tile_elements;
      const u64 end = first + tile_elements < item.loose() ? first + tile_elements : item.loose();
#pragma unroll 1
      for (u64 j = first + threadIdx.x; j < end; j += blockDim.x)
        steps::run_element(f, index_of(item, j), in..., out...);
    }
    (out.close(partial), ...);
  }

 private:
  EACHWISE_DEVICE static i64 index_of(extent item, u64 loose) {
    return static_cast<i64>(loose < item.head() ? loose : loose + item.vectors() * elements);
  }
};

}  // namespace eachwise::detail
