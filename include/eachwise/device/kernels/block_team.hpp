// The kernel for programs that keep a scale for each block of 64 elements, on items that are dense runs of such blocks.
//
// `row_team` takes any rows, and spends more on finding a row this short than on its elements. Here the geometry is
// compiled in: a thread has one vector of a block, so all passes share their values in registers, and it loops over
// blocks, so what follows from the item's cells is computed once.
//
// Of the geometry: `columns` counts the blocks, `rounds` a thread's share, and the strides lead from block to block.
#pragma once

#include "team.hpp"

namespace eachwise::detail {

/// A vector of an array, or of an index.
template <class T, int N>
struct block_input {
  registers<T, N> held;

  EACHWISE_DEVICE registers<T, N> get(const stretch<N>& /*at*/, int /*v*/) const { return held; }
};

template <class T, int N>
struct block_output {
  using element = T;
  u64 address;
  bool is_active;

  template <class Results>
  EACHWISE_DEVICE void put(const stretch<N>& /*at*/, int /*v*/, const Results& results) {
    const auto values = results.template as<T>();
    if (is_active) values.template store<strided<T, N, 0>::width>(global_address(address));
  }
};

template <class Reducer, int Threads>
struct block_reduction {
  using element = void;
  Reducer reducer;
  state_t<Reducer> own;

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& /*at*/, int /*v*/, const Results& results) {
    own = fold(reducer, results.template as<own_t<decltype(results.get(0))>>());
  }

  EACHWISE_DEVICE auto total() {
    EACHWISE_UNROLL
    for (u32 distance = 1; distance < Threads; distance *= 2) own = combine(reducer, own, from_lane(own, distance));
    return finished(reducer, own);
  }
};

/// A thread's vector of one block. A run that only `Surveys` touches no array: it loads the cells, and notes those that
/// are stored. These are the scales, and all others are the item's.
template <class Program, bool Surveys>
struct block_vector : team<Program> {
  using base = team<Program>;
  using base::lanes;
  static constexpr int threads = block_elements / lanes;

  struct known_cell {
    u64 bits[2];
    bool is_stored;
  };
  known_cell cells[Program::operands]{};
  u64 first_block = 0;  ///< of the tile
  u32 block = 0;        ///< in the tile

  EACHWISE_DEVICE explicit block_vector(const base& common) : base(common) {}

  template <class T, int K>
  EACHWISE_DEVICE u64 element_address() const {
    const u64 of_tile = this->template source<u64, K>() + first_block * (block_elements * sizeof(T));
    return of_tile + u64{block * threads + threadIdx.x % threads} * (lanes * sizeof(T));
  }
  template <class T, int K>
  EACHWISE_DEVICE u64 scale_address() const {
    return this->template source<u64, K>() + first_block * sizeof(T) + u64{block} * sizeof(T);
  }

  template <class T, int K>
  EACHWISE_DEVICE block_input<T, lanes> array() const {
    if (Surveys) return {};
    return {registers<T, lanes>::template load<strided<T, lanes, K>::width>(global_address(element_address<T, K>()))};
  }
  template <class T, int K>
  EACHWISE_DEVICE block_input<i64, lanes> index() const {
    return {index_in{}.fetch<lanes, false>(static_cast<i64>(element_address<u8, K>()))};
  }
  template <class T, int K>
  EACHWISE_DEVICE block_output<T, lanes> result() const {
    return {element_address<T, K>(), this->is_active};
  }
  template <class Reducer, int K>
  EACHWISE_DEVICE block_reduction<Reducer, Surveys ? 1 : threads> reduction() const {
    return {this->template source<partials_out<Reducer>, K>().reducer, {}};
  }

  template <class T, int K>
  EACHWISE_DEVICE row_value<T> cell() {
    auto* const kept = reinterpret_cast<u8*>(cells[K].bits);
    if (Surveys) write_as(kept, load_one<T>(this->template source<u64, K>()).get(0));
    return {{}, cells[K].is_stored ? load_one<T>(scale_address<T, K>()).get(0) : read_as<T>(kept)};
  }

  template <int K, class T>
  EACHWISE_DEVICE void store(const row_value<T>& result) {
    cells[K].is_stored = true;
    if (Surveys) return;
    registers<T, 1> one{};
    one.set(0, result.value);
    __syncwarp();  // the others have read what it held
    if (this->is_active && threadIdx.x % threads == 0)
      one.template store<element_access<T>>(global_address(scale_address<T, K>()));
  }

  template <int Batch, class F, class Inputs, class Kept, class Fresh, class Passing, class... Out>
  EACHWISE_DEVICE void sweep(F f, const Inputs& inputs, const Kept& /*kept*/, const Fresh& /*fresh*/,
                             const Passing& /*passing*/, Out&... out) {
    if constexpr (!Surveys) run_vector(f, stretch<lanes>{}, 0, inputs, indices_below<sizeof...(Out)>{}, out...);
  }
};

template <class Program>
struct block_team : team<Program> {
  using team<Program>::team;
  static constexpr u32 most_threads = block_team_threads;

  EACHWISE_DEVICE void run() {
    block_vector<Program, true> survey(*this);
    Program::run(survey);
    block_vector<Program, false> mine(*this);
    EACHWISE_UNROLL
    for (int k = 0; k < Program::operands; ++k)
      mine.cells[k] = {{survey.cells[k].bits[0], survey.cells[k].bits[1]}, survey.cells[k].is_stored};

    constexpr u32 teams = block_team_threads / decltype(mine)::threads;
    const u32 whole = this->shape.rounds * teams;
    mine.first_block = u64{this->at.tile} * whole;
    const u64 left = this->shape.columns - mine.first_block;
    const u32 count = left < whole ? static_cast<u32>(left) : whole;
    // Threads beyond the last block take part in the shuffles: they compute that block again, and store nothing.
    u32 done = 0;
#pragma unroll 1
    do {
      const u32 block = done + threadIdx.x / decltype(mine)::threads;
      mine.is_active = block < count;
      mine.block = block < count ? block : count - 1;
      Program::run(mine);
    } while ((done += teams) < count);
  }
};

}  // namespace eachwise::detail
