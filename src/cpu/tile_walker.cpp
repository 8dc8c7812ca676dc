#include <cstring>

#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

class tile_walker {
 public:
  tile_walker(const cpu_pass& p, const table_header& table) : pass_(p), table_{table}, blocks_(p) {}

  void run_item(u32 item) { evaluate(item, 0, 1, 0); }

  void run_tile(u32 tile, tile_size size) {
    const auto [item, own_tile] = table_.locate(tile);
    const u32 partial = table_.header.tiles_before + tile;
    for (std::size_t k = 0; k < pass_.outputs.size(); ++k) {
      if (const erased_reducer* reducer = pass_.outputs[k].reducer)
        reducer->reset(source(pass_.inputs.size() + k, item), partial);
    }
    const auto run_range = [&](u64 first, u64 end) {
      for (; first < end; first += blocks_.size) evaluate(item, first, std::min(blocks_.size, end - first), partial);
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
  [[nodiscard]] const u8* source(std::size_t operand, u32 item) const {
    return reinterpret_cast<const u8*>(table_.source(static_cast<int>(operand), 0, item));
  }
  [[nodiscard]] u8* address(std::size_t operand, u32 item) const { return read_as<u8*>(source(operand, item)); }

  void evaluate(u32 item, u64 first, u64 count, u32 partial) {
    const std::size_t inputs = pass_.inputs.size();
    for (std::size_t k = 0; k < inputs; ++k) load(k, item, first, count);
    blocks_.compute(count);
    for (std::size_t k = 0; k < pass_.outputs.size(); ++k) {
      const cpu_pass::endpoint& output = pass_.outputs[k];
      const u64 bytes = facts(pass_.type_of(output)).bytes;
      if (output.reducer != nullptr) {
        output.reducer->accumulate(source(inputs + k, item), partial, blocks_[output], count);
      } else if (output.kind == port::flag) {
        raise_if_any(address(inputs + k, item), blocks_[output], count);
      } else {
        std::memmove(address(inputs + k, item) + first * bytes, blocks_[output], count * bytes);
      }
    }
  }

  void load(std::size_t k, u32 item, u64 first, u64 count) {
    const cpu_pass::endpoint& input = pass_.inputs[k];
    const dtype type = pass_.type_of(input);
    if (input.kind == port::array) {
      blocks_.use(k, address(k, item) + first * facts(type).bytes);
    } else if (input.kind == port::index) {
      u8* const positions = blocks_.buffer_for(k);
      for (u64 i = 0; i < count; ++i) write_as(positions + i * sizeof(u64), first + i);
    } else if (input.reducer != nullptr) {
      const u32 before = table_.header.tiles_before;
      input.reducer->finish(source(k, item), before + table_.first_tile(item), before + table_.first_tile(item + 1),
                            blocks_.buffer_for(k));
    } else {
      repeat(blocks_.buffer_for(k), input.kind == port::value ? source(k, item) : address(k, item), type, count);
    }
  }

  const cpu_pass& pass_;
  table_reader<false> table_;
  cpu_pass::blocks blocks_;
};

}  // namespace

void walk_tiles(const cpu_pass& p, const table_header& table, tile_size size, u32 first, u32 end) {
  if (table.skip != nullptr && *table.skip != 0) return;
  tile_walker mine(p, table);
  for (u32 i = first; i < end; ++i) p.over_items ? mine.run_item(i) : mine.run_tile(i, size);
}

}  // namespace eachwise::detail::engine
