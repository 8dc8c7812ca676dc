// The description of a list that travels in a kernel's parameters: no copy, no allocation, safe under graph capture.
//
// Each item is cut into tiles. A tile is one warp's work (up to a block's in a reduction), so a tensor much smaller
// than a block's share costs one warp. After the header come, at offsets that it gives:
//
//   column[operands]        where each operand's source lies in a record; stride 0 if all items share one
//   u16 hint[]              the item that holds tile (i << hint_shift), which shortens the search
//   u32 first_tile[items+1] prefix sums of the items' tile counts
//   record[items]           an extent, then the sources that differ between items
//
// A reduction's table is "direct" if each of its items has one tile. It then has neither hints nor prefix sums, so it
// holds more items.
//
// A table for `item_kernel` has no extents, and its hints are not read. An output that its items share is an array,
// with an element for each.
//
// A table of up to `single_table_bytes` holds one item: its extent and sources follow the header, each 8-aligned.
#pragma once

#include "../types/language.hpp"

namespace eachwise::detail {

/// An item's elements: a head up to the first aligned address, whole vectors, and a tail. Head and tail are "loose":
/// they go element by element. A transform gives them tiles of their own after those of the vectors; in a reduction
/// they join the last of those.
struct extent {
  u64 bits;

  static constexpr int head_bits = 8;
  static constexpr int tail_bits = 6;
  static constexpr int count_shift = head_bits + tail_bits;
  static constexpr u64 max_size = (u64{1} << (62 - count_shift)) - 1;

  EACHWISE_FN static extent of(u64 head, u64 vectors, u64 tail) {
    return {(vectors << count_shift) | (tail << head_bits) | head};
  }
  /// No vectors at all: for short items, and for outputs that are misaligned against each other.
  EACHWISE_FN static extent all_loose(u64 size) { return of(0, 0 - size, 0); }

  EACHWISE_FN u32 head() const { return static_cast<u32>(bits) & ((1U << head_bits) - 1); }
  EACHWISE_FN u64 vectors() const { return count() < 0 ? 0 : count(); }
  EACHWISE_FN u64 loose() const {
    return count() < 0 ? -count() : head() + (static_cast<u32>(bits >> head_bits) & ((1U << tail_bits) - 1));
  }
  /// The vectors, or minus the size if all is loose: one comparison then tells a tile which kind it is.
  EACHWISE_FN i64 count() const { return static_cast<i64>(bits) >> count_shift; }
};

/// In a transform, one for each lane.
inline constexpr u32 loose_round_elements = 32;

/// Where an operand's source for the first item lies in a tile table, and the bytes from one item's to the next.
struct column {
  u16 offset, stride;
};

/// How a launch is ordered against its neighbours on the stream.
enum table_flag : u32 {
  overlaps_last = 1,     ///< the launch before this one belongs to the same call, and touches other memory
  releases_at_once = 2,  ///< the next kernel may start before this one has waited for the last
};

/// The start of every tile table: what holds for the whole launch, and the offsets of the other parts.
struct table_header {
  u32 tiles;
  u32 steps;         ///< rounds of loads in a reduction's tile, or in a loose one of a transform with several outputs
  u32 tiles_before;  ///< in the call's earlier launches
  u32 flags;
  u32 first_releasing_tile;  ///< this and later ones let the next kernel start as soon as they have
  u32 prefetching_tiles;     ///< the first so many fetch their inputs into L2 while they wait for the last kernel
  u16 hint_shift;
  u16 hints_at;
  u32 first_tiles_at;  ///< 0 in a direct table
  u32 records_at;
  u16 record_bytes;
  u16 items;
  const float* skip;  ///< in the JIT's kernels: if set, a non-zero value there turns the launch into a no-op
};

inline constexpr int single_table_bytes = 256;

inline constexpr u32 most_spare_warps = 31;

/// The item that a launch's tile belongs to.
struct tile_position {
  u32 item;
  u32 tile;  ///< within the item
};

/// Reads a table. `Single` is for one of up to single_table_bytes.
template <bool Single>
struct table_reader {
  const table_header& header;

  template <class T>
  EACHWISE_FN const T* at(u32 offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(&header) + offset);
  }

  template <bool MayBeDirect = true>
  EACHWISE_FN u32 first_tile(u32 item) const {
    if constexpr (Single) return item * header.tiles;
    return MayBeDirect && header.first_tiles_at == 0 ? item : at<u32>(header.first_tiles_at)[item];
  }

  /// The spare warps of the last block get tiles past the last item's end, where there is nothing to do.
  template <bool MayBeDirect = true>
  EACHWISE_FN tile_position locate(u32 tile) const {
    if constexpr (Single) return {0, tile};
    if (MayBeDirect && header.first_tiles_at == 0) return {tile, 0};
    const u16* hint = at<u16>(header.hints_at) + (tile >> header.hint_shift);
    u32 low = hint[0];
    for (u32 high = hint[1]; low < high;) {
      const u32 middle = (low + high + 1) / 2;
      const bool reached = first_tile<false>(middle) <= tile;
      low = reached ? middle : low;
      high = reached ? high : middle - 1;
    }
    return {low, tile - first_tile<false>(low)};
  }

  EACHWISE_FN extent extent_of(u32 item) const {
    return {*at<u64>(Single ? sizeof(table_header) : header.records_at + item * header.record_bytes)};
  }

  EACHWISE_FN bool is_shared(int operand) const {
    return Single || at<column>(sizeof(table_header))[operand].stride == 0;
  }

  /// The source of an operand. `bytes_before` adds up the rounded sizes of the earlier operands' sources.
  EACHWISE_FN const u64* source(int operand, u32 bytes_before, u32 item) const {
    if constexpr (Single) return at<u64>(sizeof(table_header) + sizeof(extent) + bytes_before);
    const column where = at<column>(sizeof(table_header))[operand];
    return at<u64>(where.offset + item * where.stride);
  }
};

/// A kernel's first parameter.
template <int Bytes>
struct tile_table {
  static constexpr bool single = Bytes <= single_table_bytes;
  table_header header;
  u64 rest[(Bytes - sizeof(table_header)) / 8];
};

inline constexpr int most_item_threads = 512;
inline constexpr int lookup_threads = 1024;

/// The scratch memory of a call that looks its results up.
struct lookup_table {
  u16 result[1 << 16];
  u32 tiles_taken[lookup_threads / 32][64];  ///< a counter for each warp of a block, each in a cache line of its own
};

}  // namespace eachwise::detail
