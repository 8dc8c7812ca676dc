// Where the elements of an item with a shape lie. Its table holds one `geometry` for all items that are alike.
//
// An item's dimensions are collapsed first. Vectors run along one, the columns; the others are its axes, innermost
// first. In place of an extent, an item's record has a `geometry_link`. After a geometry come:
//
//   i64 stride[operands]              along the columns, in bytes
//   { divisor, i64 stride[operands] } for each axis
#pragma once

#include "tile_table.hpp"

namespace eachwise::detail {

/// A size to split indices by. Below 2^31 that takes a multiplication; a 64-bit division takes a hundred instructions.
struct divisor {
  u64 value;
  u32 magic;
  u32 shift;

  EACHWISE_FN static divisor of(u64 value) {
    const u64 small = value == 0 ? 1 : value < u64{1} << 31 ? value : u64{1} << 31;
    u32 shift = 0;
    while (u64{1} << shift < small) ++shift;
    return {value == 0 ? 1 : value, static_cast<u32>((((u64{1} << shift) - small) << 32) / small + 1), shift};
  }

  /// Of a number below 2^31.
  EACHWISE_FN u32 quotient(u32 n) const { return (static_cast<u32>(u64{n} * magic >> 32) + n) >> shift; }

  /// Divides n, and gives the remainder.
  EACHWISE_FN u64 take(u64& n) const {
    const u64 whole = n;
    n = n >> 31 == 0 ? quotient(static_cast<u32>(n)) : n / value;
    return whole - n * value;
  }
};

/// The meaning of most fields depends on the kernel: see row_team.hpp, band_team.hpp and split_team.hpp.
struct geometry {
  divisor split;
  divisor across;
  divisor chunks;
  u64 rows;
  u64 results;
  i64 columns;
  u32 streams;  ///< a bit for each of the first operands that no other row reads, and so is worth a prefetch
  u32 rounds;
  u32 team;           ///< the threads that lie side by side
  u32 team_magic;     ///< a thread's team is its index times this, over 2^20
  u32 teams;          ///< in a block
  u32 sums_pitch;     ///< in floats, from one team's sums in shared memory to the next
  u8 stashed_rounds;  ///< the first so many wait in shared memory for later passes
  u8 axes;
  u8 reduced_axes;  ///< the first so many
  bool is_plain;    ///< rows are whole vectors, and each operand is aligned and contiguous along them, or repeats
  bool repeats;     ///< some array has one element along the columns
  bool peels;       ///< rows start with a few elements that align the rest
  bool down_first;
  bool keeps_columns;
  bool adds_partials;

  [[nodiscard]] EACHWISE_FN i64 stride(int operand) const { return reinterpret_cast<const i64*>(this + 1)[operand]; }

  /// Along the innermost axis, which must exist.
  template <int Operands>
  [[nodiscard]] EACHWISE_FN i64 stride_between_rows(int operand) const {
    return stride(Operands + sizeof(divisor) / sizeof(i64) + operand);
  }

  /// Adds the offsets of place number `index` among the axes from `first` up to `end`.
  template <int Operands>
  EACHWISE_FN void add_offsets(i64 (&offset)[Operands], u64 index, u32 first, u32 end) const {
    struct stored_axis {
      divisor size;
      i64 stride[Operands];
    };
    const auto* const all = reinterpret_cast<const stored_axis*>(reinterpret_cast<const i64*>(this + 1) + Operands);
#if EACHWISE_ARCH
#pragma unroll 1
#endif
    for (u32 a = first; a < end; ++a) {
      const auto at = static_cast<i64>(a + 1 == end ? index : all[a].size.take(index));
      EACHWISE_UNROLL
      for (int k = 0; k < Operands; ++k) offset[k] += at * all[a].stride[k];
    }
  }
};

struct geometry_link {
  u64 bits;

  EACHWISE_FN static geometry_link of(u32 offset, u64 partials_before) { return {partials_before << 16 | offset}; }
  /// Of the geometry in the table.
  EACHWISE_FN u32 offset() const { return static_cast<u32>(bits) & 0xFFFF; }
  EACHWISE_FN u64 partials_before() const { return bits >> 16; }
};

inline constexpr u32 most_team_threads = 1024;

/// The block of the kernels that split a reduction.
inline constexpr u32 split_threads = 256;

/// The shared memory for a row that is too long for the registers.
inline constexpr u32 stash_bytes = 192 << 10;

/// Of band_team.hpp: a column's place among the sums in shared memory. The padding keeps a warp's accesses in different
/// banks.
EACHWISE_FN constexpr u32 padded_column(u32 column) { return column + column / 32 * 4; }

/// Of block_team.hpp.
inline constexpr int block_elements = 64;
/// Their scales fill a cache line where they can; half as many are 5% slower.
EACHWISE_FN constexpr u32 block_team_threads(int lanes) { return lanes > 8 ? 128 : 256; }

}  // namespace eachwise::detail
