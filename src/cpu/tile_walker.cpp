#include <cstring>
#include <numeric>
#include <utility>

#include "graph/element.hpp"
#include "past_caches.hpp"
#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

class tile_walker {
 public:
  tile_walker(const cpu_pass& p, const table_header& table, const u16* results, bool exceeds_caches = false)
      : pass_(p), table_{table}, blocks_(p), results_(results), exceeds_caches_(exceeds_caches) {}

  std::vector<u16> tabulate() {
    std::vector<u16> all(1 << 16);
    std::iota(all.begin(), all.end(), 0);
    start_item(0);
    for (u16* block = all.data(); block != all.data() + all.size(); block += cpu_pass::blocks::size) {
      blocks_.use(array_input(), reinterpret_cast<u8*>(block));
      blocks_.compute(cpu_pass::blocks::size);
      std::memmove(block, blocks_[pass_.outputs[0]], cpu_pass::blocks::size * sizeof(u16));
    }
    return all;
  }

  void run_item(u32 item) {
    start_item(item);
    evaluate(0, 1, 0);
  }

  void run_tile(u32 tile, tile_size size) {
    const auto [item, own_tile] = table_.locate(tile);
    if (item != item_) start_item(item);
    const u32 partial = table_.header.tiles_before + tile;
    for (std::size_t k = 0; k < pass_.outputs.size(); ++k) {
      if (const erased_reducer* reducer = pass_.outputs[k].reducer)
        reducer->reset(source(pass_.inputs.size() + k), partial);
    }
    const auto run_range = [&](u64 first, u64 end) {
      if (results_ != nullptr) return look_up(first, end);
      while (first < end) {
        const u64 left = end - first;
        const u64 unit = left >= most_streams * chunk ? most_streams * chunk : left >= chunk ? chunk : 1;
        const u64 most = pass_.is_one_loop() && !skips_caches_ ? left : cpu_pass::blocks::size;
        const u64 count = std::min(most, left / unit * unit);
        evaluate(first, count, partial);
        first += count;
      }
    };
    const extent shape = table_.extent_of(item);
    const u64 head = shape.head();
    const u64 body = shape.vectors() * size.lane_elements;
    const u64 elements = size.vectors * size.lane_elements;
    const u64 body_tiles = divide_up(body, elements);
    const auto run_loose = [&](u64 first, u64 end) {
      run_range(first, std::min(end, head));
      run_range(body + std::max(first, head), body + end);
    };
    if (own_tile < body_tiles) {
      run_range(head + own_tile * elements, head + std::min(body, (own_tile + u64{1}) * elements));
      if (size.loose_joins_last && own_tile + 1 == body_tiles) run_loose(0, shape.loose());
    } else {
      const u64 first = (own_tile - body_tiles) * size.loose_elements;
      run_loose(first, std::min(shape.loose(), first + size.loose_elements));
    }
  }

 private:
  static constexpr u32 no_item = ~u32{0};

  [[nodiscard]] const u8* source(std::size_t operand) const {
    return reinterpret_cast<const u8*>(table_.source(static_cast<int>(operand), 0, item_));
  }
  [[nodiscard]] u8* address(std::size_t operand) const { return read_as<u8*>(source(operand)); }
  [[nodiscard]] u32 array_input() const {
    return std::ranges::find(pass_.inputs, port::array, &cpu_pass::endpoint::kind)->value;
  }

  void start_item(u32 item) {
    bool has_changed = std::exchange(item_, item) == no_item;
    const bool is_first = has_changed;
    for (const cpu_pass::endpoint& input : pass_.inputs) {
      if (input.varies) continue;
      u64 total[2];
      const void* element = input.reducer != nullptr    ? total
                            : input.kind == port::value ? static_cast<const void*>(source(input.value))
                                                        : address(input.value);
      if (const u32 before = table_.header.tiles_before; input.reducer != nullptr)
        input.reducer->finish(source(input.value), before + table_.first_tile(item),
                              before + table_.first_tile(item + 1), total);
      if (!is_first && std::memcmp(blocks_[input], element, facts(input.type).bytes) == 0) continue;
      blocks_.set(input.value, element);
      has_changed = true;
    }
    if (has_changed) blocks_.settle();
    skips_caches_ = exceeds_caches_ && has_new_output();
  }

  /// Whether the item's one output is an aligned array that it does not read.
  [[nodiscard]] bool has_new_output() const {
    if (pass_.outputs.size() != 1 || pass_.outputs[0].kind != port::array) return false;
    const u8* const output = address(pass_.inputs.size());
    const auto is_output = [&](const cpu_pass::endpoint& in) {
      return in.kind == port::array && address(in.value) == output;
    };
    return reinterpret_cast<u64>(output) % 64 == 0 && std::ranges::none_of(pass_.inputs, is_output);
  }

  void look_up(u64 first, u64 end) const {
    const u8* const from = address(array_input());
    u8* const to = address(pass_.inputs.size());
    const u16* const results = results_;
    _Pragma("GCC unroll 8") for (u64 i = first; i < end; ++i) set_element(to, i, results[element_at<u16>(from, i)]);
  }

  /// Whole chunks are read where they are, and less than one from a copy.
  void evaluate(u64 first, u64 count, u32 partial) {
    const bool is_whole = count % chunk == 0;
    for (const cpu_pass::endpoint& input : pass_.inputs) {
      const u64 bytes = facts(input.type).bytes;
      if (input.kind == port::index) {
        u8* const positions = blocks_.buffer_for(input.value);
        for (u64 i = 0; i < count; ++i) set_element(positions, i, first + i);
      } else if (input.varies && is_whole) {
        blocks_.use(input.value, address(input.value) + first * bytes);
      } else if (input.varies) {
        std::memcpy(blocks_.buffer_for(input.value), address(input.value) + first * bytes, count * bytes);
      }
    }
    const std::size_t inputs = pass_.inputs.size();
    const auto place = [&](std::size_t k) {
      const u64 element = pass_.over_items && table_.is_shared(static_cast<int>(inputs + k)) ? item_ : first;
      return address(inputs + k) + element * facts(pass_.outputs[k].type).bytes;
    };
    for (std::size_t k = 0; k < pass_.outputs.size(); ++k) {
      if (pass_.outputs[k].kind == port::array)
        blocks_.aim(pass_.outputs[k], is_whole && !skips_caches_ ? place(k) : nullptr);
    }
    blocks_.compute(count);
    for (std::size_t k = 0; k < pass_.outputs.size(); ++k) {
      const cpu_pass::endpoint& output = pass_.outputs[k];
      if (output.reducer != nullptr) {
        output.reducer->accumulate(source(inputs + k), partial, blocks_[output], count, output.fold);
      } else if (output.kind == port::flag) {
        raise_if_any(address(inputs + k), blocks_[output], count);
      } else if (skips_caches_ && is_whole && first % chunk == 0) {
        copy_past_caches(place(k), blocks_[output], count * facts(output.type).bytes);
      } else if (place(k) != blocks_[output]) {
        std::memmove(place(k), blocks_[output], count * facts(output.type).bytes);
      }
    }
  }

  const cpu_pass& pass_;
  table_reader<false> table_;
  cpu_pass::blocks blocks_;
  const u16* results_;
  bool exceeds_caches_;
  bool skips_caches_ = false;  // for this item
  u32 item_ = no_item;
};

}  // namespace

std::vector<u16> tabulate(const cpu_pass& p, const table_header& table) {
  return tile_walker(p, table, nullptr).tabulate();
}

void walk_tiles(const cpu_pass& p, const launch& tiles, const u16* results, context& where) {
  constexpr u64 elements_like_an_item = 256;
  const table_header& table = *tiles.table;
  if (table.skip != nullptr && *table.skip != 0) return;
  u64 elements = table.items * elements_like_an_item;
  for (u32 item = 0; item < table.items && !p.over_items; ++item) {
    const extent shape = table_reader<false>{table}.extent_of(item);
    elements += shape.vectors() * tiles.tile.lane_elements + shape.loose();
  }
  share_out(where, p.over_items ? table.items : table.tiles, elements, [&](task_queue& queue) {
    tile_walker mine(p, table, results, exceeds_caches(elements * facts(p.outputs[0].type).bytes));
    for (i64 first = 0, end = 0; queue.take(first, end);) {
      for (auto i = static_cast<u32>(first); i < end; ++i)
        p.over_items ? mine.run_item(i) : mine.run_tile(i, tiles.tile);
    }
    finish_copies_past_caches();
  });
}

}  // namespace eachwise::detail::engine
