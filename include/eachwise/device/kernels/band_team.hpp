// The kernel for programs that reduce rows and also sum down the columns, as a norm's backward pass does for its
// weight. A block's teams take the rows of a "band" in turns, and add to sums in shared memory. The block then stores
// one row of partial sums, and a later nest adds up those of all bands. So the inputs are read once and not twice.
//
// Of the geometry: the summed axes come first, and have `rows` places. `split` parts a tile into its band and its place
// in the other axes. The bands' partial sums lie `results` apart.
#pragma once

#include "row_team.hpp"

namespace eachwise::detail {

/// One team's part of sum number `sum`. A word of padding after every 32 keeps a warp's vectors in different banks.
EACHWISE_DEVICE float* sums_of(const geometry& shape, u32 sum, u32 position) {
  extern __shared__ float column_sums[];
  return column_sums + (sum * shape.teams + position) * padded_column(static_cast<u32>(shape.columns));
}

struct column_sum {
  using element = float;
  float* sums;
  u32 first;  ///< the thread's first column

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& at, int v, const Results& results) {
    const auto values = results.template as<float>();
    const u32 column = first + static_cast<u32>(at.column(v));
    // A plain row's vector has no padding within it.
    constexpr bool is_aligned = same<Place, stretch<Place::lanes>>;
    EACHWISE_UNROLL
    for (int j = 0; j < Place::lanes; ++j)
      (is_aligned ? sums + padded_column(column) + j : sums + padded_column(column + j))[0] += values.get(j);
  }
};

template <int Sum, class Team>
EACHWISE_DEVICE column_sum summed(const Team& team) {
  return {sums_of(team.shape, Sum, team.position), static_cast<u32>(team.first)};
}

template <class Program>
struct band_team : row_team<Program> {
  using base = row_team<Program>;
  using base::position, base::shape;

  u64 place;
  u64 band;

  EACHWISE_DEVICE band_team(const table_header& header, u32 tile) : base(header, tile), place(this->at.tile) {
    band = shape.split.take(place);
    go_to(band * shape.teams + position);
  }

  EACHWISE_DEVICE void run(Program& program) {
    float* const all = sums_of(shape, 0, 0);
    for (float* each = all + threadIdx.x; each < sums_of(shape, count(typename Program::sums{}), 0); each += blockDim.x)
      *each = 0;
    const u64 step = shape.split.value * shape.teams;
#pragma unroll 1
    for (u64 first = band * shape.teams; first < shape.rows; first += step) {
      go_to(first + position);
      if (first + position + step < shape.rows) this->announce(step);
      // The last turn is done with the sums, whose columns may now be other threads', and with its reductions' memory.
      __syncthreads();
      base::run(program);
    }
    __syncthreads();
    go_to(0);
    store_sums(typename Program::sums{});
  }

 private:
  template <int... K>
  EACHWISE_DEVICE static constexpr u32 count(indices<K...> /*k*/) {
    return sizeof...(K);
  }

  EACHWISE_DEVICE void go_to(u64 row) {
    this->is_active = position < shape.teams && row < shape.rows;
    EACHWISE_UNROLL
    for (i64& each : this->offsets) each = 0;
    shape.add_offsets(this->offsets, place * shape.rows + row, 0, shape.axes);
  }

  template <int... K>
  EACHWISE_DEVICE void store_sums(indices<K...> /*k*/) const {
    u32 sum = 0;
    (store_sum(sum++, this->template source<u64, K>() + this->offsets[K], shape.stride(K)), ...);
  }

  EACHWISE_DEVICE void store_sum(u32 sum, u64 row, i64 stride) const {
#pragma unroll 1
    for (u32 column = threadIdx.x; column < shape.columns; column += blockDim.x) {
      float total = 0;
      for (u32 team = 0; team < shape.teams; ++team) total += sums_of(shape, sum, team)[padded_column(column)];
      write_as(global_address(row + band * shape.results * sizeof(float) + column * stride), total);
    }
  }
};

}  // namespace eachwise::detail
