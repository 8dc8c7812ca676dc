// The part of the standard library that device code needs. NVRTC has no standard headers, and including
// cuda/std would multiply its compile time by six.
#pragma once

#if __cplusplus <= 201703L
#error "eachwise needs C++20: compile with -std=c++20"
#else

// Always inlined, so that a file built with fast math or for another processor leaves no copy for others to link to.
// A member function with `auto` parameters needs a template head too: with clang as the host's compiler, nvcc otherwise
// takes it for a host function, and drops calls to it from a kernel.
#if defined(__CUDACC__)
#define EACHWISE_FN __host__ __device__ __forceinline__
#define EACHWISE_DEVICE __device__ __forceinline__
#else
#define EACHWISE_FN inline __attribute__((always_inline))
#endif

// Each file launches the kernels that were compiled with its own options. NVRTC's are looked up by name. nvcc 13.4
// crashes on static ones with --enable-tile; it keeps kernel templates private by itself, unless -rdc is on.
#if defined(__CUDACC_RTC__) || defined(__CUDACC_TILE__)
#define EACHWISE_KERNEL __global__
#else
#define EACHWISE_KERNEL static __global__
#endif

// Device code cannot refer to an `inline constexpr` object.
#if defined(__CUDA_ARCH__)
#define EACHWISE_OBJECT __device__ constexpr
#define EACHWISE_ARCH __CUDA_ARCH__
#define EACHWISE_UNROLL _Pragma("unroll")
#else
#define EACHWISE_OBJECT inline constexpr
#define EACHWISE_ARCH 0
#define EACHWISE_UNROLL
#endif

// Precedes a host-and-device template that handles a user's type, whose members may exist on one side only.
#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
#define EACHWISE_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define EACHWISE_EITHER_SIDE
#endif

// Enclose host-and-device templates that call a user's operators or constructors. When a kernel reaches a host-only
// one, nvcc warns (20011) and drops the call; here that is an error. 20014 is its warning about those that none
// reaches.
#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
#define EACHWISE_BEGIN_USER_CALLS \
  _Pragma("nv_diagnostic push") _Pragma("nv_diag_error 20011") _Pragma("nv_diag_suppress 20014")
#define EACHWISE_END_USER_CALLS _Pragma("nv_diagnostic pop")
#else
#define EACHWISE_BEGIN_USER_CALLS
#define EACHWISE_END_USER_CALLS
#endif

namespace eachwise::detail {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
#if defined(__CUDACC_RTC__)  // has 128-bit integers only on request
using i128 = i64;
using u128 = u64;
#else
using i128 = __int128_t;
using u128 = __uint128_t;
#endif

template <class A, class B>
inline constexpr bool same = false;
template <class A>
inline constexpr bool same<A, A> = true;

template <class T, class... Choices>
concept one_of = (same<T, Choices> || ...);

/// False, but not before instantiation: for a static_assert in a branch that should not be reached.
template <class...>
inline constexpr bool never = false;

template <class T>
struct type_tag {
  using type = T;
};

template <class... T>
struct type_list {};

template <bool Condition, class A, class B>
struct choose : type_tag<A> {};
template <class A, class B>
struct choose<false, A, B> : type_tag<B> {};
template <bool Condition, class A, class B>
using choose_t = typename choose<Condition, A, B>::type;

template <class T>
struct plain : type_tag<T> {};
template <class T>
struct plain<const T> : type_tag<T> {};
template <class T>
struct plain<T&> : plain<T> {};
template <class T>
using plain_t = typename plain<T>::type;

template <class T>
EACHWISE_FN T some();  // for unevaluated operands only

template <int... I>
struct indices {};
template <class Half, bool IsOdd>
struct doubled;
template <int... I, bool IsOdd>
struct doubled<indices<I...>, IsOdd> {
  static constexpr int half = sizeof...(I);
  using type = choose_t<IsOdd, indices<I..., half + I..., 2 * half>, indices<I..., half + I...>>;
};
/// By halves, since NVRTC allows 200 levels of recursion and a generated functor may have more inputs.
template <int N>
struct count_to : doubled<typename count_to<N / 2>::type, N % 2 != 0> {};
template <>
struct count_to<0> : type_tag<indices<>> {};
template <int N>
using indices_below = typename count_to<N>::type;

template <class To, class From>
EACHWISE_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  if constexpr (__is_trivially_copyable(To) && __is_trivially_copyable(From)) {
    return __builtin_bit_cast(To, from);
  } else {
    // Thrust's iterators and tuples define assignment, yet CUDA copies them byte for byte as kernel arguments.
    alignas(To) u8 bytes[sizeof(To)];
#if defined(__CUDA_ARCH__)
    memcpy(bytes, &from, sizeof(To));
#else
    __builtin_memcpy(bytes, &from, sizeof(To));
#endif
    return *reinterpret_cast<const To*>(bytes);
  }
}

/// The largest power of two that divides n, up to `limit`.
EACHWISE_FN constexpr int power_of_two_in(int n, int limit) { return (n & -n) < limit ? (n & -n) : limit; }

EACHWISE_FN constexpr u64 divide_up(u64 n, u64 step) { return (n + step - 1) / step; }
EACHWISE_FN constexpr u64 round_up(u64 n, u64 step) { return divide_up(n, step) * step; }

}  // namespace eachwise::detail

#endif
