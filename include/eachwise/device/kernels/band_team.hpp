// The kernel for programs that reduce rows and also sum down the columns, as a norm's backward pass does for its
// weight. A block's teams take the rows of a "band" in turns, and add to sums in shared memory. The block then stores
// one row of partial sums, and a later nest adds up those of all bands. So the inputs are read once and not twice.
//
// Of the geometry: the summed axis comes first, and has `rows` places. `split` parts a tile into its band and its place
// in the other axes. The bands' partial sums lie `results` apart.
#pragma once

#include "row_team.hpp"

namespace eachwise::detail {

/// One team's part of sum number `sum`.
EACHWISE_DEVICE float* sums_of(const geometry& shape, u32 sum, u32 position) {
  extern __shared__ aligned_words<4> column_sums[];
  return reinterpret_cast<float*>(column_sums) + (sum * shape.teams + position) * shape.sums_pitch;
}

/// The sums start at the first aligned column, and the head's come last. A team's rows all have the same head.
struct column_sum {
  using element = float;
  float* sums;
  int columns;

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& at, int v, const Results& results) {
    struct alignas(Place::lanes < 4 ? 4 * Place::lanes : 16) vector {
      float lane[Place::lanes];
    };
    int column = static_cast<int>(at.column(v));
    if (same<Place, lone_element> && column < 0) column += columns;
    auto& place = *reinterpret_cast<vector*>(sums + padded_column(column));
    const auto values = results.template as<float>();
    vector totals = place;
    EACHWISE_UNROLL
    for (int j = 0; j < Place::lanes; ++j) totals.lane[j] += values.get(j);
    place = totals;
  }
};

template <int Sum, class Team>
EACHWISE_DEVICE column_sum summed(const Team& team) {
  return {sums_of(team.shape, Sum, team.position), static_cast<int>(team.shape.columns)};
}

template <class Program>
struct band_team : row_team<Program> {
  using base = row_team<Program>;
  using base::position, base::shape;

  u64 band;

  EACHWISE_DEVICE band_team(const table_header& header, u32 tile) : base(header, tile) {
    u64 place = this->at.tile;
    band = shape.split.take(place);
    const u64 row = band * shape.teams + position;
    this->is_active = position < shape.teams && row < shape.rows;
    EACHWISE_UNROLL
    for (int k = 0; k < Program::operands; ++k)
      this->offsets[k] = row * shape.template stride_between_rows<Program::operands>(k);
    shape.add_offsets(this->offsets, place, 1, shape.axes);
  }

  EACHWISE_DEVICE void run(Program& program) {
    const u32 words = count(typename Program::sums{}) * shape.teams * shape.sums_pitch;
#pragma unroll 1
    for (u32 word = 4 * threadIdx.x; word < words; word += 4 * blockDim.x)
      *reinterpret_cast<aligned_words<4>*>(sums_of(shape, 0, 0) + word) = {};
    __syncthreads();
    const auto step = static_cast<u32>(shape.split.value) * shape.teams;
#pragma unroll 1
    for (auto left = static_cast<int>(shape.rows - band * shape.teams); left > 0; left -= step) {
      this->is_active = position < shape.teams && static_cast<int>(position) < left;
      // A plain row has all its loads in flight anyway, and is up to a tenth slower for being announced.
      if (!shape.is_plain && static_cast<int>(position + step) < left) this->template announce<true>(step);
      base::run(program);
      // The next turn writes the reductions' shared memory again.
      if (shape.team > 32) __syncthreads();
      EACHWISE_UNROLL
      for (int k = 0; k < Program::operands; ++k)
        this->offsets[k] += step * shape.template stride_between_rows<Program::operands>(k);
    }
    __syncthreads();
    store_sums(typename Program::sums{});
  }

 private:
  template <int... K>
  EACHWISE_DEVICE static constexpr u32 count(indices<K...> /*k*/) {
    return sizeof...(K);
  }

  template <int... K>
  EACHWISE_DEVICE void store_sums(indices<K...> /*k*/) const {
    u32 sum = 0;
    (store_sum(sum++, this->template source<u64, K>() + this->offsets[K], shape.stride(K)), ...);
  }

  EACHWISE_DEVICE void store_sum(u32 sum, u64 row, i64 stride) const {
    const auto between_rows = static_cast<u32>(shape.template stride_between_rows<Program::operands>(Program::anchor));
    const u32 first_row = this->anchor_address() - position * between_rows;
    const auto columns = static_cast<u32>(shape.columns);
#pragma unroll 1
    for (u32 column = threadIdx.x; column < columns; column += blockDim.x) {
      float total = 0;
#pragma unroll 4
      for (u32 team = 0; team < shape.teams; ++team) {
        const u32 head = this->head_at(first_row + team * between_rows);
        total += sums_of(shape, sum, team)[padded_column(column - head + (column < head ? columns : 0))];
      }
      write_as(global_address(row + band * shape.results * sizeof(float) + column * stride), total);
    }
  }
};

}  // namespace eachwise::detail
