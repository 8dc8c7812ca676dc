// The work on one tile: load, apply the functor, store. One array, lists and reductions all come through here.
#pragma once

#include "../operands/outputs.hpp"
#include "../policy.hpp"
#include "dependent_launch.hpp"
#include "prefetch.hpp"

namespace eachwise::detail {

/// An array that a function can return.
template <class T, int N>
struct fixed_array {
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

/// One thread's loads, calls and stores, in transforms and reductions alike. Ins and Outs list opened operands.
template <class Variant, bool Packed, class Ins, class Outs, class OutIndices>
struct thread_work;

template <class Variant, bool Packed, class... In, class... Out, int... K>
struct thread_work<Variant, Packed, type_list<In...>, type_list<Out...>, indices<K...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr int vectors = Variant::vectors;

  /// Runs every 32nd vector from element `first` on, where `left` vectors remain in the item.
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
    fixed_array<decltype(in.template fetch<elements, Variant::shifted>(0)), vectors> fetched;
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
    // If the loop is not unrolled, it moves every element at each turn, which is too slow for more than four.
    if constexpr (!Packed && elements > 1 && elements <= 4 && (whole<result> || real_float<result>)) {
      return apply_in_turn<elements, result>(f, in...);
    } else {
      return apply<elements, Packed>(f, in...);
    }
  }

  template <bool Aligned, class Returned>
  EACHWISE_DEVICE static void put(const Returned& all, i64 i, Out&... out) {
    (out.template put<Aligned>(i, results_for_output<K, sizeof...(Out), typename Out::element>(all)), ...);
  }
};

template <class Source>
using opened_t = decltype(some<const Source&>().open());

/// What a warp, or a reduction's row of threads, has read about its tile from the tile table.
struct tile_assignment {
  extent item;
  u32 tile;       ///< within the item
  u32 rounds;     ///< of loads; see table_header::steps
  bool prefetch;  ///< the wait for the last kernel may be long
};

/// Shares a tile among its threads. Ins and Outs list sources. `ready()` is called before global memory is touched,
/// and if it gives false the tile is skipped.
template <class Variant, bool Packed, class Ins, class Outs>
struct tile_runner;

template <class Variant, bool Packed, class... In, class... Out>
struct tile_runner<Variant, Packed, type_list<In...>, type_list<Out...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr u32 warp_vectors = 32 * Variant::vectors;
  using thread = thread_work<Variant, Packed, type_list<opened_t<In>...>, type_list<opened_t<Out>...>,
                             indices_below<sizeof...(Out)>>;

  /// A warp's tile. `ready()` comes last, so that all that leads up to the loads overlaps the kernel before.
  template <class F, class Ready>
  EACHWISE_DEVICE static void transform(F& f, tile_assignment work, const Ready& ready, const In&... in,
                                        const Out&... out) {
    const extent item = work.item;
    const u32 lane = threadIdx.x % 32;
    const i64 vector = i64{work.tile} * warp_vectors;
    const i64 left = item.count() - vector;
    if (left > 0) {
      const i64 first = item.head() + (vector + lane) * elements;
      const int mine = static_cast<int>((left < warp_vectors ? left : warp_vectors) - lane);
      if (work.prefetch) prefetch_vectors(first, mine, in...);
      // Nothing else has a fill read its parameters this early. The shortest fills hardly wait, and would only lose.
      if constexpr (Variant::vectors > 1 && !(is_array_in<In> || ...))
        compute_now(((mine ^ first_byte_of(f)) ^ ... ^ address_bits(out, first)));
      if (!ready()) return;
      [&](auto... opened) { thread::run_vectors(f, first, mine, in.open()..., opened...); }(out.open()...);
    } else {
      const u32 rounds = sizeof...(Out) > 1 ? work.rounds : 1;
      const u64 first = (work.tile - divide_up(item.vectors(), warp_vectors)) * rounds * loose_round_elements;
      const u32 count = part_of(static_cast<i64>(item.loose() - first), rounds * loose_round_elements);
      // Each round waits for its loads, so the later ones had better find theirs in L2.
      if (rounds > 1 && lane * rounds < count) {
        (prefetch_run<elements>(in, index_of(item, first + lane * rounds)), ...);
      }
      if (!ready() || lane >= count) return;
      [&](auto... opened) {
        // A loop takes registers, which costs some long functors 5%.
        if constexpr (sizeof...(Out) > 1) {
          run_loose(f, item, first, lane, count, 32, in.open()..., opened...);
        } else {
          thread::run_element(f, index_of(item, first + lane), in.open()..., opened...);
        }
      }(out.open()...);
    }
  }

  /// The tile of a row of threads, whose result is partial result number `partial`.
  template <class F, class Ready>
  EACHWISE_DEVICE static void reduce(F& f, tile_assignment work, u32 partial, const Ready& ready, const In&... in,
                                     const Out&... out) {
    const extent item = work.item;
    const u32 round_vectors = blockDim.x * Variant::vectors;
    const u32 whole = work.rounds * round_vectors;
    const i64 vector = i64{work.tile} * whole;
    const i64 left = item.count() - vector;
    const u32 count = part_of(left, whole);
    const i64 start = item.head() + vector * elements;
    const u32 mine = threadIdx.x / 32 * warp_vectors + threadIdx.x % 32;
    if (work.prefetch) prefetch_vectors(start + mine * elements, static_cast<int>(count - mine), in...);
    if (!ready()) return;
    [&](const opened_t<In>&... from, opened_t<Out>... to) {
#pragma unroll 1
      for (u32 at = mine; at < count; at += round_vectors) {
        thread::run_vectors(f, start + at * elements, static_cast<int>(count - at), from..., to...);
      }
      if (left <= whole) {
        const u64 first = left > 0 ? 0 : vector * elements;
        const u32 loose = left > 0 ? static_cast<u32>(item.loose())
                                   : part_of(static_cast<i64>(item.loose() - first), whole * elements);
        run_loose(f, item, first, threadIdx.x, loose, blockDim.x, from..., to...);
      }
      (to.close(partial), ...);
    }(in.open()..., out.open()...);
  }

 private:
  template <class F>
  EACHWISE_DEVICE static u32 first_byte_of(const F& f) {
    return __is_empty(F) ? 0 : *reinterpret_cast<const u8*>(&f);
  }

  template <class Source>
  EACHWISE_DEVICE static u32 address_bits([[maybe_unused]] const Source& source, [[maybe_unused]] i64 i) {
    u64 address = 0;
    if constexpr (requires { source.data; }) address = reinterpret_cast<u64>(source.data + i);
    return static_cast<u32>(address);
  }

  /// How much of a whole tile is there, if its item has `left` more from the tile's start on.
  EACHWISE_DEVICE static u32 part_of(i64 left, u32 whole) {
    return left <= 0 ? 0 : left < whole ? static_cast<u32>(left) : whole;
  }

  EACHWISE_DEVICE static void prefetch_vectors([[maybe_unused]] i64 first, int left, const In&... in) {
    EACHWISE_UNROLL
    for (int v = 0; v < Variant::vectors; ++v) {
      if (32 * v < left) (prefetch_run<elements>(in, first + v * 32 * elements), ...);
    }
  }

  /// A thread's share of the `count` loose elements from number `first` on.
  template <class F>
  EACHWISE_DEVICE static void run_loose(F& f, extent item, u64 first, u32 rank, u32 count, u32 threads,
                                        const opened_t<In>&... in, opened_t<Out>&... out) {
#pragma unroll 1
    for (u32 j = rank; j < count; j += threads) thread::run_element(f, index_of(item, first + j), in..., out...);
  }

  EACHWISE_DEVICE static i64 index_of(extent item, u64 loose) {
    return static_cast<i64>(loose < item.head() ? loose : loose + item.vectors() * elements);
  }
};

}  // namespace eachwise::detail
