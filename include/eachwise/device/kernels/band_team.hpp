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

struct column_sum {
  using element = float;
  float* sums;
  u32 first;  ///< the thread's first column

  template <int N, class Results>
  EACHWISE_DEVICE void put(const stretch<N>& at, int v, const Results& results) {
    struct alignas(N < 4 ? 4 * N : 16) vector {
      float lane[N];
    };
    auto& place = *reinterpret_cast<vector*>(sums + padded_column(first + static_cast<u32>(at.column(v)), true));
    const auto values = results.template as<float>();
    vector totals = place;
    EACHWISE_UNROLL
    for (int j = 0; j < N; ++j) totals.lane[j] += values.get(j);
    place = totals;
  }

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& at, int v, const Results& results) {
    const auto values = results.template as<float>();
    const u32 column = first + static_cast<u32>(at.column(v));
    EACHWISE_UNROLL
    for (int j = 0; j < Place::lanes; ++j) sums[padded_column(column + j, false)] += values.get(j);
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
    for (u32 word = threadIdx.x; word < words; word += blockDim.x) sums_of(shape, 0, 0)[word] = 0;
    __syncthreads();
    const auto step = static_cast<u32>(shape.split.value) * shape.teams;
#pragma unroll 1
    for (auto left = static_cast<int>(shape.rows - band * shape.teams); left > 0; left -= step) {
      this->is_active = position < shape.teams && static_cast<int>(position) < left;
      if (static_cast<int>(position + step) < left) this->template announce<true>(step);
      base::run(program);
      // The next turn writes the reductions' shared memory again, and unless it is plain, other threads' columns.
      if (shape.team > 32 || !shape.is_plain) __syncthreads();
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
#pragma unroll 1
    for (u32 column = threadIdx.x; column < shape.columns; column += blockDim.x) {
      float total = 0;
#pragma unroll 1
      for (u32 team = 0; team < shape.teams; ++team)
        total += sums_of(shape, sum, team)[padded_column(column, shape.is_plain)];
      write_as(global_address(row + band * shape.results * sizeof(float) + column * stride), total);
    }
  }
};

}  // namespace eachwise::detail
