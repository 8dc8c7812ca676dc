// Reducers, and the folds of a thread's, a warp's and a block's values.
//
// A reducer has an associative and commutative `op`, its `identity`, whose type is the accumulator's, and a
// `finish`. One whose accumulator is not a value has a `lift` too, from a run of values to an accumulator.
#pragma once

#include "../math.hpp"
#include "apply.hpp"

namespace eachwise {
namespace detail {

/// The reducer that `ew::reducer` gives, and that a built-in op becomes once its accumulator's type is known.
template <class Op, class State, class Finish = identity_fn>
struct basic_reducer {
  static_assert(check_not_a_function<Op>() && check_not_a_function<Finish>());
  Op op;
  State identity;
  Finish finish;
};

template <class R>
using state_t = plain_t<decltype(some<R>().identity)>;

/// The identity of a built-in op. Integers have no infinity, and use their extremes.
template <class T, class Op>
EACHWISE_FN T identity_of(Op /*op*/) {
  if constexpr (one_of<Op, function<add_op>, connective_fn<false>>) {
    return convert<T>(0);
  } else if constexpr (one_of<Op, function<mul_op>, connective_fn<true>>) {
    return convert<T>(1);
  } else if constexpr (whole<T>) {
    return Op::op::larger ? lowest<T>() : highest<T>();
  } else {
    return convert<T>(Op::op::larger ? -infinity<float>() : infinity<float>());
  }
}

template <class Op>
concept has_identity =
    one_of<Op, function<add_op>, function<mul_op>, maximum_fn, minimum_fn, connective_fn<true>, connective_fn<false>>;

template <class Op>
concept is_extreme = one_of<unmarked_t<Op>, minimum_fn, maximum_fn>;

/// The reducer for a built-in op, accumulating in T.
template <class T, class Op>
EACHWISE_FN auto builtin_reducer(Op op) {
  using state = choose_t<one_of<unmarked_t<Op>, connective_fn<true>, connective_fn<false>>, bool, T>;
  return basic_reducer<Op, state>{op, identity_of<state>(unmark(op)), {}};
}

/// What a reducer's op receives for an accumulator.
template <class R, class State>
EACHWISE_FN auto operand_of(const State& state) {
  if constexpr ((marks_of<decltype(R::op)> & mark_packed) != 0) {
    return pack<own_t<State>>(state);
  } else {
    return convert<widened_t<State>>(state);
  }
}

/// Converts a value for R's accumulator. Dropping the fraction of every term would be a silently wrong sum.
template <class R, class T, class State = state_t<R>, class Number = as_number_t<T>>
EACHWISE_FN State to_state(const T& value) {
  static_assert(!integer<State> || !number<Number> || whole<Number>,
                "eachwise: floating-point values cannot accumulate in an integer: give the result, or the reducer's "
                "identity, a floating-point type");
  if constexpr (is_extreme<decltype(R::op)> && integer<State> && integer<Number>) {
    // A sum that wraps on the way still ends right, but a value that wraps could pass for the extreme.
    const auto x = static_cast<Number>(value);
    if constexpr (static_cast<u128>(highest<Number>()) > static_cast<u128>(highest<State>())) {
      if (x > static_cast<Number>(highest<State>())) return highest<State>();
    }
    if constexpr (static_cast<i128>(lowest<Number>()) < static_cast<i128>(lowest<State>())) {
      if (x < static_cast<Number>(lowest<State>())) return lowest<State>();
    }
  }
  return convert<State>(value);
}

#if defined(__CUDACC__)

template <class R, class State>
EACHWISE_DEVICE State combine(R& reducer, const State& a, const State& b) {
  return convert<State>(lane(unmark(reducer.op)(operand_of<R>(a), operand_of<R>(b)), 0));
}

/// Combines leaf(First) to leaf(Last - 1) pairwise, which is both more accurate than a chain and faster.
template <int First, int Last, class Leaf, class Join>
EACHWISE_DEVICE auto tree(const Leaf& leaf, const Join& join) {
  if constexpr (Last - First == 1) {
    return leaf(First);
  } else {
    constexpr int middle = (First + Last) / 2;
    return join(tree<First, middle>(leaf, join), tree<middle, Last>(leaf, join));
  }
}

/// The accumulator for a run of values.
template <class R, class T, int N>
EACHWISE_DEVICE state_t<R> fold(R& reducer, const registers<T, N>& values) {
  using state = state_t<R>;
  if constexpr (requires { reducer.lift(values); }) {
    return reducer.lift(values);
  } else if constexpr (N % 2 == 0 && half_float<T> && !whole<state> &&
                       (packing_of<unmarked_t<decltype(R::op)>> == packing::any_output ||
                        ((marks_of<decltype(R::op)> & mark_packed) != 0 && same<own_t<state>, T>))) {
    const pack<T> both = tree<0, N / 2>([&](int i) { return values.pair(i); },
                                        [&](pack<T> a, pack<T> b) { return as_pack<T>(unmark(reducer.op)(a, b)); });
    return combine(reducer, convert<state>(both.lane(0)), convert<state>(both.lane(1)));
  } else {
    return tree<0, N>([&](int i) { return to_state<R>(argument<false>(values, i)); },
                      [&](const state& a, const state& b) { return combine(reducer, a, b); });
  }
}

/// An accumulator with a vector's results, or with those of them that are kept.
template <class R, class Results>
EACHWISE_DEVICE state_t<R> with_results(R& reducer, state_t<R> total, const Results& results) {
  using value = own_t<decltype(results.get(0))>;
  if constexpr (Results::always_kept) {
    total = combine(reducer, total, fold(reducer, results.template as<value>()));
  } else {
    EACHWISE_UNROLL
    for (int j = 0; j < Results::size; ++j) {
      registers<value, 1> one{};
      one.set(0, convert<value>(results.get(j)));
      if (results.kept(j)) total = combine(reducer, total, fold(reducer, one));
    }
  }
  return total;
}

/// Each of so many neighbouring lanes, which `mask` names, calls this and gets the result.
template <int Lanes = 32, class R, class State>
EACHWISE_DEVICE State reduce_warp(R& reducer, State state, u32 mask = ~0U) {
  EACHWISE_UNROLL
  for (int distance = 1; distance < Lanes; distance *= 2) {
    registers<State, 1> other{};
    other.set(0, state);
    EACHWISE_UNROLL
    for (u32& word : other.word) word = __shfl_xor_sync(mask, word, distance);
    state = combine(reducer, state, other.get(0));
  }
  return state;
}

EACHWISE_DEVICE u32 thread_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
EACHWISE_DEVICE u32 threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }

/// In a reduction's kernels, the threads of a block with one threadIdx.y are a row, and share a tile or an item.
/// Lists use threadIdx.y even where a block is one row: from blockIdx alone the compiler would read the tile table with
/// uniform loads, whose cache misses are served one at a time.
template <bool Single>
EACHWISE_DEVICE u32 row_in_grid() {
  return Single ? blockIdx.x : blockIdx.x * blockDim.y + threadIdx.y;
}

/// Every thread of a block of whole warps calls this, and gets the result. `threads` is the block's size, or 32 for a
/// result for each warp.
template <class R, class State>
EACHWISE_DEVICE State reduce_block(R& reducer, State state, u32 threads) {
  __shared__ registers<State, 1> of_warp[32];
  state = reduce_warp(reducer, state);
  const u32 warps = threads / 32;
  if (warps == 1) return state;
  const u32 thread = thread_in_block();
  if (thread % 32 == 0) of_warp[thread / 32].set(0, state);
  __syncthreads();
  state = thread % 32 < warps ? of_warp[thread % 32].get(0) : reducer.identity;
  __syncthreads();  // the next reduction writes the same memory
  return reduce_warp(reducer, state);
}

#endif

}  // namespace detail

/// A reducer from an associative and commutative op. It accumulates in the type of `neutral`, the op's identity,
/// and gives finish(total).
EACHWISE_EITHER_SIDE
template <class Op, class State, class Finish = detail::identity_fn>
EACHWISE_FN detail::basic_reducer<Op, State, Finish> reducer(const Op& op, const State& neutral,
                                                             const Finish& finish = {}) {
  return {op, neutral, finish};
}

/// Reducers that tell whether any value, or every value, is non-zero.
EACHWISE_OBJECT detail::connective_fn<false> any{};
EACHWISE_OBJECT detail::connective_fn<true> all{};

}  // namespace eachwise
