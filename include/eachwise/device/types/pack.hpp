// Two neighbouring elements as one value. For 16-bit floats that is one register, and one instruction for both.
#pragma once

#include "number.hpp"

namespace eachwise::detail {

/// The bits of a pack. Its two elements are its lanes, which have nothing to do with a warp's.
template <class T>
struct lane_storage {
  T low, high;
  EACHWISE_FN static lane_storage join(T a, T b) { return {a, b}; }
  EACHWISE_FN T lane(int i) const { return i == 0 ? low : high; }
};

template <half_float T>
struct lane_storage<T> {
  u32 bits;
  EACHWISE_FN static lane_storage join(T a, T b) { return {a.bits | (u32{b.bits} << 16)}; }
  EACHWISE_FN T lane(int i) const { return {static_cast<u16>(bits >> (16 * i))}; }
};

/// Sixteen equal bits a lane: what packed comparisons give, and what selects between 16-bit packs.
template <>
struct lane_storage<bool> {
  u32 bits;
  EACHWISE_FN static lane_storage join(bool a, bool b) { return {(a ? 0xFFFFU : 0U) | (b ? 0xFFFF0000U : 0U)}; }
  EACHWISE_FN bool lane(int i) const { return ((bits >> (16 * i)) & 1) != 0; }
};

/// What a functor in `ew::packed` receives for two neighbouring elements.
template <class T>
struct pack : lane_storage<T> {
  pack() = default;
  EACHWISE_FN explicit pack(lane_storage<T> lanes) : lane_storage<T>(lanes) {}
  EACHWISE_FN pack(T a, T b) : lane_storage<T>(lane_storage<T>::join(a, b)) {}

  /// The same number in both lanes, so that generic code can write `decltype(x) sum = 0`.
  template <number U>
  EACHWISE_FN pack(U x) : pack(convert<T>(x), convert<T>(x)) {}  // NOLINT(misc-explicit-constructor)

  /// Exists to explain itself: `x > 0 ? a : b`, `sqrt(x)` and a `float` parameter all end up here. As a template it
  /// would make overloaded calls ambiguous, and never be reached.
  EACHWISE_FN operator choose_t<whole<T>, T, float>() const {  // NOLINT(misc-explicit-constructor)
    static_assert(never<T>,
                  "eachwise: a functor in ew::packed works on two values at once: give it auto parameters, call ew:: "
                  "functions (ew::exp, not exp), and write ew::where(c, a, b) in place of if and ?:");
    return {};
  }
};

template <class T>
inline constexpr bool is_pack = false;
template <class T>
inline constexpr bool is_pack<pack<T>> = true;

template <class T>
struct lane_of : type_tag<own_t<T>> {};
template <class T>
struct lane_of<pack<T>> : type_tag<T> {};
template <class T>
using lane_t = typename lane_of<T>::type;

/// Lane i of a pack. A scalar stands for both lanes.
template <class T>
EACHWISE_FN auto lane(const T& x, int i) {
  if constexpr (is_pack<T>) {
    return x.lane(i);
  } else {
    return x;
  }
}

/// Two numbers converted to a pack of T, with one instruction where the card has it.
template <class T, class A>
EACHWISE_FN pack<T> join_as(const A& a, const A& b) {
#if EACHWISE_ARCH >= 800
  if constexpr (half_float<T> && same<A, float>) {
    pack<T> both;
    if constexpr (same<T, float16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both.bits) : "f"(b), "f"(a));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both.bits) : "f"(b), "f"(a));
    }
    return both;
  } else
#endif
  {
    return {convert<T>(a), convert<T>(b)};
  }
}

/// A pack or a scalar as a pack of T.
template <class T, class A>
EACHWISE_FN pack<T> as_pack(const A& x) {
  if constexpr (same<A, pack<T>>) {
    return x;
  } else if constexpr (same<A, pack<bfloat16>>) {
    // A shift and a mask; taking the lanes apart first costs a third instruction.
    return join_as<T>(bit_cast<float>(x.bits << 16), bit_cast<float>(x.bits & 0xFFFF0000U));
  } else if constexpr (same<A, pack<float16>>) {
    return join_as<T>(to_float(x.lane(0)), to_float(x.lane(1)));
  } else {
    return join_as<T>(lane(x, 0), lane(x, 1));
  }
}

/// `convert` for scalars and packs alike.
template <class T, class A>
EACHWISE_FN auto cast(const A& x) {
  if constexpr (is_pack<A>) {
    return as_pack<T>(x);
  } else {
    return convert<T>(x);
  }
}

/// The lane type of arithmetic on packs and scalars. Scalars adapt to the packs, as Python numbers do to tensors,
/// so that `x * 0.5f` stays in 16 bits.
template <class... A>
EACHWISE_FN constexpr auto promote_lanes() {
  constexpr bool no_complex = ((category_of<lane_t<A>> != category::complex) && ...);
  if constexpr (no_complex && ((!is_pack<A> || same<A, pack<float16>>) && ...)) {
    return type_tag<float16>{};
  } else if constexpr (no_complex && ((!is_pack<A> || same<A, pack<bfloat16>>) && ...)) {
    return type_tag<bfloat16>{};
  } else if constexpr (no_complex && ((!is_pack<A> || same<A, pack<float>>) && ...)) {
    return type_tag<float>{};
  } else {
    return promote<lane_t<A>...>();
  }
}
template <class... A>
using promoted_lane_t = typename decltype(promote_lanes<A...>())::type;

}  // namespace eachwise::detail
