// What the kernels for shapes share. A generated program names its operands and runs its passes through a "team", the
// threads that work on a row; each kind of team makes a kernel of the same program.
#pragma once

#include "../operands/strided.hpp"
#include "dependent_launch.hpp"
#include "geometry.hpp"
#include "signature.hpp"

namespace eachwise::detail {

/// The base of a program, generated or not. Its first `Operands` operands have strides, and rows are aligned to
/// `Anchor`'s.
template <int LaneElements, int Vectors, int Operands, int Anchor, int AnchorBytes, bool Reduces, bool Stashes,
          u32 TeamThreads>
struct row_program {
  static constexpr int lane_elements = LaneElements;
  static constexpr int vectors = Vectors;
  static constexpr int operands = Operands;
  static constexpr int anchor = Anchor;
  static constexpr int anchor_bytes = AnchorBytes;
  static constexpr bool reduces = Reduces;
  static constexpr bool stashes = Stashes;          ///< one array is held from pass to pass
  static constexpr u32 team_threads = TeamThreads;  ///< in the largest block; with half as many, twice the registers
};

/// A block's item, and a thread's row in it.
template <class Program>
struct team {
  static constexpr int lanes = Program::lane_elements;
  static constexpr int vectors = Program::vectors;

  table_reader<false> table;
  tile_position at;
  geometry_link link;
  const geometry& shape;
  i64 offsets[Program::operands]{};  ///< of the row
  i64 first = 0;                     ///< the column that places count from
  bool is_active = false;
  bool is_first = false;  ///< it stores the row's results

  EACHWISE_DEVICE team(const table_header& header, u32 tile)
      : table{header},
        at(table.locate<false>(tile)),
        link{table.extent_of(at.item).bits},
        shape(*table.at<geometry>(link.offset())) {}

  template <class Source, int K>
  EACHWISE_DEVICE Source source() const {
    return signature<type_list<>, type_list<>>::read<Source, K>(table, at.item);
  }

  template <class T, int K>
  EACHWISE_DEVICE strided<T, lanes, K> operand() const {
    return {source<u64, K>() + offsets[K] + first * shape.stride(K), shape.stride(K)};
  }
  template <class T, int K>
  EACHWISE_DEVICE strided_in<T, lanes, vectors, K> array() const {
    return {operand<T, K>(), {}};
  }
  template <class T, int K>
  EACHWISE_DEVICE strided_out<T, lanes, K> result() const {
    return {operand<T, K>()};
  }
  template <class T, int K>
  EACHWISE_DEVICE strided_index<lanes, K> index() const {
    return {operand<u8, K>(), {}};
  }
  template <class T, int K>
  EACHWISE_DEVICE strided_flag flag() const {
    return {source<flag_out, K>()};
  }
  template <class T, int K>
  EACHWISE_DEVICE row_value<T> value() const {
    return {{}, source<T, K>()};
  }

  template <class T, int K>
  EACHWISE_DEVICE row_value<T> cell(i64 offset = 0) const {
    return {{}, (is_active ? load_one<T>(source<u64, K>() + offsets[K] + offset) : registers<T, 1>{}).get(0)};
  }

  template <int K, class T>
  EACHWISE_DEVICE void store(const row_value<T>& result, i64 offset = 0) const {
    registers<T, 1> one{};
    one.set(0, result.value);
    __syncwarp();  // the others have read what it held
    if (is_active && is_first)
      one.template store<element_access<T>>(global_address(source<u64, K>() + offsets[K] + offset));
  }
};

template <class State>
EACHWISE_DEVICE State from_lane(const State& state, u32 distance) {
  registers<State, 1> other{};
  other.set(0, state);
  EACHWISE_UNROLL
  for (u32& word : other.word) word = __shfl_xor_sync(~0U, word, distance);
  return other.get(0);
}

template <class Reducer>
EACHWISE_DEVICE auto finished(Reducer& reducer, const state_t<Reducer>& total) {
  const auto result = reducer.finish(total);
  return row_value<plain_t<decltype(result)>>{{}, result};
}

/// A block is a tile. Lists find theirs as `row_in_grid` explains.
template <template <class> class Team, class Table, class Program>
EACHWISE_KERNEL void __launch_bounds__(Team<Program>::most_threads)
    team_kernel(const __grid_constant__ Table table, Program program) {
  const u32 tile = row_in_grid<sizeof(Table) <= 2048>();
  Team<Program> mine(table.header, tile);
  if constexpr (requires { mine.announce(); }) {
    if (tile < table.header.prefetching_tiles || !mine.shape.is_plain) mine.announce();
  }
  if (enter_kernel(mine.table, tile >= table.header.first_releasing_tile)) mine.run(program);
}

}  // namespace eachwise::detail
