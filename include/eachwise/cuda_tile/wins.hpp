// Where a default call goes to CUDA Tile: only where it was measured to win. docs/tile.md has the figures.
#pragma once

#include "../device/math.hpp"
#include "../device/operands/outputs.hpp"
#include "trait.hpp"

namespace eachwise::detail::tiled {

/// The lengths and the card at which CUDA Tile is the faster.
struct win {
  static constexpr int every_card = 0;
  i64 from = -1;  ///< elements; negative for no win
  int arch = every_card;
};

template <class F, class Ins, class Outs>
inline constexpr win win_of{};

template <class F, class Ins, class Outs>
  requires requires { cuda_tile<F>::wins_from; }
inline constexpr win win_of<F, Ins, Outs>{cuda_tile<F>::wins_from};

template <one_of<exp_op, gelu_op, sigmoid_op, tanh_op> Op>
inline constexpr win win_of<function<Op>, type_list<array_in<float>>, type_list<array_out<float>>>{i64{1} << 28, 90};

template <half_float T>
inline constexpr win win_of<function<exp_op>, type_list<array_in<T>>, type_list<array_out<T>>>{i64{1} << 28, 90};

}  // namespace eachwise::detail::tiled
