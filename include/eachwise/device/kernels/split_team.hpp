// A reduction over columns, over both ends, or over a few very long rows. Blocks leave partial results for chunks of
// what is reduced, and a second kernel adds those up in a fixed order.
#pragma once

#include "team.hpp"

namespace eachwise::detail {

/// Combines each of N states over the threads whose indices are equal modulo `width`, which is at most 32. Thread
/// i below width * N gets state i % N of thread i / N.
template <int N, class Reducer, class State>
EACHWISE_DEVICE State reduce_down(Reducer& reducer, State (&own)[N], u32 width) {
  constexpr int warps = split_threads / 32;
  __shared__ u32 of_warp[warps][32 * N];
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
    __syncthreads();  // the last word has been read
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) of_warp[threadIdx.x / 32][threadIdx.x % 32 * N + j] = words[j].word[w];
    __syncthreads();
    EACHWISE_UNROLL
    for (int k = 0; k < warps; ++k) parts[k].word[w] = of_warp[k][threadIdx.x % (32 * N)];
  }
  return tree<0, warps>([&](int k) { return parts[k].get(0); },
                        [&](const State& a, const State& b) { return combine(reducer, a, b); });
}

/// An accumulator for each lane of a vector, since the lanes may be different results.
template <class Reducer, int N>
struct lane_reduction {
  using element = void;
  using state = state_t<Reducer>;
  partials_out<Reducer> to;  ///< the tile's first
  const geometry& shape;
  i64 columns_left;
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

  /// Stores the partial results. What it gives is not used.
  EACHWISE_DEVICE auto total() {
    if (shape.keeps_columns) {
      const state column = reduce_down(to.reducer, own, shape.team);
      if (threadIdx.x < shape.team * N && threadIdx.x < columns_left) to.partials[threadIdx.x] = column;
    } else {
      const state mine = tree<0, N>([&](int j) { return own[j]; },
                                    [&](const state& a, const state& b) { return combine(to.reducer, a, b); });
      const state all = reduce_block(to.reducer, mine, split_threads);
      if (threadIdx.x == 0) *to.partials = all;
    }
    return finished(to.reducer, to.reducer.identity);
  }
};

/// Of the geometry: a tile is a strip of columns (`across`, if those are kept), a chunk, and a place in the kept axes.
/// `rows` counts a team's turns over all chunks, and `split` parts one into its strip, if the columns are reduced, and
/// its place in the reduced axes. Partial results lie chunk after chunk, `results` apart.
template <class Program>
struct chunk_team : team<Program> {
  using base = team<Program>;
  using base::lanes, base::shape, base::vectors;
  static constexpr u32 most_threads = split_threads;

  u64 first_turn;
  u64 first_partial;
  i64 first_vector;
  i64 first_column;  ///< of the strip

  EACHWISE_DEVICE chunk_team(const table_header& header, u32 tile) : base(header, tile) {
    u64 kept = this->at.tile;
    first_column = static_cast<i64>(shape.across.take(kept)) * shape.team * lanes;
    const u64 chunk = shape.chunks.take(kept);
    shape.add_offsets(this->offsets, kept, shape.reduced_axes, shape.axes);
    this->is_active = true;
    const u32 position = threadIdx.x * shape.team_magic >> 20;
    first_vector = first_column / lanes + (threadIdx.x - position * shape.team);
    first_turn = chunk * shape.rounds * vectors * shape.teams + position;
    first_partial = this->link.partials_before() + chunk * shape.results +
                    (shape.keeps_columns ? kept * shape.columns + first_column : kept);
  }

  EACHWISE_DEVICE void run(Program& program) { program.run(*this); }

  template <class Reducer, int K>
  EACHWISE_DEVICE lane_reduction<Reducer, lanes> reduction() const {
    lane_reduction<Reducer, lanes> made{
        this->template source<partials_out<Reducer>, K>(), shape, shape.columns - first_column, {}};
    made.to.partials += first_partial;
    EACHWISE_UNROLL
    for (auto& each : made.own) each = made.to.reducer.identity;
    return made;
  }

  template <int K, class T>
  EACHWISE_DEVICE void store(const row_value<T>& /*result*/) const {}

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
        EACHWISE_UNROLL
        for (int v = 0; v < Batch; ++v) {
          if (!places[v].is_there) continue;
          finish_loads<1>(inputs, places[v], v);
          run_vector(f, places[v], v, inputs, outputs, out...);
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

template <class Reducer>
struct finishing_reduction {
  using state = state_t<Reducer>;
  partials_out<Reducer> from;  ///< the result's first
  const geometry& shape;
  i64 chunks;

  EACHWISE_DEVICE auto total() {
    constexpr int batch = 8;  // loads in flight
    const auto join = [&](const state& a, const state& b) { return combine(from.reducer, a, b); };
    state own[] = {from.reducer.identity};
    for (i64 first = threadIdx.x * shape.team_magic >> 20; first < chunks; first += batch * shape.teams) {
      const auto part = [&](int j) {
        const i64 chunk = first + j * shape.teams;
        return chunk < chunks ? from.partials[chunk * shape.rows] : from.reducer.identity;
      };
      own[0] = join(own[0], tree<0, batch>(part, join));
    }
    return finished(from.reducer, shape.teams == 1 ? own[0] : reduce_down(from.reducer, own, shape.team));
  }
};

/// Of the geometry: its axes are the kept ones, with `rows` places; `columns` counts the chunks. A block has `team`
/// results, and `teams` threads for each.
template <class Program>
struct finishing_team : team<Program> {
  using base = team<Program>;
  using base::shape;
  static constexpr u32 most_threads = split_threads;

  u64 place;

  EACHWISE_DEVICE finishing_team(const table_header& header, u32 tile) : base(header, tile) {
    place = u64{this->at.tile} * shape.team + (threadIdx.x & (shape.team - 1));
    this->is_active = place < shape.rows;
    this->is_first = threadIdx.x < shape.team;
    shape.add_offsets(this->offsets, place, 0, shape.axes);
  }

  EACHWISE_DEVICE void run(Program& program) { program.run(*this); }

  template <class Reducer, int K>
  EACHWISE_DEVICE finishing_reduction<Reducer> reduction() const {
    auto from = this->template source<partials_out<Reducer>, K>();
    from.partials += this->link.partials_before() + place;
    return {from, shape, this->is_active ? shape.columns : 0};
  }

  template <int Batch, class... Unused>
  EACHWISE_DEVICE void sweep(const Unused&... /*all*/) {}
};

}  // namespace eachwise::detail
