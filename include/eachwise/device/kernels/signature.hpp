// A kernel's inputs and outputs as types: where their sources lie in a tile table, and whether the functor fits them.
#pragma once

#include "../operands/outputs.hpp"
#include "tile_table.hpp"

namespace eachwise::detail {

template <class Ins, class Outs>
struct signature;

template <class... In, class... Out>
struct signature<type_list<In...>, type_list<Out...>> {
  using ins = type_list<In...>;
  using outs = type_list<Out...>;
  static constexpr int inputs = sizeof...(In);
  static constexpr int outputs = sizeof...(Out);
  static constexpr bool reduces = (Out::reduces || ...);

  template <class F>
  static constexpr bool packed =
      runs_packed<F, type_list<typename In::element...>, type_list<typename Out::element...>>;

  /// The bytes of the sources of the operands before the given one.
  EACHWISE_FN static constexpr u32 bytes_before(int operand) {
    u32 total = 0;
    int k = 0;
    ((total += k++ < operand ? round_up(sizeof(In), 8) : 0), ...);
    ((total += k++ < operand ? round_up(sizeof(Out), 8) : 0), ...);
    return total;
  }

  template <class Source, int Operand, bool Single>
  EACHWISE_FN static Source read(const table_reader<Single>& table, u32 item) {
    constexpr u32 before = bytes_before(Operand);
    const u64* from = table.source(Operand, before, item);
    registers<Source, 1> source;
    EACHWISE_UNROLL
    for (int i = 0; i < source.words; ++i) source.word[i] = static_cast<u32>(from[i / 2] >> (i % 2 * 32));
    return source.get(0);
  }
};

}  // namespace eachwise::detail
