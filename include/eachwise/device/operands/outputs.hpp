// The kinds of output. `open()` is called once a tile; on what it returns, `put<Aligned>(i, results)` takes the results
// for the elements from i on, and `close(tile)` is called by every thread of the tile.
#pragma once

#include "inputs.hpp"
#include "reducer.hpp"

namespace eachwise::detail {

/// The base of an output that needs no work at the start or the end of a tile.
template <class Self, class T>
struct output {
  using element = T;
  static constexpr bool reduces = false;
  EACHWISE_FN Self open() const { return static_cast<const Self&>(*this); }
  EACHWISE_FN void close(u32 /*tile*/) const {}
};

#if EACHWISE_ARCH

/// A vector whose size is no power of two takes several stores, each of which would fill only a part of the sectors
/// that it touches. If the whole warp has consecutive vectors, its lanes swap parts so that each store is contiguous.
template <class T, int N>
EACHWISE_DEVICE bool store_through_warp(const registers<T, N>& values, T* own) {
  constexpr int width = access_bytes(N * sizeof(T));
  constexpr int parts = N * sizeof(T) / width;
  if constexpr (width < 4 || width > 16 || parts == 1 || parts > 7) {
    return false;
  } else {
    constexpr int words = width / 4;
    constexpr u32 inverse = parts == 3 ? 11 : parts == 5 ? 13 : 23;  // of `parts`, modulo 32
    const u32 lane = threadIdx.x % 32;
    u8* const first = reinterpret_cast<u8*>(own - lane * N);
    const auto address = reinterpret_cast<u64>(first);
    if (__activemask() != ~0U || !__all_sync(~0U, address == __shfl_sync(~0U, address, 0))) return false;
    u32 by_round[parts][words]{};
    EACHWISE_UNROLL
    for (int k = 0; k < parts; ++k) {
      const u32 from = (lane - k) * inverse % 32;  // whose part k has this lane's place in some round
      EACHWISE_UNROLL
      for (int w = 0; w < words; ++w) {
        const u32 word = __shfl_sync(~0U, values.word[k * words + w], from);
        EACHWISE_UNROLL
        for (int round = 0; round < parts; ++round)
          by_round[round][w] = (from * parts + k) / 32 == round ? word : by_round[round][w];
      }
    }
    EACHWISE_UNROLL
    for (int round = 0; round < parts; ++round)
      store_words<words>(first + (32 * round + lane) * width, by_round[round]);
    return true;
  }
}

#endif

/// Contiguous elements in memory.
template <class T>
struct array_out : output<array_out<T>, T> {
  T* data;

  template <bool Aligned, class Results>
  EACHWISE_FN void put(i64 i, const Results& results) const {
    const auto values = results.template as<T>();
#if EACHWISE_ARCH
    if constexpr (Aligned && Results::always_kept) {
      if (store_through_warp(values, data + i)) return;
    }
#endif
    bool all_kept = true;
    EACHWISE_UNROLL
    for (int j = 0; j < Results::size; ++j) all_kept &= results.kept(j);
    if (all_kept) {
      values.template store<Aligned ? access_bytes(Results::size * sizeof(T)) : element_access<T>>(data + i);
    } else if constexpr (!Results::always_kept) {
      EACHWISE_UNROLL
      for (int j = 0; j < Results::size; ++j) {
        registers<T, 1> one{};
        one.set(0, values.get(j));
        if (results.kept(j)) one.template store<element_access<T>>(data + i + j);
      }
    }
  }
};

/// A float in device memory that becomes 1 if any result is true, and is otherwise left alone.
struct flag_out : output<flag_out, bool> {
  float* address;

  template <bool Aligned, class Results>
  EACHWISE_FN void put(i64 /*i*/, const Results& results) const {
    bool raised = false;
    EACHWISE_UNROLL
    for (int j = 0; j < Results::size; ++j) raised |= results.get(j);
    if (raised) *address = 1;
  }
};

/// An output iterator's value type if that is a number; otherwise void, and it takes results as they are.
template <class Iterator>
struct assigned : type_tag<void> {};
template <class Iterator>
  requires number<typename Iterator::value_type>
struct assigned<Iterator> : type_tag<typename Iterator::value_type> {};

/// An iterator that is not known to be contiguous. The host's compiler may see another value type than the device's,
/// so that is no template parameter: the two would name different kernels.
template <class Iterator>
struct iterator_out : output<iterator_out<Iterator>, own_t<typename assigned<Iterator>::type>> {
  using T = typename assigned<Iterator>::type;
  mutable Iterator iterator;

  template <class V>
  EACHWISE_FN static auto assignable(const V& value) {
    if constexpr (number<V> && number<T>) {
      return convert<T>(value);
    } else {
      return convert<widened_t<V>>(value);
    }
  }

#if defined(__CUDACC__)
  template <bool Aligned, class Results>
  EACHWISE_DEVICE void put(i64 i, const Results& results) const {
    EACHWISE_UNROLL
    for (int j = 0; j < Results::size; ++j) {
      if (results.kept(j)) iterator[i + j] = assignable(results.get(j));
    }
  }
#endif
};

/// A reduction: each tile leaves its accumulator at its own place in scratch memory, so every run gives the same bits.
template <class Reducer>
struct partials_out {
  using element = void;
  using state = state_t<Reducer>;
  static constexpr bool reduces = true;
  state* partials;
  Reducer reducer;

#if defined(__CUDACC__)
  struct accumulator {
    using element = void;
    state* partials;
    Reducer reducer;
    state total;

    template <bool Aligned, class Results>
    EACHWISE_DEVICE void put(i64 /*i*/, const Results& results) {
      total = with_results(reducer, total, results);
    }

    EACHWISE_DEVICE void close(u32 tile) {
      total = reduce_block(reducer, total, blockDim.x);
      if (threadIdx.x == 0) partials[tile] = total;
    }
  };

  EACHWISE_DEVICE accumulator open() const { return {partials, reducer, reducer.identity}; }
#endif
};

}  // namespace eachwise::detail
