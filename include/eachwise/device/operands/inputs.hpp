// The kinds of input. Each is the "source" that a tile table holds for one operand of one item.
//
// `open()` is called once a tile, after the wait for the previous kernel. On what it returns, `fetch<N, Shifted>(i)`
// starts the loads of elements i to i + N - 1, and `arrived` turns what that gave into elements.
#pragma once

#include "apply.hpp"

namespace eachwise::detail {

/// The base of an input that needs no work at the start of a tile or after its loads.
template <class Self, class T>
struct input {
  using element = T;
  EACHWISE_FN Self open() const { return static_cast<const Self&>(*this); }
  template <class Fetched>
  EACHWISE_FN const Fetched& arrived(const Fetched& fetched, i64 /*head*/) const {
    return fetched;
  }
};

/// The width at which a single element is read or written.
template <class T>
inline constexpr int element_access = alignof(T) < 16 ? alignof(T) : 16;

/// Contiguous elements in memory.
template <class T>
struct array_in : input<array_in<T>, T> {
  const T* data;

  template <int N, bool Shifted>
  EACHWISE_FN auto fetch(i64 i) const {
    constexpr int width = access_bytes(N * sizeof(T));
    if constexpr (Shifted && width >= 4 && width > alignof(T)) {
      return window<T, N>::load(data + i, offset_in(width, i));
    } else if constexpr (Shifted) {
      return registers<T, N>::template load<element_access<T>>(data + i);
    } else {
      return registers<T, N>::load(data + i);
    }
  }

  EACHWISE_FN registers<T, 1> fetch_one(i64 i) const {
    return registers<T, 1>::template load<element_access<T>>(data + i);
  }

  using input<array_in, T>::arrived;
  template <int N>
  EACHWISE_FN registers<T, N> arrived(const window<T, N>& fetched, i64 head) const {
    return fetched.elements(offset_in(fetched.width, head));
  }

 private:
  EACHWISE_FN u32 offset_in(int width, i64 i) const {
    return static_cast<u32>(reinterpret_cast<u64>(data + i)) % width;
  }
};

/// One number for the whole item, passed by the host.
template <class T>
struct value_in : input<value_in<T>, T> {
  T value;

  template <int N, bool Shifted>
  EACHWISE_FN repeated<T> fetch(i64 /*i*/) const {
    return {value};
  }
  EACHWISE_FN repeated<T> fetch_one(i64 /*i*/) const { return {value}; }
};

/// One number for the whole item, in device memory.
template <class T>
struct cell_in {
  using element = T;
  const T* address;
  EACHWISE_FN value_in<T> open() const {
    if constexpr (EACHWISE_ARCH != 0) return {{}, *address};
    return {{}, registers<T, 1>::template load<element_access<T>>(address).get(0)};
  }
};

/// The element's position in its item.
struct index_in : input<index_in, i64> {
  template <int N, bool Shifted>
  EACHWISE_FN registers<i64, N> fetch(i64 i) const {
    registers<i64, N> positions{};
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) positions.set(j, i + j);
    return positions;
  }
  EACHWISE_FN registers<i64, 1> fetch_one(i64 i) const { return fetch<1, false>(i); }
};

/// An iterator that is not known to be contiguous.
template <class Iterator, class T>
struct iterator_in : input<iterator_in<Iterator, T>, T> {
  mutable Iterator iterator;

#if defined(__CUDACC__)
  template <int N, bool Shifted>
  EACHWISE_DEVICE registers<T, N> fetch(i64 i) const {
    registers<T, N> values{};
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) {
      const typename Iterator::value_type value = iterator[i + j];
      values.set(j, convert<T>(value));
    }
    return values;
  }
  EACHWISE_DEVICE registers<T, 1> fetch_one(i64 i) const { return fetch<1, false>(i); }
#endif
};

template <class T>
inline constexpr bool is_cell_in = false;
template <class T>
inline constexpr bool is_cell_in<cell_in<T>> = true;

template <class T>
inline constexpr bool is_array_in = false;
template <class T>
inline constexpr bool is_array_in<array_in<T>> = true;

}  // namespace eachwise::detail
