// The element types of an expression graph.
#pragma once

#include <eachwise/device/types/number.hpp>

namespace eachwise::detail::engine {

// X(enumerator, C++ type)
#define EACHWISE_DTYPES(X)       \
  X(boolean, bool)               \
  X(uint8, u8)                   \
  X(int8, i8)                    \
  X(int16, i16)                  \
  X(int32, i32)                  \
  X(int64, i64)                  \
  X(float16, float16)            \
  X(bfloat16, bfloat16)          \
  X(float32, float)              \
  X(float64, double)             \
  X(complex64, complex<float>)   \
  X(complex128, complex<double>) \
  X(float8_e4m3fn, float8_e4m3) X(float8_e5m2, float8_e5m2)

enum class dtype : u8 {
#define EACHWISE_ROW(name, type) name,
  EACHWISE_DTYPES(EACHWISE_ROW)
#undef EACHWISE_ROW
};

struct dtype_facts {
  const char* name;
  const char* spelling;  ///< in generated source
  u32 bytes;
  category kind;
};

inline constexpr dtype_facts dtype_table[] = {
#define EACHWISE_ROW(name, type) {#name, #type, sizeof(type), category_of<type>},
    EACHWISE_DTYPES(EACHWISE_ROW)
#undef EACHWISE_ROW
};
inline constexpr u32 widest_dtype = 16;

constexpr const dtype_facts& facts(dtype type) { return dtype_table[static_cast<int>(type)]; }
constexpr bool is_half(dtype type) { return type == dtype::float16 || type == dtype::bfloat16; }
/// These are only stored: a graph converts them, and computes nothing in them.
constexpr bool is_float8(dtype type) { return type >= dtype::float8_e4m3fn; }

/// The type that arithmetic on this one happens in.
constexpr dtype widened(dtype type) { return is_half(type) || is_float8(type) ? dtype::float32 : type; }

constexpr dtype real_part(dtype type) {
  return type == dtype::complex64 ? dtype::float32 : type == dtype::complex128 ? dtype::float64 : type;
}

/// Gives visit(type_tag<T>{}) for the C++ type T.
template <class Visit>
auto with_type(dtype type, const Visit& visit) {
  switch (type) {
#define EACHWISE_ROW(name, cxx) \
  case dtype::name:             \
    return visit(type_tag<cxx>{});
    EACHWISE_DTYPES(EACHWISE_ROW)
#undef EACHWISE_ROW
  }
  __builtin_unreachable();
}

}  // namespace eachwise::detail::engine
