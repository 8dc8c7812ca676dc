// Fills tile tables, in the layout that device/kernels/tile_table.hpp describes.
#pragma once

#include <cstring>
#include <vector>

#include "../device/kernels/tile_table.hpp"
#include "error.hpp"
#include "job.hpp"

namespace eachwise::detail {

/// CUDA's limit on a kernel's parameters is 32,764 bytes, from 12.1 and sm_70 on.
inline constexpr int max_parameter_bytes = 32'752;

/// The sizes of table that kernels are compiled for. A launch copies its whole table, so short lists get a short one.
inline constexpr int table_classes = 4;
constexpr int table_bytes(int size_class, int functor_bytes = 0) {
  constexpr int bytes[table_classes] = {single_table_bytes, 2048, 16'384, max_parameter_bytes};
  const int room = (max_parameter_bytes - functor_bytes) / 16 * 16;
  return bytes[size_class] < room ? bytes[size_class] : room;
}

/// An item as a table holds it.
struct table_entry {
  extent shape;
  u32 item;
  u32 tiles;
};

/// The tile tables that a job's kernels were compiled to take.
struct table_format {
  int smallest_class = 0;
  int largest_class = table_classes - 1;
  int functor_bytes = 0;
  bool over_items = false;  ///< for `item_kernel`, which reads neither extents nor hints
  bool may_be_direct = false;
};

inline void copy_source(u8* to, const operand& from, std::size_t item) {
  // A constant length makes the common case, a pointer, one move.
  if (from.source_bytes == 8) {
    const u64 source = from.address(item) + item * from.spacing;
    std::memcpy(to, &source, 8);
  } else {
    std::memcpy(to, from.source(item), from.source_bytes);
  }
}

/// Writes the item in the layout of a table of single_table_bytes.
template <int Bytes>
void write_single(tile_table<Bytes>& table, const job& work, const table_entry& entry) {
  auto* to = reinterpret_cast<u8*>(table.rest);
  std::memcpy(to, &entry.shape, sizeof(extent));
  to += sizeof(extent);
  for (const operand& each : work.operands) {
    copy_source(to, each, entry.item);
    to += round_up(each.source_bytes, 8);
  }
}

/// Writes a job's items into one tile table after another, each of the smallest size that suits them.
class table_writer {
 public:
  static constexpr u32 max_tiles = 0x7FFFFFFF;  // a grid's limit

  table_writer(const job& work, const table_format& format)
      : work_(work), format_(format), record_bytes_(extent_bytes()) {
    u32 single_bytes = sizeof(table_header) + sizeof(extent);
    for (const operand& each : work.operands) single_bytes += round_up(each.source_bytes, 8);
    if (single_bytes > single_table_bytes && format_.smallest_class == 0) format_.smallest_class = 1;
    if (format_.largest_class == 0 || (format_.smallest_class == 0 && work.sizes.size() == 1)) return;

    twins_.resize(work.operands.size());
    for (std::size_t k = 0; k < twins_.size(); ++k) {
      twins_[k] = work.first_twin(k);
      if (twins_[k] == k)
        (work.operands[k].stride == 0 ? shared_bytes_ : record_bytes_) += round_up(work.operands[k].source_bytes, 8);
    }
  }

  [[nodiscard]] const table_header& table() const { return table_.header; }
  table_header& table() { return table_.header; }
  [[nodiscard]] int size_class() const { return size_class_; }

  /// Whether a table of that class would take so many items, with so many bytes left over.
  [[nodiscard]] bool has_room(int size_class, std::size_t items, std::size_t bytes) const {
    return capacity(size_class) >= items + divide_up(bytes, record_bytes_ + sizeof(u32));
  }

  /// Writes as many of the entries as one table takes, and says how many that is.
  std::size_t write(std::span<const table_entry> entries) {
    size_class_ = format_.smallest_class;
    const std::size_t wanted =
        entries.size() >= fewest_in_model && entries.size() < most_in_model ? most_in_model : entries.size();
    while (size_class_ < format_.largest_class && capacity(size_class_) < wanted) ++size_class_;
    const std::size_t room = capacity(size_class_);
    if (room == 0)
      fail("eachwise: the operands of one item do not fit in a kernel's parameters; use fewer, or smaller iterators");

    std::size_t count = 0;
    const std::size_t direct_room = format_.may_be_direct ? capacity(size_class_, true) : 0;
    while (count < direct_room && count < entries.size() && entries[count].tiles == 1) ++count;
    const bool is_direct = count >= room || count == entries.size();
    u64 tiles = count;
    for (; count < room && count < entries.size() && tiles + entries[count].tiles <= max_tiles; ++count) {
      tiles += entries[count].tiles;
    }
    table_.header = {};
    table_.header.tiles = static_cast<u32>(tiles);
    table_.header.items = static_cast<u16>(count);
    table_.header.skip = work_.skip;
    if (size_class_ == 0) {
      write_single(table_, work_, entries[0]);
    } else {
      write_records(entries.first(count), is_direct ? round_up(columns_end(), 8) : write_search(entries.first(count)));
    }
    return count;
  }

 private:
  /// Lists between these lengths, which are most models', share a size class and so a compiled kernel.
  static constexpr std::size_t fewest_in_model = 128;
  static constexpr std::size_t most_in_model = 450;
  static constexpr std::size_t most_items = 0xFFFF;  // that a header can count

  [[nodiscard]] std::size_t extent_bytes() const { return format_.over_items ? 0 : sizeof(extent); }
  [[nodiscard]] u32 most_hints(int size_class) const {
    return format_.over_items ? 1 : table_bytes(size_class, format_.functor_bytes) / 64;
  }

  [[nodiscard]] std::size_t columns_end() const {
    return sizeof(table_header) + sizeof(column) * work_.operands.size();
  }

  [[nodiscard]] std::size_t capacity(int size_class, bool is_direct = false) const {
    if (size_class == 0) return 1;
    constexpr std::size_t padding = 16;
    const std::size_t search = is_direct ? 0 : sizeof(u16) * (most_hints(size_class) + 2) + sizeof(u32);
    const std::size_t fixed = columns_end() + search + shared_bytes_ + padding;
    const std::size_t bytes = table_bytes(size_class, format_.functor_bytes);
    const std::size_t item_bytes = record_bytes_ + (is_direct ? 0 : sizeof(u32));
    return bytes < fixed ? 0 : item_bytes == 0 ? most_items : (bytes - fixed) / item_bytes;
  }

  u8* at(std::size_t offset) { return reinterpret_cast<u8*>(&table_) + offset; }

  template <class T>
  void put(std::size_t offset, const T& value) {
    std::memcpy(at(offset), &value, sizeof value);
  }

  /// Writes the hints and the prefix sums, and gives the offset after them.
  std::size_t write_search(std::span<const table_entry> entries) {
    table_header& header = table_.header;
    const std::size_t wanted =
        2 * entries.size() < most_hints(size_class_) ? 2 * entries.size() : most_hints(size_class_);
    const u32 last_tile = header.tiles + most_spare_warps;
    while ((last_tile >> header.hint_shift) > wanted) ++header.hint_shift;
    const u32 hints = (last_tile >> header.hint_shift) + 2;
    header.hints_at = static_cast<u16>(columns_end());
    header.first_tiles_at = static_cast<u32>(round_up(header.hints_at + sizeof(u16) * hints, 4));

    const std::size_t hints_at = header.hints_at;
    const std::size_t first_tiles_at = header.first_tiles_at;
    const u32 shift = header.hint_shift;
    u32 tile = 0;
    u64 hint = 0;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      put(first_tiles_at + sizeof(u32) * i, tile);
      tile += entries[i].tiles;
      for (; (hint << shift) < tile; ++hint) put(hints_at + sizeof(u16) * hint, static_cast<u16>(i));
    }
    for (; hint < hints; ++hint) put(hints_at + sizeof(u16) * hint, static_cast<u16>(entries.size() - 1));
    put(first_tiles_at + sizeof(u32) * entries.size(), tile);
    return round_up(first_tiles_at + sizeof(u32) * (entries.size() + 1), 8);
  }

  void write_records(std::span<const table_entry> entries, std::size_t shared_at) {
    const std::size_t records_at = shared_at + shared_bytes_;
    const std::size_t stride = record_bytes_;
    table_.header.records_at = static_cast<u32>(records_at);
    table_.header.record_bytes = static_cast<u16>(stride);
    if (!format_.over_items) {
      for (std::size_t i = 0; i < entries.size(); ++i) put(records_at + i * stride, entries[i].shape);
    }

    std::size_t field_at = records_at + extent_bytes();
    for (std::size_t k = 0; k < twins_.size(); ++k) {
      const operand each = work_.operands[k];
      const std::size_t column_at = sizeof(table_header) + sizeof(column) * k;
      if (twins_[k] != k) {
        std::memcpy(at(column_at), at(sizeof(table_header) + sizeof(column) * twins_[k]), sizeof(column));
      } else if (each.stride == 0) {
        put(column_at, column{static_cast<u16>(shared_at), 0});
        copy_source(at(shared_at), each, entries[0].item);
        shared_at += round_up(each.source_bytes, 8);
      } else {
        put(column_at, column{static_cast<u16>(field_at), static_cast<u16>(stride)});
        for (std::size_t i = 0; i < entries.size(); ++i) copy_source(at(field_at + i * stride), each, entries[i].item);
        field_at += round_up(each.source_bytes, 8);
      }
    }
  }

  const job& work_;
  table_format format_;
  std::vector<std::size_t> twins_;
  std::size_t shared_bytes_ = 0;
  std::size_t record_bytes_;
  int size_class_ = 0;
  tile_table<max_parameter_bytes> table_;  // NOLINT(*-member-init): clearing 32 KB would cost more than a short list
};

}  // namespace eachwise::detail
