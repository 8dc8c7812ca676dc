// The CUDA Tile kernel: evaluates an expression on a slab of each operand.
#pragma once

#include "program.cuh"
#include "slabs.hpp"

namespace eachwise::detail::tiled {

template <int I, class First, class... Rest>
__tile__ auto nth(First first, Rest... rest) {
  if constexpr (I == 0) {
    return first;
  } else {
    return nth<I - 1>(rest...);
  }
}

/// The sum of the values from position `begin` up to `end`.
template <int... Value>
constexpr int sum_between(int begin, int end) {
  const int values[] = {Value..., 0};
  int total = 0;
  for (int i = begin; i < end; ++i) total += values[i];
  return total;
}

/// A node with each of its constants replaced by a parameter: constant i by number Operands + Slot[i]. `First` counts
/// the constants to the node's left.
template <class Node, int Operands, class Slots, int First = 0>
struct numbered;

template <class T, int Operands, int... Slot, int First>
struct numbered<traced<T, constant>, Operands, indices<Slot...>, First>
    : type_tag<traced<T, parameter<Operands + sum_between<Slot...>(First, First + 1)>>> {};

template <class T, class Op, class... A, int Operands, class Slots, int First>
struct numbered<traced<T, Op, A...>, Operands, Slots, First> {
  template <int... I>
  static traced<T, Op, typename numbered<A, Operands, Slots, First + sum_between<A::constants...>(0, I)>::type...> with(
      indices<I...> /*arguments*/);
  using type = decltype(with(indices_below<sizeof...(A)>{}));
};

// Each `evaluate` takes the elements' positions, and for each of the kernel's parameters a slab of an input, a slab of
// an output's addresses, or the bits of a number.

template <class Node>
struct evaluator;

template <class T, class Op, class... A>
struct evaluator<traced<T, Op, A...>> {
  __tile__ static auto evaluate(auto... values) {
    return converted<cuda_t<T>>(primitive(type_tag<Op>{}, evaluator<A>::evaluate(values...)...));
  }
};

template <class T, class Trait, class... A>
struct evaluator<traced<T, registered<Trait>, A...>> {
  template <class Positions>
  __tile__ static auto evaluate(Positions positions, auto... values) {
    const auto result = Trait::apply(evaluator<A>::evaluate(positions, values...)...);
    return converted<cuda_t<T>>(ct::broadcast(result, typename Positions::shape_type{}));
  }
};

template <>
struct evaluator<traced<i64, position>> {
  __tile__ static auto evaluate(auto positions, auto... /*values*/) { return positions; }
};

template <class T, int I>
struct evaluator<traced<T, parameter<I>>> {
  template <class Positions>
  __tile__ static auto evaluate(Positions /*positions*/, auto... values) {
    const auto value = nth<I>(values...);
    if constexpr (!same<decltype(value), const u64>) {
      return value;
    } else if constexpr (same<T, bool>) {
      return ct::full<ct::tile_with_element_t<Positions, bool>>(value != 0);
    } else {
      using bits = ct::tile_with_element_t<Positions, bits_t<T>>;
      return ct::element_bitcast<cuda_t<T>>(ct::full<bits>(static_cast<bits_t<T>>(value)));
    }
  }
};

template <int I, class Value, class... Keep>
__tile__ void write(type_tag<traced<void, store<I>, Value, Keep...>> /*store*/, auto live, auto... values) {
  ct::store_masked(nth<I + 1>(values...), evaluator<Value>::evaluate(values...),
                   (live & ... & evaluator<Keep>::evaluate(values...)));
}

/// Every input has been loaded by now, so an output may be one of them.
template <class... Store>
__tile__ void write_all(type_tag<traced<void, all_stores, Store...>> /*program*/, auto live, auto... values) {
  (write(type_tag<Store>{}, live, values...), ...);
}

/// What `evaluate` takes for a parameter, at first + offsets. If `Aligned`, so is each array at `first`.
template <bool Aligned, class P>
__tile__ auto opened(P parameter, i64 first, auto offsets, auto live) {
  if constexpr (same<P, u64>) {
    return parameter;
  } else {
    const auto addresses =
        ct::assume_aligned<Aligned ? slab_alignment : sizeof(*parameter)>(parameter + first) + offsets;
    if constexpr (std::is_const_v<std::remove_pointer_t<P>>) {
      return ct::load_masked(addresses, live);
    } else {
      return addresses;
    }
  }
}

/// The first blocks take the loose elements: the `head`, and those from `tail` up to `size`. Each later block takes one
/// whole slab of N, with no mask and in aligned vectors.
template <class Program, int N, class... P>
__tile_global__ void cuda_tile_kernel(i64 size, i64 head, i64 tail, i64 loose_blocks, P... parameters) {
  const i64 block = ct::bid().x;
  if (block >= loose_blocks) {
    const i64 first = head + (block - loose_blocks) * N;
    const auto offsets = ct::iota<slab<int, N>>();
    write_all(type_tag<Program>{}, true, first + ct::element_cast<i64>(offsets),
              opened<true>(parameters, first, offsets, true)...);
  } else {
    const auto loose = block * loose_slab_elements + ct::iota<slab<i64, loose_slab_elements>>();
    const auto positions = ct::select(loose < head, loose, loose + (tail - head));
    const auto live = positions < size;
    write_all(type_tag<Program>{}, live, positions, opened<false>(parameters, 0, positions, live)...);
  }
}

}  // namespace eachwise::detail::tiled
