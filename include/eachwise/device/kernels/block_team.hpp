// The kernel for programs that keep a scale for each block of 64 elements, on items that are dense runs of such blocks.
//
// `row_team` takes any rows, and spends more on finding a row this short than on its elements. Here the geometry is
// compiled in: a thread has one vector of a block, so all passes share their values in registers, and it loops over
// blocks, so what follows from the item's cells is computed once. It loads each block while it works on the one before,
// since its many registers leave too few other threads to fill the wait.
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

/// Hides where a value came from. The compiler would compute it again for each block, to save a register.
template <class T>
EACHWISE_DEVICE T in_register(const T& value) {
  registers<T, 1> one{};
  one.set(0, value);
  EACHWISE_UNROLL
  for (u32& word : one.word) asm volatile("" : "+r"(word));
  return one.get(0);
}

/// What a thread knows of an operand before its first block.
struct block_operand {
  u64 address;      ///< in the tile
  u64 value[2];     ///< of a number, or of a cell of the item
  u32 ahead[8];     ///< the next block's vector or scale
  bool is_scale;    ///< a cell that is stored
  bool is_written;  ///< an array, by an earlier pass of this run
};

/// The line that a thread asks the cache for. A warp's lines of all arrays are dealt to its lanes, so that one
/// instruction asks for them all.
struct block_line {
  u64 address = 0;  ///< in the tile's first round
  u32 block_bytes = 0;
  u32 dealt = 0;

  template <class T, int Lanes>
  EACHWISE_DEVICE void deal(u64 tile) {
    constexpr u32 warp_bytes = 32 * Lanes * sizeof(T);
    constexpr u32 lines = (warp_bytes + line_bytes - 1) / line_bytes;
    if (const u32 own = threadIdx.x % 32 - dealt; own < lines) {
      address = tile + threadIdx.x / 32 * warp_bytes + own * line_bytes;
      block_bytes = block_elements * sizeof(T);
    }
    dealt += lines;
  }
};

/// A thread's vector of one block. A run that `Surveys` only loads the first, and fills in the operands for the others:
/// the compiler would not move a read of the table out of the loop, nor anything that is computed from one.
template <class Program, bool Surveys>
struct block_vector : team<Program> {
  using base = team<Program>;
  static constexpr int lanes = Program::block_lanes;
  static constexpr int threads = block_elements / lanes;
  /// It also asks the cache for the block after the next. Longer vectors have enough in flight, and would lose 4%.
  static constexpr bool prefetches = lanes <= 8;

  block_operand* known;
  u64 first_block;  ///< of the tile
  u32 block = 0;    ///< in the tile
  u32 next = 0;     ///< the block to load
  mutable block_line line;

  EACHWISE_DEVICE block_vector(const base& common, block_operand* known, u64 first_block)
      : base(common), known(known), first_block(first_block) {}

  /// Of the block's element number `element`, in an operand that has `Elements` for each block.
  template <class T, int K, int Elements>
  EACHWISE_DEVICE u64 address(u32 of_block, u32 element) const {
    if (Surveys) known[K].address = in_register(this->template source<u64, K>() + first_block * Elements * sizeof(T));
    return known[K].address + u64{of_block * Elements + element} * sizeof(T);
  }
  template <class T, int K>
  EACHWISE_DEVICE u64 element_address(u32 of_block) const {
    return address<T, K, block_elements>(of_block, threadIdx.x % threads * lanes);
  }

  /// Keeps what is being loaded for the next run, and gives what the last run kept.
  template <int K, class Loaded>
  EACHWISE_DEVICE Loaded exchange(const Loaded& loaded) const {
    static_assert(sizeof(Loaded) <= sizeof(block_operand::ahead));
    Loaded earlier;
    EACHWISE_UNROLL
    for (int w = 0; w < Loaded::words; ++w) {
      earlier.word[w] = known[K].ahead[w];
      known[K].ahead[w] = loaded.word[w];
    }
    return earlier;
  }

  template <class T, int K>
  EACHWISE_DEVICE row_value<T> value() const {
    auto* const kept = reinterpret_cast<u8*>(known[K].value);
    if (Surveys) write_as(kept, this->template source<T, K>());
    return {{}, read_as<T>(kept)};
  }

  template <class T, int K>
  EACHWISE_DEVICE block_input<T, lanes> array() const {
    if (Surveys && known[K].is_written) return {};
    const u8* const at = global_address(element_address<T, K>(known[K].is_written ? block : next));
    if (Surveys && prefetches) line.deal<T, lanes>(known[K].address);
    const auto loaded = registers<T, lanes>::template load<strided<T, lanes, K>::width>(at);
    return {known[K].is_written ? loaded : exchange<K>(loaded)};
  }
  template <class T, int K>
  EACHWISE_DEVICE block_input<i64, lanes> index() const {
    return {index_in{}.fetch<lanes, false>(static_cast<i64>(in_register(element_address<u8, K>(block))))};
  }
  template <class T, int K>
  EACHWISE_DEVICE block_output<T, lanes> result() const {
    known[K].is_written = true;
    return {element_address<T, K>(block), this->is_active};
  }
  template <class Reducer, int K>
  EACHWISE_DEVICE block_reduction<Reducer, Surveys ? 1 : threads> reduction() const {
    return {this->template source<partials_out<Reducer>, K>().reducer, {}};
  }

  template <class T, int K>
  EACHWISE_DEVICE row_value<T> cell() const {
    auto* const kept = reinterpret_cast<u8*>(known[K].value);
    if (Surveys) write_as(kept, load_one<T>(this->template source<u64, K>()).get(0));
    return {{}, known[K].is_scale ? exchange<K>(load_one<T>(address<T, K, 1>(next, 0))).get(0) : read_as<T>(kept)};
  }

  template <int K, class T>
  EACHWISE_DEVICE void store(const row_value<T>& result) const {
    const u64 at = address<T, K, 1>(block, 0);
    known[K].is_scale = true;
    if (Surveys) return static_cast<void>(exchange<K>(load_one<T>(address<T, K, 1>(next, 0))));
    registers<T, 1> one{};
    one.set(0, result.value);
    __syncwarp();  // the others have read what it held
    if (this->is_active && threadIdx.x % threads == 0) one.template store<element_access<T>>(global_address(at));
  }

  template <int Batch, class F, class Inputs, class Kept, class Fresh, class Passing, class... Out>
  EACHWISE_DEVICE void sweep(F f, const Inputs& inputs, const Kept& /*kept*/, const Fresh& /*fresh*/,
                             const Passing& /*passing*/, Out&... out) {
    if constexpr (!Surveys) {
      __syncwarp();  // or the assembler puts off the next block's loads until this one is nearly done
      run_vector(f, stretch<lanes>{}, 0, inputs, indices_below<sizeof...(Out)>{}, out...);
    }
  }
};

/// Result K of the program's prelude, which follows from the item's cells. Other teams compute it for their one row.
template <int K, class Team, class T>
EACHWISE_DEVICE row_value<T> computed_once(Team& /*team*/, const row_value<T>& result) {
  return result;
}
template <int K, class Program, bool Surveys, class T>
EACHWISE_DEVICE row_value<T> computed_once(block_vector<Program, Surveys>& team, const row_value<T>& result) {
  auto* const kept = reinterpret_cast<u8*>(team.known[Program::sources + K].value);
  if (Surveys) write_as(kept, in_register(result.value));
  return {{}, read_as<T>(kept)};
}

template <class Program>
struct block_team : team<Program> {
  using team<Program>::team;
  static constexpr u32 most_threads = block_team_threads(Program::block_lanes);

  EACHWISE_DEVICE void run(Program& /*program*/) {
    constexpr u32 teams = most_threads / block_vector<Program, true>::threads;
    const u32 whole = this->shape.rounds * teams;
    const u64 first_block = u64{this->at.tile} * whole;
    block_operand known[Program::sources + Program::prelude_results]{};
    const u64 left = this->shape.columns - first_block;
    const u32 count = left < whole ? static_cast<u32>(left) : whole;
    // Threads beyond the last block take part in the shuffles: they compute that block again, and store nothing.
    const auto within = [&](u32 block) { return block < count ? block : count - 1; };
    const u32 own = threadIdx.x / block_vector<Program, true>::threads;

    block_vector<Program, true> survey(*this, known, first_block);
    survey.next = within(own);
    Program::run(survey);

    block_vector<Program, false> mine(*this, known, first_block);
    u32 done = 0;
#pragma unroll 1
    do {
      if (survey.line.block_bytes != 0 && done + 3 * teams <= count)
        prefetch_line(global_address(survey.line.address + (done + 2 * teams) * survey.line.block_bytes));
      mine.is_active = done + own < count;
      mine.block = within(done + own);
      mine.next = within(done + own + teams);
      EACHWISE_UNROLL
      for (block_operand& each : known) each.is_written = false;
      Program::run(mine);
    } while ((done += teams) < count);
  }
};

}  // namespace eachwise::detail
