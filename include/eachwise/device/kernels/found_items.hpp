// Items whose sizes, and perhaps addresses, lie in device memory, and their operands.
#pragma once

#include "dependent_launch.hpp"
#include "tile_kernel.hpp"

namespace eachwise::detail {

/// A size in device memory, which counts as limited to the range from 0 to `capacity`.
template <class Size>
struct size_in_memory {
  const Size* address;
  i64 capacity;

  [[nodiscard]] EACHWISE_FN i64 read(u32 item = 0) const {
    const Size size = address[item];
    return size <= 0 ? 0 : static_cast<u64>(size) < static_cast<u64>(capacity) ? static_cast<i64>(size) : capacity;
  }
};

/// Each item is cut into tiles of `Tile` elements. `first_tile(count)` is the number of all tiles.
template <class Size, int Tile>
struct one_found_item {
  static constexpr u32 count = 1;
  size_in_memory<Size> sizes;

  [[nodiscard]] EACHWISE_DEVICE u64 first_tile(u32 item) const { return item == 0 ? 0 : divide_up(sizes.read(), Tile); }
};

template <class Size, int Tile>
struct found_list {
  static constexpr int tile = Tile;
  size_in_memory<Size> sizes;
  u32 count;
  u64* first_tiles;  ///< in scratch memory

  [[nodiscard]] EACHWISE_DEVICE u64 first_tile(u32 item) const { return first_tiles[item]; }
};

inline constexpr u32 counting_threads = 1024;

/// Every lane calls this, and gets the sum of its own value and those of the lanes before it.
EACHWISE_DEVICE u64 sum_up_to_lane(u64 value) {
  EACHWISE_UNROLL
  for (u32 distance = 1; distance < 32; distance *= 2) {
    const u64 earlier = __shfl_up_sync(~0U, value, distance);
    value += threadIdx.x % 32 >= distance ? earlier : 0;
  }
  return value;
}

/// One block fills in a list's `first_tiles`.
template <class List>
EACHWISE_KERNEL void __launch_bounds__(counting_threads) counting_kernel(List list) {
  constexpr u32 each = 8;
  __shared__ u64 of_warp[counting_threads / 32];
  wait_for_previous_kernel();
  release_next_kernel();
  u64 before = 0;
  for (u32 start = 0; start <= list.count; start += each * counting_threads) {
    const u32 first = start + each * threadIdx.x;
    u64 tiles[each];
    u64 own = 0;
    EACHWISE_UNROLL
    for (u32 j = 0; j < each; ++j)
      own += tiles[j] = first + j < list.count ? divide_up(list.sizes.read(first + j), List::tile) : 0;
    const u64 in_warp = sum_up_to_lane(own);
    if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = in_warp;
    __syncthreads();
    const u64 warps = sum_up_to_lane(of_warp[threadIdx.x % 32]);
    u64 tile = before + __shfl_sync(~0U, warps, threadIdx.x / 32) - of_warp[threadIdx.x / 32] + in_warp - own;
    before += __shfl_sync(~0U, warps, 31);
    __syncthreads();  // the next round writes the same memory
    EACHWISE_UNROLL
    for (u32 j = 0; j < each; ++j) {
      if (first + j <= list.count) list.first_tiles[first + j] = tile;
      tile += tiles[j];
    }
  }
}

/// The item that holds a tile. Every lane calls this, and each tries another item.
template <class List>
EACHWISE_DEVICE u32 item_of_tile(const List& list, u64 tile) {
  u32 item = 0;
  for (u32 count = list.count; count > 1;) {
    const auto step = static_cast<u32>(divide_up(count, 32));
    const u32 tried = threadIdx.x % 32 * step;
    const u32 skipped = (__popc(__ballot_sync(~0U, tried < count && list.first_tile(item + tried) <= tile)) - 1) * step;
    item += skipped;
    count = count - skipped < step ? count - skipped : step;
  }
  return item;
}

/// An array in device memory with each item's pointer.
template <class Source>
struct listed {
  decltype(Source::data) const* pointers;
};

/// An array in device memory with each item's value.
template <class T>
struct listed_values {
  const T* values;
};

/// Any other source is that of all items.
template <class Source>
EACHWISE_DEVICE const Source& source_of_item(const Source& source, u32 /*item*/) {
  return source;
}
template <class Source>
EACHWISE_DEVICE Source source_of_item(const listed<Source>& list, u32 item) {
  return {{}, list.pointers[item]};
}
template <class T>
EACHWISE_DEVICE cell_in<T> source_of_item(const listed_values<T>& list, u32 item) {
  return {list.values + item};
}

template <class Operand>
struct item_source : type_tag<Operand> {};
template <class Source>
struct item_source<listed<Source>> : type_tag<Source> {};
template <class T>
struct item_source<listed_values<T>> : type_tag<cell_in<T>> {};

/// A reduction. Each warp leaves one partial result; or with `PerItem` one for each item that it meets, at the sum of
/// their numbers, which no other pair has.
template <class Reducer, bool PerItem>
struct found_partials : partials_out<Reducer> {};
template <class Reducer, bool PerItem>
struct item_source<found_partials<Reducer, PerItem>> : type_tag<partials_out<Reducer>> {};

template <class Operand>
using item_source_t = typename item_source<Operand>::type;

}  // namespace eachwise::detail
