// Threads that share a row, or in a pass without reductions a chunk of one. Short rows share a warp, and a long one has
// up to a block. The kernel has the program twice: unrolled for plain items, and as a short loop for any other. As one,
// the two take more registers, and plain rows lose a tenth of their speed.
//
// Of the geometry: `rows` counts the teams. `split` parts a team's number into its row and its chunk; the chunks of a
// row are neighbours, unless an operand is transposed (`down_first`).
#pragma once

#include "team_reduction.hpp"

namespace eachwise::detail {

template <class Program>
struct plain_rows;
template <class Program>
struct any_rows;

template <class Program>
struct row_team : team<Program> {
  using base = team<Program>;
  using base::is_active, base::shape;
  static constexpr u32 most_threads = Program::team_threads;

  u32 position;  ///< of the team in its block
  int rank;
  u64 before = 0;  ///< the vectors in the row's earlier chunks

  EACHWISE_DEVICE row_team(const table_header& header, u32 tile) : base(header, tile) {
    position = threadIdx.x * shape.team_magic >> 20;
    rank = static_cast<int>(threadIdx.x - position * shape.team);
    u64 major = u64{this->at.tile} * shape.teams + position;
    is_active = position < shape.teams && major < shape.rows;
    this->is_first = rank == 0;
    const u64 minor = Program::reduces ? 0 : shape.split.take(major);
    const bool down_first = !Program::reduces && shape.down_first;
    shape.add_offsets(this->offsets, down_first ? minor : major, 0, shape.axes);
    if (!Program::reduces) before = (down_first ? major : minor) * (shape.rounds * Program::vectors * shape.team);
  }

  /// Asks the cache for the team's first two rounds, of its own row or of a later one. A thread asks for one line.
  template <bool IsAhead = false>
  EACHWISE_DEVICE void announce(u32 rows_ahead = 0) const {
    if (is_active) announce<IsAhead>(rows_ahead, indices_below<(Program::operands < 32 ? Program::operands : 32)>{});
  }

  EACHWISE_DEVICE void run(Program& program) {
    if (shape.is_plain) {
      plain_rows<Program> mine(*this);
      program.run(mine);
    } else {
      any_rows<Program> mine(*this);
      program.run(mine);
    }
  }

  template <class Reducer, int K>
  EACHWISE_DEVICE team_reduction<Reducer, K> reduction() const {
    return {this->template source<partials_out<Reducer>, K>().reducer};
  }

  /// The low bits of the address of the anchor's row.
  EACHWISE_DEVICE u32 anchor_address() const {
    return static_cast<u32>(this->template source<u64, Program::anchor>() + this->offsets[Program::anchor]);
  }

  /// The columns before the first aligned one, where the anchor's row has that address.
  EACHWISE_DEVICE int head_at(u32 address) const {
    constexpr u32 period = Program::anchor_bytes * base::lanes <= 16 ? base::lanes : 16 / Program::anchor_bytes;
    return shape.peels ? static_cast<int>(-address / Program::anchor_bytes % period) : 0;
  }

  /// For vectors that start after `head` columns. Gives the number of whole ones from the team's first on.
  EACHWISE_DEVICE int start_after(int head) {
    const u64 rest = static_cast<u64>(shape.columns - head) / base::lanes - before;
    this->first = head + static_cast<i64>(before) * base::lanes;
    return is_active ? static_cast<int>(rest < 1 << 30 ? rest : 1 << 30) : 0;
  }

 private:
  template <bool IsAhead, int... K>
  EACHWISE_DEVICE void announce(u32 rows_ahead, indices<K...> /*k*/) const {
    const u64 left = shape.columns - before * base::lanes;
    const u32 share = shape.team * (shape.rounds < 2 ? 1 : 2) * Program::vectors * base::lanes;
    const u32 columns = left < share ? static_cast<u32>(left) : share;
    const auto of_operand = [&](int k, u64 row) {
      const auto bytes = static_cast<u32>(shape.stride(k));
      if (IsAhead) row += rows_ahead * shape.template stride_between_rows<Program::operands>(k);
      if (rank * line_bytes < columns * bytes)
        prefetch_line(global_address(row + before * base::lanes * bytes + rank * line_bytes));
    };
    (((shape.streams >> K & 1) != 0 ? of_operand(K, this->template source<u64, K>() + this->offsets[K]) : void()), ...);
  }
};

/// A row that takes one round stays in registers through all passes; of a longer one, shared memory takes what it
/// can, and the rest is read again.
template <class Program>
struct plain_rows : row_team<Program> {
  using base = row_team<Program>;
  using base::lanes, base::shape, base::vectors;
  int end;
  bool goes_back = false;  ///< each pass starts where the last ended, on what the registers and the caches hold

  EACHWISE_DEVICE explicit plain_rows(const base& common) : base(common), end(this->start_after(0)) {}

  /// One pass over the elements. The inputs in `kept` are those of the last pass, and those in `fresh` are the next
  /// one's too. The others are in `passing`, and are loaded `Batch` vectors at a time, to save registers.
  template <int Batch, class F, class Inputs, class Kept, class Fresh, class Passing, class... Out>
  EACHWISE_DEVICE void sweep(F f, const Inputs& inputs, const Kept& kept, const Fresh& fresh, const Passing& passing,
                             Out&... out) {
    const auto step = static_cast<int>(shape.team);
#pragma unroll 1
    for (u32 turn = 0; turn < shape.rounds; ++turn) {
      const u32 round = goes_back ? shape.rounds - 1 - turn : turn;
      const stretch<lanes> here{static_cast<int>(round) * vectors * step + this->rank, step, end};
      const bool is_stashed = Program::stashes && round < shape.stashed_rounds;
      if (turn != 0 && is_stashed) {
        kept([&](auto&... in) { (in.template stash<false>(round), ...); });
      } else if (turn != 0) {
        start_loads<vectors>(kept, here, 0);
        if (shape.repeats) finish_loads<vectors>(kept, here, 0);
      }
      start_loads<vectors>(fresh, here, 0);
      EACHWISE_UNROLL
      for (int v = 0; v < vectors; ++v) {
        if (v % Batch == 0) start_loads<Batch>(passing, here, v);
        if (v == 0 && shape.repeats) finish_loads<vectors>(fresh, here, 0);
        if (v % Batch == 0 && shape.repeats) finish_loads<Batch>(passing, here, v);
        if (here.has(v)) run_vector(f, here, v, inputs, indices_below<sizeof...(Out)>{}, out...);
      }
      if (is_stashed) fresh([&](auto&... in) { (in.template stash<true>(round), ...); });
    }
    goes_back = !goes_back;
    join_across_team(shape.team, this->position, out...);
  }
};

/// Each pass reads the row, later ones from the cache. The few elements outside its aligned vectors are taken singly.
template <class Program>
struct any_rows : row_team<Program> {
  using base = row_team<Program>;
  using base::lanes, base::rank, base::shape, base::vectors;
  int head;
  int edges;  ///< the head's columns, and the ones after the last whole vector
  int end;    ///< of the team's chunk

  EACHWISE_DEVICE explicit any_rows(const base& common) : base(common), head(this->head_at(this->anchor_address())) {
    const auto reach = static_cast<int>(shape.rounds * vectors * shape.team);
    const int whole = this->start_after(head);
    end = whole < reach ? whole : reach;
    const auto tail = static_cast<int>(static_cast<u32>(shape.columns - head) % lanes);
    edges = this->is_active && this->before == 0 ? head + tail : 0;
  }

  template <int Batch, class F, class Inputs, class Kept, class Fresh, class Passing, class... Out>
  EACHWISE_DEVICE void sweep(F f, const Inputs& inputs, const Kept& /*kept*/, const Fresh& /*fresh*/,
                             const Passing& /*passing*/, Out&... out) {
    constexpr indices_below<sizeof...(Out)> outputs;
    const auto step = static_cast<int>(shape.team);
#pragma unroll 1
    for (near_vector<lanes> here{rank}; here.index < end; here.index += step) {
      if (const near_vector<lanes> later{here.index + 2 * vectors * step}; later.index < end)
        inputs([&](auto&... in) { (in.announce(later, shape.streams), ...); });
      start_loads<1>(inputs, here, 0);
      finish_loads<1>(inputs, here, 0);
      run_vector(f, here, 0, inputs, outputs, out...);
    }
    // Last, when their lines are in the cache.
#pragma unroll 1
    for (int edge = rank; edge < edges; edge += step) {
      const i64 column = edge < head ? edge : shape.columns - edges + edge;
      run_vector(f, lone_element{column - head}, 0, inputs, outputs, out...);
    }
    join_across_team(shape.team, this->position, out...);
  }
};

}  // namespace eachwise::detail
