#include "evaluator.hpp"

#include <algorithm>
#include <unordered_map>

namespace eachwise::detail::engine {

cpu_pass::cpu_pass(const graph& g, const pass& p) : over_items(p.over_items) {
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
    inputs.push_back({input.kind, index_of[input.node], reducer_at(input)});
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
    if (wanted != have || (end.value < inputs.size() && p.outputs.size() > 1)) {
      steps_.push_back({cast_loop(have, wanted), {op::cast, wanted, 1, {end.value}}});
      end.value = add_value(wanted, values_[end.value].varies);
    }
    outputs.push_back(end);
  }

  std::vector<std::size_t> last_use(values_.size());
  for (std::size_t s = 0; s < steps_.size(); ++s) {
    for (const u32 arg : steps_[s].source.arguments()) last_use[arg] = s;
  }
  for (const endpoint& output : outputs) last_use[output.value] = steps_.size();
  std::vector<u32> spare;
  for (std::size_t v = 0; v < values_.size(); ++v) {
    if (spare.empty()) spare.push_back(buffers_++);
    values_[v].buffer = spare.back();
    spare.pop_back();
    if (v < inputs.size()) continue;
    for (const u32 arg : steps_[v - inputs.size()].source.arguments()) {
      if (last_use[arg] != v - inputs.size()) continue;
      spare.push_back(values_[arg].buffer);
      last_use[arg] = steps_.size();
    }
  }
}

cpu_pass::blocks::blocks(const cpu_pass& p)
    : size(p.over_items ? 1 : 1024),
      pass_(p),
      memory_(std::make_unique_for_overwrite<u8[]>(p.buffers_ * size * widest_dtype)),
      blocks_(p.values_.size()) {}

u8* cpu_pass::blocks::buffer_for(std::size_t value) {
  u8* buffer = memory_.get() + pass_.values_[value].buffer * size * widest_dtype;
  blocks_[value] = buffer;
  return buffer;
}

void cpu_pass::blocks::compute(u64 count) {
  for (std::size_t s = 0; s < pass_.steps_.size(); ++s) {
    const step& next = pass_.steps_[s];
    loop_arguments args{};
    for (int k = 0; k < next.source.arity; ++k) args[k] = blocks_[next.source.args[k]];
    u8* const result = buffer_for(pass_.inputs.size() + s);
    const bool varies = pass_.values_[pass_.inputs.size() + s].varies;
    if (next.compute != nullptr) next.compute(result, args, varies ? count : 1);
    if (!varies)
      repeat(result, next.compute == nullptr ? static_cast<const void*>(next.source.bits.data()) : result,
             next.source.type, count);
  }
}

void raise_if_any(void* flag, const u8* bools, u64 count) {
  if (std::any_of(bools, bools + count, [](u8 raised) { return raised != 0; }))
    __atomic_store_n(static_cast<u32*>(flag), bit_cast<u32>(1.0F), __ATOMIC_RELAXED);
}

}  // namespace eachwise::detail::engine
