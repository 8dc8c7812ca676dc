// Turns the scalar definition of an operation into a function object for mixed types and for packs.
#pragma once

#include "../types/pack_instructions.hpp"

namespace eachwise::detail {

/// When a function on 16-bit packs gives the bits of float arithmetic.
enum class packing {
  never,        ///< it has no packed form, or one that rounds differently
  same_output,  ///< it rounds, so only when the result is stored in the operands' type
  any_output,   ///< it selects or compares, and rounds nothing
};

/// The arithmetic that a function takes, beside the time that its operands take to arrive.
enum class cost {
  light,   ///< memory bounds it
  medium,  ///< it needs more loads in flight to hide behind
  heavy,   ///< on 16-bit values, looking its result up is faster
};

/// The base of an operation, which adds a static `apply` for numbers of one promoted type, and may add a static
/// `by_operators` for other types, declared only for those that it gives the right result for.
template <int Arity, opcode Code = opcode::none, packing Packing = packing::never, cost Cost = cost::light>
struct operation {
  static constexpr int arity = Arity;
  static constexpr opcode code = Code;
  static constexpr packing packs = Packing;
  static constexpr cost work = Cost;
  static constexpr bool takes_complex = true;
  template <class T>
  using domain = T;
};

/// An operation on real numbers: integers become floats first.
template <int Arity, cost Cost = cost::light>
struct real_operation : operation<Arity, opcode::none, packing::never, Cost> {
  template <class T>
  using domain = choose_t<whole<T>, float, T>;
};

/// Whether T stands for a number that a CUDA Tile kernel will compute: see cuda_tile/trace.cuh.
template <class T>
inline constexpr bool is_traced = false;

template <class Op, class... A>
concept has_operators = requires { Op::by_operators(some<const A&>()...); };

template <class Op, class First, class... Rest>
EACHWISE_FN First refuse_types(const First& first, const Rest&... /*rest*/) {
  static_assert(never<Op>,
                "eachwise: this built-in function is not defined for these types: convert them to real numbers, or "
                "write a functor that applies it to each member");
  return first;
}

/// A built-in function object: picks the form of Op that fits its arguments.
template <class Op>
struct function {
  using op = Op;
  static constexpr packing packs = Op::packs;

  template <class... A>
    requires(sizeof...(A) == Op::arity)
  EACHWISE_FN auto operator()(const A&... a) const {
    if constexpr (((is_pack<A> && !numeric<lane_t<A>>) || ...) ||
                  (!Op::takes_complex && (is_complex<own_t<A>> || ...))) {  // NOLINT(*-branch-clone)
      return refuse_types<Op>(a...);
    } else if constexpr ((is_pack<A> || ...)) {
      return on_packs(as_pack<promoted_lane_t<A...>>(a)...);
    } else if constexpr ((number<A> && ...)) {
      return in_callers_type<A...>(Op::apply(convert<typename Op::template domain<promoted_t<A...>>>(a)...));
    } else if constexpr ((is_traced<A> || ...)) {
      return trace_call(*this, a...);
    } else if constexpr (has_operators<Op, A...>) {
      return Op::by_operators(a...);
    } else if constexpr ((numeric<A> && ...)) {
      return (*this)(convert<as_number_t<A>>(a)...);
    } else if constexpr (((same<A, __half2> || numeric<A>) && ...)) {
      return on_pairs<__half2, pack<float16>>(a...);
    } else if constexpr (((same<A, __nv_bfloat162> || numeric<A>) && ...)) {
      return on_pairs<__nv_bfloat162, pack<bfloat16>>(a...);
    } else {
      return refuse_types<Op>(a...);
    }
  }

 private:
  /// CUDA's pairs are computed as the packs that have their bits. No pair can hold two truth values.
  template <class Pair, class Pack, class... A>
  EACHWISE_FN auto on_pairs(const A&... a) const {
    const auto both = (*this)(detail::bit_cast<choose_t<same<A, Pair>, Pack, A>>(a)...);
    if constexpr (same<decltype(both), const Pack>) {
      return detail::bit_cast<Pair>(both);
    } else {
      return refuse_types<Op>(a...);
    }
  }

  template <class T, class... Rest>
  EACHWISE_FN auto on_packs(pack<T> a, Rest... rest) const {
    if constexpr (requires { instruction(opcode_tag<Op::code>{}, a, rest...); }) {
      return instruction(opcode_tag<Op::code>{}, a, rest...);
    } else if constexpr (requires { Op::on_packs(a, rest...); }) {
      return Op::on_packs(a, rest...);
    } else {
      using result = decltype((*this)(a.lane(0), rest.lane(0)...));
      using stored = choose_t<half_float<T> && same<result, float>, T, result>;
      return join_as<stored>((*this)(a.lane(0), rest.lane(0)...), (*this)(a.lane(1), rest.lane(1)...));
    }
  }

  /// A complex result in the library type that it came in, so that the caller can go on using its operators.
  template <class First, class... Rest, class R>
  EACHWISE_FN static auto in_callers_type(const R& result) {
    if constexpr (is_complex<R> && same<own_t<First>, R>) {
      return convert<First>(result);
    } else if constexpr (is_complex<R> && sizeof...(Rest) > 0) {
      return in_callers_type<Rest...>(result);
    } else {
      return result;
    }
  }
};

}  // namespace eachwise::detail
