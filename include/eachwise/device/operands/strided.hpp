// The operands of the kernels for shapes. Alignment and strides are tested as they run, so no shape needs a kernel of
// its own.
#pragma once

#include "outputs.hpp"

namespace eachwise::detail {

// A "place" says which elements a thread works on: vector v has `count(v)` of them from `column(v)` on, in the row that
// lies `offset(operand)` bytes from the operand's first element. A vector's column is a multiple of its lanes.

/// Whole vectors of the thread's own row, where every operand is aligned and contiguous, or repeats one element.
template <int N>
struct stretch {
  static constexpr int lanes = N;
  static constexpr bool is_plain = true;
  int start;  ///< in vectors
  int step;
  int end;  ///< of the row

  EACHWISE_DEVICE bool has(int v) const { return start + v * step < end; }
  EACHWISE_DEVICE int count(int /*v*/) const { return N; }
  EACHWISE_DEVICE i64 column(int v) const { return i64{start + v * step} * N; }
  EACHWISE_DEVICE i64 offset(int /*operand*/) const { return 0; }
};

template <class Place>
concept plain_place = Place::is_plain;

/// A whole vector of the thread's own row, with any strides.
template <int N>
struct near_vector {
  static constexpr int lanes = N;
  int index;

  EACHWISE_DEVICE int count(int /*v*/) const { return N; }
  EACHWISE_DEVICE i64 column(int /*v*/) const { return i64{index} * N; }
  EACHWISE_DEVICE i64 offset(int /*operand*/) const { return 0; }
};

/// One element of the thread's own row.
struct lone_element {
  static constexpr int lanes = 1;
  i64 at;

  EACHWISE_DEVICE static int count(int /*v*/) { return 1; }
  EACHWISE_DEVICE i64 column(int /*v*/) const { return at; }
  EACHWISE_DEVICE static i64 offset(int /*operand*/) { return 0; }
};

/// One vector of another row, which may end within it.
template <int N, int Operands>
struct far_vector {
  static constexpr int lanes = N;
  i64 offsets[Operands];
  i64 index;
  int elements;

  EACHWISE_DEVICE int count(int /*v*/) const { return elements; }
  EACHWISE_DEVICE i64 column(int /*v*/) const { return index * N; }
  EACHWISE_DEVICE i64 offset(int operand) const { return offsets[operand]; }
};

EACHWISE_DEVICE u8* global_address(u64 address) {
#if EACHWISE_ARCH
  asm("" : "+l"(address));  // CUDA 13.0's optimizer never ends if it sees how some of these addresses are related
#endif
  return static_cast<u8*>(__cvta_global_to_generic(address));
}

template <class T>
EACHWISE_DEVICE registers<T, 1> load_one(u64 address) {
  return registers<T, 1>::template load<element_access<T>>(global_address(address));
}

template <class T, int N>
EACHWISE_DEVICE registers<T, N> repeat(u64 address) {
  constexpr u32 copies = sizeof(T) == 1 ? 0x01010101 : sizeof(T) == 2 ? 0x00010001 : 1;
  const registers<T, 1> one = load_one<T>(address);
  registers<T, N> all;
  EACHWISE_UNROLL
  for (int w = 0; w < all.words; ++w) all.word[w] = one.word[w % one.words] * copies;
  return all;
}

/// Consecutive elements at any address. It reads no byte after them, and before them only within their first word.
template <class T, int N>
EACHWISE_DEVICE registers<T, N> load_unaligned(u64 address) {
  using run = registers<T, N>;
  constexpr int piece = element_access<T>;
  if constexpr (piece >= 4 || run::bytes % 4 != 0) {
    return run::template load<piece>(global_address(address));
  } else {
    const u32 offset = address % 4;
    const u8* const from = global_address(address - offset);
    run words = run::template load<4>(from);
    u32 last = 0;
    EACHWISE_UNROLL
    for (u32 at = 0; at + piece < 4; at += piece) {
      if (at < offset) last |= u32{read_as<choose_t<piece == 1, u8, u16>>(from + run::bytes + at)} << 8 * at;
    }
    EACHWISE_UNROLL
    for (int w = 0; w < run::words; ++w)
      words.word[w] = funnel_shift(words.word[w], w + 1 < run::words ? words.word[w + 1] : last, 8 * offset);
    return words;
  }
}

/// Lanes beyond `count` repeat the last element, so that the functor sees only values that are there.
template <class T, int N>
__device__ __noinline__ registers<T, N> gather(u64 address, i64 stride, int count) {
  if (stride == 0) return repeat<T, N>(address);
  registers<T, N> all{};
  EACHWISE_UNROLL
  for (int j = 0; j < N; ++j) {
    all.set(j, load_one<T>(address).get(0));
    address += j + 1 < count ? stride : 0;
  }
  return all;
}

template <class T, int N>
__device__ __noinline__ void scatter(u64 address, i64 stride, int count, registers<T, N> all) {
  EACHWISE_UNROLL
  for (int j = 0; j < N; ++j) {
    registers<T, 1> one{};
    one.set(0, all.get(j));
    if (j < count) one.template store<element_access<T>>(global_address(address + j * stride));
  }
}

/// Operand number K of a geometry.
template <class T, int N, int K>
struct strided {
  using element = T;
  static constexpr int width = power_of_two_in(N * sizeof(T), 16);
  u64 first;
  i64 stride;

  /// Whether a vector takes aligned accesses.
  template <class Place>
  EACHWISE_DEVICE bool is_direct(const Place& at, int v) const {
    return plain_place<Place> || (stride == sizeof(T) && (first + at.offset(K)) % width == 0 && at.count(v) == N);
  }
  template <class Place>
  EACHWISE_DEVICE u64 address(const Place& at, int v, i64 step) const {
    return first + at.offset(K) + at.column(v) * step;
  }
};

/// Loads take two steps, so that all the direct ones are in flight before any other is waited for.
template <class T, int N, int V, int K>
struct strided_in : strided<T, N, K> {
  registers<T, N> held[V];

  template <int Count>
  EACHWISE_DEVICE void start_loads(const stretch<N>& at, int from) {
    const stretch<N> own{at.start, at.step, this->stride == 0 ? 0 : at.end};
    EACHWISE_UNROLL
    for (int v = from; v < from + Count; ++v) held[v] = own.has(v) ? load(own, v) : registers<T, N>{};
  }
  template <int Count>
  EACHWISE_DEVICE void finish_loads(const stretch<N>& at, int from) {
    if (this->stride != 0 || !at.has(from)) return;
    const registers<T, N> all = repeat<T, N>(this->first);
    EACHWISE_UNROLL
    for (int v = from; v < from + Count; ++v) held[v] = all;
  }

  template <int Count, class Place>
  EACHWISE_DEVICE void start_loads(const Place& at, int v) {
    if constexpr (plain_place<Place>) {
      held[v] = at.is_there && this->stride != 0 ? load(at, v) : registers<T, N>{};
    } else {
      held[v] = this->is_direct(at, v) ? load(at, v) : registers<T, N>{};
    }
  }
  template <int Count, class Place>
  EACHWISE_DEVICE void finish_loads(const Place& at, int v) {
    if constexpr (plain_place<Place>) {
      if (at.is_there && this->stride == 0) held[v] = repeat<T, N>(this->address(at, v, 0));
    } else if (!this->is_direct(at, v)) {
      held[v] = this->stride == sizeof(T) && at.count(v) == N
                    ? load_unaligned<T, N>(this->address(at, v, sizeof(T)))
                    : gather<T, N>(this->address(at, v, this->stride), this->stride, at.count(v));
    }
  }

  EACHWISE_DEVICE void announce(const near_vector<N>& at, u32 streams) const {
    if (K < 32 && (streams >> K % 32 & 1) != 0) prefetch_line(global_address(this->address(at, 0, sizeof(T))));
  }

  /// Moves what it holds to shared memory, or back. Each thread has places of its own for each round.
  template <bool Out>
  EACHWISE_DEVICE void stash(u32 round) {
    extern __shared__ aligned_words<8> stashed[];
    using vector = aligned_words<registers<T, N>::words>;
    EACHWISE_UNROLL
    for (int v = 0; v < V; ++v) {
      vector& own = reinterpret_cast<vector*>(stashed)[(round * V + v) * blockDim.x + threadIdx.x];
      if constexpr (Out) own = bit_cast<vector>(held[v]);
      if constexpr (!Out) held[v] = bit_cast<registers<T, N>>(own);
    }
  }

  template <class Place>
  EACHWISE_DEVICE registers<T, N> get(const Place& /*at*/, int v) const {
    return held[v];
  }
  EACHWISE_DEVICE registers<T, 1> get(const lone_element& at, int v) const {
    return load_one<T>(this->address(at, v, this->stride));
  }

 private:
  template <class Place>
  EACHWISE_DEVICE registers<T, N> load(const Place& at, int v) const {
    return registers<T, N>::template load<strided_in::width>(global_address(this->address(at, v, sizeof(T))));
  }
};

struct without_loads {
  template <int N>
  EACHWISE_DEVICE void announce(const near_vector<N>& /*at*/, u32 /*streams*/) const {}
  template <int Count, class Place>
  EACHWISE_DEVICE void start_loads(const Place& /*at*/, int /*from*/) {}
  template <int Count, class Place>
  EACHWISE_DEVICE void finish_loads(const Place& /*at*/, int /*from*/) {}
};

/// An operand without memory, whose "addresses" are the values.
template <int N, int K>
struct strided_index : strided<u8, N, K>, without_loads {
  template <class Place>
  EACHWISE_DEVICE registers<i64, Place::lanes> get(const Place& at, int v) const {
    registers<i64, Place::lanes> positions{};
    EACHWISE_UNROLL
    for (int j = 0; j < Place::lanes; ++j)
      positions.set(j, this->address(at, v, this->stride) + (j < at.count(v) ? j : at.count(v) - 1) * this->stride);
    return positions;
  }
};

/// One value for a whole row: a number, a cell, or what a reduction gave.
template <class T>
struct row_value : without_loads {
  T value;

  template <class Place>
  EACHWISE_DEVICE repeated<T> get(const Place& /*at*/, int /*v*/) const {
    return {value};
  }
};

template <class T, int N, int K>
struct strided_out : strided<T, N, K> {
  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& at, int v, const Results& results) {
    const auto values = results.template as<T>();
    if constexpr (!Results::always_kept) {
      EACHWISE_UNROLL
      for (int j = 0; j < Place::lanes; ++j) {
        registers<T, 1> one{};
        one.set(0, values.get(j));
        if (j < at.count(v) && results.kept(j))
          one.template store<element_access<T>>(global_address(this->address(at, v, this->stride) + j * this->stride));
      }
    } else if constexpr (Place::lanes == 1) {
      values.template store<element_access<T>>(global_address(this->address(at, v, this->stride)));
    } else if (this->is_direct(at, v)) {
      values.template store<strided_out::width>(global_address(this->address(at, v, sizeof(T))));
    } else {
      scatter(this->address(at, v, this->stride), this->stride, at.count(v), values);
    }
  }
};

struct strided_flag {
  using element = bool;
  flag_out flag;

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& /*at*/, int /*v*/, const Results& results) {
    flag.put<false>(0, results);
  }
};

/// Applies a functor to vector v, and gives its results to the outputs. `inputs(visit)` calls visit with the inputs.
template <class F, class Place, class Inputs, int... K, class... Out>
EACHWISE_DEVICE void run_vector(F& f, const Place& at, int v, const Inputs& inputs, indices<K...> /*k*/, Out&... out) {
  constexpr bool is_packed = (marks_of<F> & mark_packed) != 0;
  const auto all = inputs([&](auto&... in) { return apply<Place::lanes, is_packed>(f, in.get(at, v)...); });
  (out.put(at, v, results_for_output<K, sizeof...(Out), typename Out::element>(all)), ...);
}

/// Lets a function take two lists of operands.
template <class... In>
EACHWISE_DEVICE auto inputs_of(In&... in) {
  return [&](const auto& visit) { return visit(in...); };
}

template <int Count, class Inputs, class Place>
EACHWISE_DEVICE void start_loads(const Inputs& inputs, const Place& at, int from) {
  inputs([&](auto&... in) { (in.template start_loads<Count>(at, from), ...); });
}
template <int Count, class Inputs, class Place>
EACHWISE_DEVICE void finish_loads(const Inputs& inputs, const Place& at, int from) {
  inputs([&](auto&... in) { (in.template finish_loads<Count>(at, from), ...); });
}

/// Applies a functor to one value of each input. Its result K of Count is `result_of<T, K, Count>` of what this gives.
template <class F, class... T>
EACHWISE_DEVICE auto run_once(F f, const row_value<T>&... in) {
  return apply<1, false>(f, repeated<T>{in.value}...);
}

template <class T, int K, int Count, class Returned>
EACHWISE_DEVICE row_value<T> result_of(const Returned& all) {
  return {{}, results_for_output<K, Count, T>(all).template as<T>().get(0)};
}

}  // namespace eachwise::detail
