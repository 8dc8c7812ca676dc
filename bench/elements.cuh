// The element types of the rows, and a functor's arguments and result as `ew::transform` presents them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "row.hpp"

namespace bench {

using f16 = __half;
using bf16 = __nv_bfloat16;

template <class... T>
struct inputs {};

template <class T>
inline constexpr bool is_16_bit_float = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

/// A struct of numbers names their type as `value_type`.
template <class T>
constexpr scalar scalar_of() {
  if constexpr (requires { typename T::value_type; }) {
    return scalar_of<typename T::value_type>();
  } else {
    return std::is_same_v<T, f16>            ? scalar::f16
           : std::is_same_v<T, bf16>         ? scalar::bf16
           : std::is_same_v<T, float>        ? scalar::f32
           : std::is_same_v<T, double>       ? scalar::f64
           : std::is_same_v<T, std::int64_t> ? scalar::i64
                                             : scalar::bits;
  }
}

template <class T>
std::string type_name() {
  const char* kind = std::is_same_v<T, bf16> ? "bf" : !std::is_integral_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u";
  return kind + std::to_string(8 * sizeof(T));
}

/// A row whose inputs are drawn from `values`.
template <class Out, class... In>
row describe(const std::string& name, inputs<In...> /*types*/, distribution values = {}) {
  return {name, {{scalar_of<In>(), sizeof(In), values}..., {scalar_of<Out>(), sizeof(Out)}}};
}

/// f on elements as they lie in memory: 16-bit floats are computed in float and rounded once.
template <class Out, class F>
struct on_elements {
  F f;

  template <class... T>
  __device__ Out operator()(const T&... x) const {
    return static_cast<Out>(f(static_cast<std::conditional_t<is_16_bit_float<T>, float, T>>(x)...));
  }
};

}  // namespace bench
