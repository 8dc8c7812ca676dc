// Maps CUDA's 16-bit floats onto ours.
#pragma once

#include "device/types/number.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
// NOLINTEND(bugprone-reserved-identifier)

namespace eachwise::detail {

template <>
struct own<__half> : type_tag<float16> {};
template <>
struct own<__nv_bfloat16> : type_tag<bfloat16> {};

/// These define copy constructors that only copy their bytes.
template <class T>
concept cuda_pair = one_of<T, __half2, __nv_bfloat162>;

}  // namespace eachwise::detail
