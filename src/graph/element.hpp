// One node of a graph, for one element of some blocks, on the host.
#pragma once

#include <cstddef>
#include <eachwise/device/math/dither.hpp>
#include <eachwise/device/math/graph_functions.hpp>
#include <eachwise/device/operands/registers.hpp>

#include "primitives.hpp"

// Before a loop in which each turn touches only its own element of each block.
#if defined(__clang__)
#define EACHWISE_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define EACHWISE_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace eachwise::detail::engine {

/// Blocks are untyped memory, some of it the caller's, where a bool may be any non-zero byte.
template <class T>
EACHWISE_FN T element_at(const void* block, std::size_t i) {
  const u8* address = static_cast<const u8*>(block) + i * sizeof(T);
  if constexpr (same<T, bool>) {
    return *address != 0;
  } else if constexpr (half_float<T> || quarter_float<T>) {
    return {read_as<decltype(T::bits)>(address)};
  } else {
    return read_as<T>(address);
  }
}

/// Compilers make vectors only of accesses to numbers, and not to structs or bools.
template <class T>
EACHWISE_FN void set_element(void* block, std::size_t i, const T& value) {
  u8* const address = static_cast<u8*>(block) + i * sizeof(T);
  if constexpr (same<T, bool>) {
    *address = value ? 1 : 0;
  } else if constexpr (half_float<T> || quarter_float<T>) {
    write_as(address, value.bits);
  } else {
    write_as(address, value);
  }
}

/// A core reads memory fastest as about four streams, so a long loop over fewer arrays cuts its chunks into stretches
/// of `leap`, which divides their number, and takes one of each in turn.
EACHWISE_FN std::size_t next_chunk(std::size_t chunk, std::size_t leap, std::size_t chunks) {
  return chunk + leap < chunks ? chunk + leap : chunk + leap + 1 - chunks;
}

template <class F, op Code, class T>
struct function_element {
  static constexpr function_facts known = facts(Code);

  template <class... A>
  EACHWISE_FN static auto of(const A&... a) {
    using magnitude = choose_t<is_complex<T>, decltype(eachwise::abs(T{})), T>;
    using result =
        choose_t<known.gives == yields::truth, bool, choose_t<known.gives == yields::magnitude, magnitude, T>>;
    return convert<result>(F{}(a...));
  }

  EACHWISE_FN static auto at(const void* a, const void* b, const void* c, std::size_t i) {
    if constexpr (known.arity == 1) {
      return of(element_at<T>(a, i));
    } else if constexpr (known.arity == 2) {
      return of(element_at<T>(a, i), element_at<T>(b, i));
    } else {
      return of(element_at<choose_t<Code == op::where, bool, T>>(a, i), element_at<T>(b, i), element_at<T>(c, i));
    }
  }
};

template <class From, class To>
struct cast_element {
  EACHWISE_FN static To at(const void* from, const void* /*b*/, const void* /*c*/, std::size_t i) {
    return convert<To>(element_at<From>(from, i));
  }
};

struct dither_element {
  EACHWISE_FN static auto at(const void* x, const void* counter, const void* stream, std::size_t i) {
    return dither(element_at<float>(x, i), element_at<i32>(counter, i), element_at<i32>(stream, i));
  }
};

}  // namespace eachwise::detail::engine
