// A reduction over columns, over both ends, or over a few very long rows. Blocks leave partial results for chunks of
// what is reduced, and a second launch adds those up in a fixed order. An item of one chunk needs no second launch.
#pragma once

#include "team.hpp"

namespace eachwise::detail {

/// All reductions share this, since one for each would not fit in a kernel's static shared memory.
template <int N>
EACHWISE_DEVICE auto& words_of_warps() {
  __shared__ u32 words[split_threads / 32][32 * N];
  return words;
}

/// Combines each of N states over the threads whose indices are equal modulo `width`, which is at most 32. Thread
/// i below width * N gets state i % N of thread i / N.
template <int N, class Reducer, class State>
EACHWISE_DEVICE State reduce_down(Reducer& reducer, State (&own)[N], u32 width) {
  constexpr int warps = split_threads / 32;
  auto& of_warp = words_of_warps<N>();
  registers<State, 1> words[N]{};
  EACHWISE_UNROLL
  for (int j = 0; j < N; ++j) {
    for (u32 distance = width; distance < 32; distance *= 2)
      own[j] = combine(reducer, own[j], from_lane(own[j], distance));
    words[j].set(0, own[j]);
  }
  registers<State, 1> parts[warps];
  EACHWISE_UNROLL
  for (int w = 0; w < parts[0].words; ++w) {
    __syncthreads();  // the last word has been read, also of an earlier reduction
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) of_warp[threadIdx.x / 32][threadIdx.x % 32 * N + j] = words[j].word[w];
    __syncthreads();
    EACHWISE_UNROLL
    for (int k = 0; k < warps; ++k) parts[k].word[w] = of_warp[k][threadIdx.x % (32 * N)];
  }
  return tree<0, warps>([&](int k) { return parts[k].get(0); },
                        [&](const State& a, const State& b) { return combine(reducer, a, b); });
}

inline constexpr u64 no_partial = ~u64{0};

/// An accumulator for each lane of a vector, since the lanes may be different results.
template <class Reducer, int N>
struct lane_reduction {
  using element = void;
  using state = state_t<Reducer>;
  partials_out<Reducer> to;
  const geometry& shape;
  u64 partial;  ///< the thread's own, or the first that it adds up
  bool has_result;
  state own[N];

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& at, int v, const Results& results) {
    using value = own_t<decltype(results.get(0))>;
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) {
      registers<value, 1> one{};
      one.set(0, convert<value>(results.get(j)));
      if (j < at.count(v) && results.kept(j)) own[j] = combine(to.reducer, own[j], fold(to.reducer, one));
    }
  }

  /// A result is in the thread that stores it, and is whole only where `split_team::is_first`.
  EACHWISE_DEVICE auto total() {
    const auto join = [&](const state& a, const state& b) { return combine(to.reducer, a, b); };
    if (shape.adds_partials) return finished(to.reducer, of_partials(join));
    const state all = shape.keeps_columns
                          ? reduce_down(to.reducer, own, shape.team)
                          : reduce_block(to.reducer, tree<0, N>([&](int j) { return own[j]; }, join), split_threads);
    if (has_result && shape.chunks.value > 1) to.partials[partial] = all;
    return finished(to.reducer, all);
  }

 private:
  template <class Join>
  EACHWISE_DEVICE state of_partials(const Join& join) {
    constexpr int batch = 8;  // loads in flight
    const i64 chunks = partial == no_partial ? 0 : shape.columns;
    state all[] = {to.reducer.identity};
    for (i64 first = threadIdx.x * shape.team_magic >> 20; first < chunks; first += batch * shape.teams) {
      const auto part = [&](int j) {
        const i64 chunk = first + j * shape.teams;
        return chunk < chunks ? to.partials[partial + chunk * shape.results] : to.reducer.identity;
      };
      all[0] = join(all[0], tree<0, batch>(part, join));
    }
    return shape.teams == 1 ? all[0] : reduce_down(to.reducer, all, shape.team);
  }
};

/// Of the first step's geometry: a tile is a strip of columns (`across`, if those are kept), a chunk, and a place in
/// the kept axes. `rows` counts a team's turns over all chunks, and `split` parts one into its strip, if the columns
/// are reduced, and its place in the reduced axes. Partial results lie chunk after chunk, `results` apart.
///
/// Of the second step's, which `adds_partials`: its axes are the kept ones, and `columns` counts the chunks. A block
/// has `team` results, and `teams` threads for each.
template <class Program>
struct split_team : team<Program> {
  using base = team<Program>;
  using base::lanes, base::shape, base::vectors;
  static constexpr u32 most_threads = split_threads;

  u64 first_turn = 0;
  i64 first_vector = 0;
  i64 own_column = 0;  ///< of the thread's result
  u64 partial = no_partial;
  bool has_result;

  EACHWISE_DEVICE split_team(const table_header& header, u32 tile) : base(header, tile) {
    const u32 position = threadIdx.x * shape.team_magic >> 20;
    const u32 rank = threadIdx.x - position * shape.team;
    u64 kept = this->at.tile;
    if (shape.adds_partials) {
      kept = kept * shape.team + rank;
      this->is_active = kept < shape.results;
      this->is_first = has_result = position == 0;
      if (this->is_active) partial = this->link.partials_before() + kept;
    } else {
      const i64 first_column = static_cast<i64>(shape.across.take(kept)) * shape.team * lanes;
      const u64 chunk = shape.chunks.take(kept);
      first_vector = first_column / lanes + rank;
      first_turn = chunk * shape.rounds * vectors * shape.teams + position;
      has_result = shape.keeps_columns ? threadIdx.x < shape.team * lanes && first_column + threadIdx.x < shape.columns
                                       : threadIdx.x == 0;
      own_column = shape.keeps_columns && has_result ? first_column + threadIdx.x : 0;
      partial = this->link.partials_before() + chunk * shape.results + own_column +
                (shape.keeps_columns ? kept * shape.columns : kept);
      this->is_active = true;
      this->is_first = has_result && shape.chunks.value == 1;
    }
    shape.add_offsets(this->offsets, kept, shape.reduced_axes, shape.axes);
  }

  EACHWISE_DEVICE void run(Program& program) { program.run(*this); }

  template <class Reducer, int K>
  EACHWISE_DEVICE lane_reduction<Reducer, lanes> reduction() const {
    lane_reduction<Reducer, lanes> made{
        this->template source<partials_out<Reducer>, K>(), shape, partial, has_result, {}};
    EACHWISE_UNROLL
    for (auto& each : made.own) each = made.to.reducer.identity;
    return made;
  }

  template <class T, int K>
  EACHWISE_DEVICE row_value<T> cell() const {
    return base::template cell<T, K>(own_column * shape.stride(K));
  }
  template <int K, class T>
  EACHWISE_DEVICE void store(const row_value<T>& result) const {
    base::template store<K>(result, own_column * shape.stride(K));
  }

  template <int Batch, class F, class Inputs, class Some, class Others, class More, class... Out>
  EACHWISE_DEVICE void sweep(F f, const Inputs& inputs, const Some& /*kept*/, const Others& /*fresh*/,
                             const More& /*passing*/, Out&... out) {
    constexpr indices_below<sizeof...(Out)> outputs;
    if (shape.is_plain) {
#pragma unroll 1
      for (u32 done = 0; done < shape.rounds * vectors; done += Batch) {
        plain_vector places[Batch];
        EACHWISE_UNROLL
        for (int v = 0; v < Batch; ++v) start_loads<1>(inputs, places[v] = plain_vector_at(done + v), v);
        if (shape.repeats) {
          EACHWISE_UNROLL
          for (int v = 0; v < Batch; ++v) finish_loads<1>(inputs, places[v], v);
        }
        EACHWISE_UNROLL
        for (int v = 0; v < Batch; ++v) {
          if (places[v].is_there) run_vector(f, places[v], v, inputs, outputs, out...);
        }
      }
      return;
    }
#pragma unroll 1
    for (u32 done = 0; done < shape.rounds * vectors; ++done) {
      const auto place = any_place(done);
      if (place.elements <= 0) continue;
      start_loads<1>(inputs, place, 0);
      finish_loads<1>(inputs, place, 0);
      run_vector(f, place, 0, inputs, outputs, out...);
    }
  }

 private:
  /// A vector of a plain item, which has one reduced axis beside its columns.
  struct plain_vector {
    static constexpr int lanes = base::lanes;
    static constexpr bool is_plain = true;
    const geometry* shape;
    u32 row;
    u32 index;
    bool is_there;

    EACHWISE_DEVICE static int count(int /*v*/) { return lanes; }
    EACHWISE_DEVICE i64 column(int /*v*/) const { return i64{index} * lanes; }
    EACHWISE_DEVICE i64 offset(int k) const { return row * shape->stride_between_rows<Program::operands>(k); }
  };

  EACHWISE_DEVICE plain_vector plain_vector_at(u32 done) const {
    const u32 turn = static_cast<u32>(first_turn) + done * shape.teams;
    const u32 row = shape.split.quotient(turn);
    const u32 index = static_cast<u32>(first_vector) + (turn - row * static_cast<u32>(shape.split.value)) * shape.team;
    return {&shape, row, index,
            turn < static_cast<u32>(shape.rows) && index < static_cast<u32>(static_cast<u64>(shape.columns) / lanes)};
  }

  EACHWISE_DEVICE far_vector<lanes, Program::operands> any_place(u32 done) const {
    far_vector<lanes, Program::operands> place{};
    u64 turn = first_turn + u64{done} * shape.teams;
    const bool is_there = turn < shape.rows;
    place.index = first_vector + (shape.keeps_columns ? 0 : shape.split.take(turn) * shape.team);
    const i64 left = is_there ? shape.columns - place.index * lanes : 0;
    place.elements = left < lanes ? static_cast<int>(left) : lanes;
    shape.add_offsets(place.offsets, turn, 0, shape.reduced_axes);
    return place;
  }
};

}  // namespace eachwise::detail
