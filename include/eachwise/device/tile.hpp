// The work on one tile: load, apply the functor, store. One array, lists and reductions all come through here.
#pragma once

#include "outputs.hpp"
#include "staging.hpp"
#include "tile_table.hpp"

namespace eachwise::detail {

template <class T, int N>
struct several {
  T item[N];
};

/// Ins and Outs list opened inputs and outputs.
template <class Variant, bool Packed, bool ByBlock, class Ins, class Outs, class OutIndices>
struct tile_runner;

template <class Variant, bool Packed, bool ByBlock, class... In, class... Out, int... K>
struct tile_runner<Variant, Packed, ByBlock, type_list<In...>, type_list<Out...>, indices<K...>> {
  static constexpr int elements = Variant::lane_elements;
  static constexpr int vectors = Variant::vectors;

  template <class F>
  EACHWISE_DEVICE static void run(F& f, extent item, u32 tile, u32 steps, u32 partial, const In&... in, Out... out) {
    const u32 warps = ByBlock ? blockDim.x / 32 : 1;
    const u32 tile_vectors = steps * warps * (32 * vectors);
    const u64 first = u64{tile} * tile_vectors;
    const i64 left = item.count() - static_cast<i64>(first);
    if (__builtin_expect(left <= 0, false)) {
      const auto vector_tiles = static_cast<u32>(quotient_up(item.vectors(), tile_vectors));
      run_loose(f, item, u64{tile - vector_tiles} * tile_vectors * elements, tile_vectors * elements, in..., out...);
    } else {
      const u32 count = left < tile_vectors ? static_cast<u32>(left) : tile_vectors;
      const i64 start = item.head() + first * elements;
      if constexpr (Variant::load == load_method::async || Variant::load == load_method::bulk) {
        run_staged(f, start, count, steps, in..., out...);
      } else if constexpr (ByBlock) {
#pragma unroll 1
        for (u32 at = threadIdx.x / 32 * (32 * vectors); at < count; at += warps * (32 * vectors)) {
          run_vectors(f, start, at, count, in..., out...);
        }
      } else {
        run_vectors(f, start, 0, count, in..., out...);
      }
    }
    (out.close(partial), ...);
  }

 private:
  /// For the tiles of a transform, whose size is a constant, this is a shift.
  EACHWISE_DEVICE static u64 quotient_up(u64 n, u32 power_of_two) {
    return (n + power_of_two - 1) >> (31 - __clz(static_cast<int>(power_of_two)));
  }

  /// A warp's vectors `at` and on, of the `count` that begin at element `start`.
  template <class F>
  EACHWISE_DEVICE static void run_vectors(F& f, i64 start, u32 at, u32 count, const In&... in, Out&... out) {
    const u32 mine = at + threadIdx.x % 32;
    const i64 first = start + mine * elements;
    const int left = static_cast<int>(count - mine);
    if (left > 0) finish_vectors(f, first, left, in..., out..., fetch_vectors(in, first, left)...);
  }

  template <class Input>
  EACHWISE_DEVICE static auto fetch_vectors(const Input& in, i64 first, int left) {
    several<decltype(in.template fetch<elements, Variant::shifted>(0)), vectors> fetched;
    EACHWISE_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (v == 0 || 32 * v < left) fetched.item[v] = in.template fetch<elements, Variant::shifted>(first + v * 32 * elements);
    }
    return fetched;
  }

  template <class F, class... Fetched>
  EACHWISE_DEVICE static void finish_vectors(F& f, i64 first, int left, const In&... in, Out&... out,
                                             const Fetched&... fetched) {
    EACHWISE_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (v != 0 && 32 * v >= left) break;
      put<true>(apply<elements, Packed>(f, in.arrived(fetched.item[v], first)...), first + v * 32 * elements, out...);
    }
  }

  template <class F>
  EACHWISE_DEVICE static void run_staged(F& f, i64 start, u32 count, u32 steps, const In&... in, Out&... out) {
    extern __shared__ aligned_words<4> eachwise_shared[];
    const u32 capacity = steps * 32 * vectors * elements;
    const u32 warp_bytes =
        (stage_barrier_bytes + ... + (is_array_in<In> ? stage_bytes(capacity, sizeof(typename In::element)) : 0));
    warp_stage<Variant::load> stage(reinterpret_cast<u8*>(eachwise_shared) + threadIdx.x / 32 * warp_bytes, capacity);
    [&](const In&... staged) {
      stage.wait();
#pragma unroll 1
      for (u32 at = 0; at < count; at += 32 * vectors) run_vectors(f, start, at, count, staged..., out...);
    }(stage.copy(in, start, count * elements)...);
  }

  /// Up to `limit` loose elements, from the `first` of them on.
  template <class F>
  EACHWISE_DEVICE static void run_loose(F& f, extent item, u64 first, u32 limit, const In&... in, Out&... out) {
    const u64 end = first + limit < item.loose() ? first + limit : item.loose();
#pragma unroll 1
    for (u64 j = first + (ByBlock ? threadIdx.x : threadIdx.x % 32); j < end; j += ByBlock ? blockDim.x : 32) {
      const auto i = static_cast<i64>(j < item.head() ? j : j + item.vectors() * elements);
      put<false>(apply<1, Packed>(f, in.fetch_one(i)...), i, out...);
    }
  }

  template <bool Aligned, class Returned>
  EACHWISE_DEVICE static void put(const Returned& all, i64 i, Out&... out) {
    (out.template put<Aligned>(i, column_of<K, sizeof...(Out), typename Out::element>(all)), ...);
  }
};

}  // namespace eachwise::detail
