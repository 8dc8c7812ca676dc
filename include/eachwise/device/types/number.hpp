// The kinds of number, the type that a mix of them is computed in, and the conversions between them.
#pragma once

#include "float8.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's own, declared here since their headers are slow to compile
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
struct __nv_fp6_e2m3;
struct __nv_fp6_e3m2;
struct __nv_fp4_e2m1;
// NOLINTEND(bugprone-reserved-identifier)

namespace eachwise::detail {

/// The form in which every library's complex numbers are computed.
template <class T>
struct complex {
  using value_type = T;
  T re, im;
};

template <class T>
inline constexpr bool is_complex = false;
template <class T>
inline constexpr bool is_complex<complex<T>> = true;

template <class T>
concept signed_integer = one_of<T, i8, i16, i32, long, i64, i128> || (one_of<T, char, wchar_t> && T(-1) < 0);
template <class T>
concept integer = signed_integer<T> || one_of<T, u8, u16, u32, unsigned long, u64, u128> ||
                  one_of<T, char, wchar_t, char8_t, char16_t, char32_t>;
template <class T>
concept whole = integer<T> || same<T, bool>;
template <class T>
concept real_float = one_of<T, float, double>;
template <class T>
concept cuda_pair = one_of<T, __half2, __nv_bfloat162>;

template <whole T>
EACHWISE_FN constexpr T highest() {
  return static_cast<T>(~u128{0} >> (8 * (sizeof(u128) - sizeof(T)) + (signed_integer<T> ? 1 : 0)));
}
template <whole T>
EACHWISE_FN constexpr T lowest() {
  return static_cast<T>(signed_integer<T> ? -highest<T>() - 1 : 0);
}

/// Our type with the same bits as T. Other libraries' complex types are known by their members.
template <class T>
struct own : type_tag<T> {};
template <class T>
  requires requires(T z) { z.real(), z.imag(); } && real_float<typename T::value_type>
struct own<T> : type_tag<complex<typename T::value_type>> {};
template <>
struct own<__half> : type_tag<float16> {};
template <>
struct own<__nv_bfloat16> : type_tag<bfloat16> {};
template <class T>
using own_t = typename own<T>::type;

/// In order of promotion.
enum class category { boolean, integer, floating, complex, other };

template <class T>
inline constexpr category category_of = same<T, bool>                                               ? category::boolean
                                        : integer<T>                                                ? category::integer
                                        : real_float<T> || half_float<own_t<T>> || quarter_float<T> ? category::floating
                                        : is_complex<own_t<T>>                                      ? category::complex
                                                                                                    : category::other;
template <class T>
concept number = category_of<T> != category::other;

/// The number that built-in functions and reducers take a T for. Functors receive the T itself.
template <class T>
struct as_number : type_tag<T> {};
template <one_of<__nv_fp8_e4m3, __nv_fp8_e5m2, __nv_fp8_e8m0, __nv_fp6_e2m3, __nv_fp6_e3m2, __nv_fp4_e2m1> T>
struct as_number<T> : type_tag<float> {};
template <class T>
  requires(__is_enum(T))
struct as_number<T> : type_tag<__underlying_type(T)> {};
template <class T>
using as_number_t = typename as_number<T>::type;
template <class T>
concept numeric = number<as_number_t<T>>;

/// Some other type that holds one real number, such as long double or another library's half.
template <class T>
concept other_real = !numeric<T> && requires(T x, void (*takes_double)(double)) { takes_double(x); };

/// Arrays of 16-bit floats are handled as our own types; other elements reach the functor as they are.
template <class T>
using stored_t = choose_t<half_float<own_t<T>>, own_t<T>, T>;

/// What a functor receives for an element of type T.
template <class T>
using widened_t = choose_t<half_float<own_t<T>>, float, T>;

/// The type that arithmetic on these numbers happens in: the highest category, 32 bits wide at least, and wide
/// enough for every argument of that category.
template <class... T>
EACHWISE_FN constexpr auto promote() {
  constexpr bool any_double = (one_of<own_t<T>, double, complex<double>> || ...);
  using real = choose_t<any_double, double, float>;
  if constexpr (!(same<T, as_number_t<T>> && ...)) {
    return promote<as_number_t<T>...>();
  } else if constexpr (((category_of<T> == category::complex) || ...)) {
    return type_tag<complex<real>>{};
  } else if constexpr (((category_of<T> == category::floating) || ...)) {
    return type_tag<real>{};
  } else if constexpr ((same<T, bool> && ...)) {
    return type_tag<bool>{};
  } else {
    using usual = decltype((0 + ... + T{}));
    return type_tag<choose_t<same<usual, u32> && (signed_integer<T> || ...), i64, usual>>{};
  }
}
template <class... T>
using promoted_t = typename decltype(promote<T...>())::type;

/// x without its fraction. C++ leaves NaN and values out of range undefined, so the host does as the GPU does: it
/// saturates to 32 bits or more, and turns NaN into 0 between 32-bit types, and into the top bit alone otherwise.
template <integer To, real_float From>
EACHWISE_FN To truncate_to(From x) {
  using via = choose_t<(sizeof(To) >= 8), To, choose_t<(sizeof(To) < 4 || same<To, i32>), i32, i64>>;
  if constexpr (EACHWISE_ARCH == 0 || sizeof(To) > 8) {
    constexpr bool nan_is_zero = same<From, float> && sizeof(via) == 4;
    // NOLINTNEXTLINE(misc-redundant-expression)
    if (x != x) return static_cast<To>(nan_is_zero ? 0 : u128{1} << (8 * sizeof(via) - 1));
    if (x / 2 >= static_cast<From>((highest<via>() >> 1) + 1)) return static_cast<To>(highest<via>());
    if (x <= static_cast<From>(lowest<via>())) return static_cast<To>(lowest<via>());
  }
  return static_cast<To>(static_cast<via>(x));
}

/// A 64-bit integer as a double that rounds to 16 bits as x does: the bits that do not fit leave a trace.
template <integer T>
EACHWISE_FN double to_odd_double(T x) {
  constexpr T low = 0x7FF;
  const bool fits = static_cast<u64>(x) + (signed_integer<T> ? u64{1} << 52 : 0) < u64{1} << 53;
  return static_cast<double>(fits || (x & low) == 0 ? x : (x & ~low) | (low + 1));
}

template <class From, class To>
concept casts_to = requires(From x) { static_cast<To>(x); };
template <class From, class To>
concept converts_to = (number<From> && number<To>) || casts_to<From, widened_t<To>>;

EACHWISE_BEGIN_USER_CALLS

/// x as a To, rounded once. A complex number loses its imaginary part, as in PyTorch.
template <class To, class From>
EACHWISE_FN To convert(const From& x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (!same<own_t<From>, From> && number<To>) {
    return convert<To>(detail::bit_cast<own_t<From>>(x));
  } else if constexpr (!same<own_t<To>, To> && number<From>) {
    return detail::bit_cast<To>(convert<own_t<To>>(x));
  } else if constexpr (half_float<From> || quarter_float<From>) {
    return convert<To>(to_float(x));
  } else if constexpr (quarter_float<To>) {
    return round_to<To>(convert<float>(x));
  } else if constexpr (is_complex<To> && is_complex<From>) {
    return {convert<typename To::value_type>(x.re), convert<typename To::value_type>(x.im)};
  } else if constexpr (is_complex<To>) {
    return {convert<typename To::value_type>(x), 0};
  } else if constexpr (is_complex<From> && same<To, bool>) {
    return x.re != 0 || x.im != 0;
  } else if constexpr (is_complex<From>) {
    return convert<To>(x.re);
  } else if constexpr (half_float<To> && integer<From> && sizeof(From) == 8) {
    return round_to<To>(to_odd_double(x));
  } else if constexpr (half_float<To>) {
    return round_to<To>(convert<choose_t<(same<From, float> || sizeof(From) < 4), float, double>>(x));
  } else if constexpr (integer<To> && real_float<From>) {
    return truncate_to<To>(x);
  } else if constexpr (casts_to<const From&, To>) {
    return static_cast<To>(x);
  } else {
    static_assert(never<From>,
                  "eachwise: this type is not a number, which a condition and a built-in reducer need: give a functor "
                  "that makes one of it, or write ew::reducer(op, identity)");
    return some<To>();
  }
}

EACHWISE_END_USER_CALLS

template <real_float T>
EACHWISE_FN T infinity() {
  return bit_cast<float>(0x7F800000U);
}

}  // namespace eachwise::detail
