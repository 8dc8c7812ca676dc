#include "evaluator.hpp"

#include <algorithm>
#include <cstring>
#include <eachwise/device/operands/registers.hpp>
#include <memory>
#include <unordered_map>

namespace eachwise::detail::engine {

cpu_pass::cpu_pass(const graph& g, const pass& p) : over_items_(p.over_items) {
  std::unordered_map<node_id, u32> index_of;
  const auto add_value = [&](dtype type, bool varies) {
    values_.push_back({type, 0, varies});
    return static_cast<u32>(values_.size() - 1);
  };
  const auto reducer_at = [&](const connection& c) {
    return c.kind == port::partials ? &reducer_for(g, g[c.node]) : nullptr;
  };

  for (const connection& input : p.inputs) {
    index_of[input.node] = add_value(g[input.node].type, input.kind == port::array || input.kind == port::index);
    inputs_.push_back({input.kind, index_of[input.node], reducer_at(input)});
  }
  for (const node_id id : p.body) {
    step next{g[id].code == op::constant ? nullptr : loop_for(g, g[id]), g[id]};
    for (int k = 0; k < next.source.arity; ++k) next.source.args[k] = index_of.at(next.source.args[k]);
    steps_.push_back(next);
    index_of[id] = add_value(
        g[id].type, std::ranges::any_of(next.source.arguments(), [&](u32 arg) { return values_[arg].varies; }));
  }
  for (const connection& output : p.outputs) {
    endpoint end{output.kind, index_of.at(produced(g, output)), reducer_at(output)};
    const dtype have = values_[end.value].type;
    const dtype wanted = end.reducer == nullptr ? have : end.reducer->takes;
    // An input array is read in place, so it is copied before another output can overwrite it.
    if (wanted != have || (end.value < inputs_.size() && p.outputs.size() > 1)) {
      steps_.push_back({cast_loop(have, wanted), {op::cast, wanted, 1, {end.value}}});
      end.value = add_value(wanted, values_[end.value].varies);
    }
    outputs_.push_back(end);
  }

  std::vector<std::size_t> last_use(values_.size());
  for (std::size_t s = 0; s < steps_.size(); ++s) {
    for (const u32 arg : steps_[s].source.arguments()) last_use[arg] = s;
  }
  for (const endpoint& output : outputs_) last_use[output.value] = steps_.size();
  std::vector<u32> spare;
  for (std::size_t v = 0; v < values_.size(); ++v) {
    if (spare.empty()) spare.push_back(buffers_++);
    values_[v].buffer = spare.back();
    spare.pop_back();
    if (v < inputs_.size()) continue;
    for (const u32 arg : steps_[v - inputs_.size()].source.arguments()) {
      if (last_use[arg] != v - inputs_.size()) continue;
      spare.push_back(values_[arg].buffer);
      last_use[arg] = steps_.size();
    }
  }
}

class cpu_pass::worker {
 public:
  worker(const cpu_pass& p, const table_header& table)
      : pass_(p),
        table_{table},
        block_(p.over_items_ ? 1 : 1024),
        memory_(std::make_unique_for_overwrite<u8[]>(p.buffers_ * block_ * widest_dtype)),
        blocks_(p.values_.size()) {}

  void run_item(u32 item) { evaluate(item, 0, 1, 0); }

  void run_tile(u32 tile, tile_size size) {
    const auto [item, own_tile] = table_.locate(tile);
    const u32 partial = table_.header.tiles_before + tile;
    for (std::size_t k = 0; k < pass_.outputs_.size(); ++k) {
      if (const erased_reducer* reducer = pass_.outputs_[k].reducer)
        reducer->reset(source(pass_.inputs_.size() + k, item), partial);
    }
    const auto run_range = [&](u64 first, u64 end) {
      for (; first < end; first += block_) evaluate(item, first, std::min(block_, end - first), partial);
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
  [[nodiscard]] const void* source(std::size_t operand, u32 item) const {
    return table_.source(static_cast<int>(operand), 0, item);
  }
  [[nodiscard]] u8* address(std::size_t operand, u32 item) const {
    u8* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), source(operand, item), sizeof pointer);
    return pointer;
  }
  u8* buffer_for(std::size_t v) {
    u8* buffer = memory_.get() + pass_.values_[v].buffer * block_ * widest_dtype;
    blocks_[v] = buffer;
    return buffer;
  }

  void evaluate(u32 item, u64 first, u64 count, u32 partial) {
    const std::size_t inputs = pass_.inputs_.size();
    for (std::size_t k = 0; k < inputs; ++k) load(k, item, first, count);
    for (std::size_t s = 0; s < pass_.steps_.size(); ++s) {
      const step& next = pass_.steps_[s];
      loop_arguments args{};
      for (int k = 0; k < next.source.arity; ++k) args[k] = blocks_[next.source.args[k]];
      u8* const result = buffer_for(inputs + s);
      const bool varies = pass_.values_[inputs + s].varies;
      if (next.compute != nullptr) next.compute(result, args, varies ? count : 1);
      if (!varies)
        repeat(result, next.compute == nullptr ? static_cast<const void*>(next.source.bits.data()) : result,
               next.source.type, count);
    }
    for (std::size_t k = 0; k < pass_.outputs_.size(); ++k) {
      const endpoint& output = pass_.outputs_[k];
      const u8* values = blocks_[output.value];
      const u64 bytes = facts(pass_.values_[output.value].type).bytes;
      if (output.reducer != nullptr) {
        output.reducer->accumulate(source(inputs + k, item), partial, values, count);
      } else if (output.kind != port::flag) {
        std::memmove(address(inputs + k, item) + first * bytes, values, count * bytes);
      } else if (std::any_of(values, values + count, [](u8 raised) { return raised != 0; })) {
        __atomic_store_n(reinterpret_cast<u32*>(address(inputs + k, item)), bit_cast<u32>(1.0F), __ATOMIC_RELAXED);
      }
    }
  }

  void load(std::size_t k, u32 item, u64 first, u64 count) {
    const endpoint& input = pass_.inputs_[k];
    const dtype type = pass_.values_[k].type;
    if (input.kind == port::array) {
      blocks_[k] = address(k, item) + first * facts(type).bytes;
    } else if (input.kind == port::index) {
      u8* const positions = buffer_for(k);
      for (u64 i = 0; i < count; ++i) write_as(positions + i * sizeof(u64), first + i);
    } else if (input.reducer != nullptr) {
      const u32 before = table_.header.tiles_before;
      input.reducer->finish(source(k, item), before + table_.first_tile(item), before + table_.first_tile(item + 1),
                            buffer_for(k));
    } else {
      repeat(buffer_for(k), input.kind == port::value ? source(k, item) : address(k, item), type, count);
    }
  }

  const cpu_pass& pass_;
  table_reader<false> table_;
  u64 block_;
  std::unique_ptr<u8[]> memory_;
  std::vector<const u8*> blocks_;  // where each value's current block is
};

void cpu_pass::run(const table_header& table, tile_size size, u32 first, u32 end) const {
  if (table.skip != nullptr && *table.skip != 0) return;
  worker mine(*this, table);
  for (u32 i = first; i < end; ++i) over_items_ ? mine.run_item(i) : mine.run_tile(i, size);
}

}  // namespace eachwise::detail::engine
