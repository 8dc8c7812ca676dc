#include "evaluator.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

namespace eachwise::detail::engine {
namespace {

constexpr u32 cache_line = 64;

}  // namespace

cpu_pass::cpu_pass(const graph& g, const pass& p, bool across_rows) : over_items(p.over_items) {
  const vector_set& vectors = chosen_vectors();
  std::unordered_map<node_id, u32> index_of;
  for (const connection& c : p.inputs) {
    const bool varies = c.kind == port::array || c.kind == port::index || (across_rows && c.kind != port::value);
    index_of[c.node] = values_.size();
    inputs.push_back({c.kind, g[c.node].type, index_of[c.node], varies,
                      c.kind == port::partials ? &reducer_for(g, g[c.node]) : nullptr});
    values_.push_back({g[c.node].type, varies});
  }
  // A fold widens 16-bit values itself.
  const auto given_to = [&](const connection& c) {
    const node& n = g[produced(g, c)];
    const bool is_widened = c.kind == port::partials && !across_rows && n.code == op::cast && n.type == dtype::float32;
    const bool folds = is_widened && g[n.args[0]].code == op::array && is_half(g[n.args[0]].type) &&
                       index_of.contains(n.args[0]) && g[c.node].code != op::norm && g[c.node].type == n.type;
    return folds ? n.args[0] : produced(g, c);
  };
  std::set<node_id> used;
  for (const connection& c : p.outputs) used.insert(given_to(c));
  for (const node_id id : p.body) used.insert(g[id].arguments().begin(), g[id].arguments().end());
  for (const node_id id : p.body) {
    if (!used.contains(id)) continue;
    node own = g[id];
    for (int k = 0; k < own.arity; ++k) own.args[k] = index_of.at(own.args[k]);
    index_of[id] = add_step(own, std::ranges::any_of(own.arguments(), [&](u32 arg) { return values_[arg].varies; }));
  }
  for (const connection& c : p.outputs) {
    endpoint end{c.kind, g[given_to(c)].type, index_of.at(given_to(c)), !over_items || across_rows};
    if (c.kind == port::partials) {
      const op code = g[c.node].code;
      end.reducer = &reducer_for(g, g[c.node]);
      if (given_to(c) == produced(g, c)) end.type = end.reducer->takes;
      end.fold = vectors.fold_for(code, end.type);
      end.fold_rows = vectors.fold_rows_for(code, end.type);
      if (code == op::sum || code == op::largest || code == op::smallest)
        end.combine = vectors.loop_for(code == op::sum       ? op::add
                                       : code == op::largest ? op::maximum
                                                             : op::minimum,
                                       end.type, end.type);
    }
    // An input array is read in place, so it is copied before another output can overwrite it.
    const value given = values_[end.value];
    if (given.type != end.type || given.varies != end.varies || (end.value < inputs.size() && p.outputs.size() > 1))
      end.value = add_step({given.type == end.type ? op::reinterpret : op::cast, end.type, 1, {end.value}}, end.varies);
    outputs.push_back(end);
  }
  place_values();
  plan_reads();
}

u32 cpu_pass::add_step(const node& source, bool varies) {
  step made{source, nullptr, {}, static_cast<u32>(values_.size())};
  if (source.code != op::constant) {
    const dtype argument = values_[source.arguments().back()].type;
    made.scalar = loop_for(source.code, argument, source.type);
    made.vector = chosen_vectors().loop_for(source.code, argument, source.type);
  }
  for (int k = 0; k < source.arity; ++k) {
    const value& argument = values_[source.args[k]];
    made.argument_steps[k] = argument.varies ? chunk * facts(argument.type).bytes : 0;
  }
  (varies ? varying_steps_ : uniform_steps_).push_back(made);
  sources_.push_back(source);
  values_.push_back({source.type, varies});
  return values_.size() - 1;
}

void cpu_pass::place_values() {
  std::vector<std::size_t> last_use(values_.size());
  for (std::size_t v = inputs.size(); v < values_.size(); ++v) {
    for (const u32 arg : sources_[v - inputs.size()].arguments()) {
      last_use[arg] = v;
    }
  }
  for (endpoint& output : outputs) {
    last_use[output.value] = values_.size();
    output.has_own_step =
        output.value >= inputs.size() && std::ranges::count(outputs, output.value, &endpoint::value) == 1;
  }
  for (std::size_t v = 0; v < values_.size(); ++v) values_[v].last_use = last_use[v];
  std::unordered_map<u32, std::vector<u32>> spare;  // by the size of an element
  for (std::size_t v = 0; v < values_.size(); ++v) {
    const u32 bytes = facts(values_[v].type).bytes;
    for (const u32 arg : v < inputs.size() ? std::span<const u32>() : sources_[v - inputs.size()].arguments()) {
      if (last_use[arg] != v || !values_[arg].varies) continue;
      spare[facts(values_[arg].type).bytes].push_back(values_[arg].offset);
      last_use[arg] = values_.size();
    }
    if (values_[v].varies && !spare[bytes].empty()) {
      values_[v].offset = spare[bytes].back();
      spare[bytes].pop_back();
    } else {
      values_[v].offset = bytes_;
      bytes_ += bytes * (values_[v].varies ? blocks::size : chunk);
    }
  }
}

void cpu_pass::plan_reads() {
  const auto is_stored_by_step = [](const endpoint& output) {
    return output.kind == port::array && output.has_own_step;
  };
  is_one_loop_ =
      !over_items && std::ranges::count(inputs, port::index, &endpoint::kind) == 0 &&
      (varying_steps_.empty() || (varying_steps_.size() == 1 && std::ranges::all_of(outputs, is_stored_by_step)));
  const auto arrays = std::max<u32>(1, std::ranges::count(inputs, port::array, &endpoint::kind));
  stretches_ = std::max<u32>(1, most_streams / arrays);

  // Memory would idle during the steps that only compute, so each step asks for a share of a later block.
  constexpr u32 ahead = 2;  // blocks
  prefetches_.clear();
  const u32 pieces = std::clamp<u32>(std::bit_floor(varying_steps_.size() / arrays), 1, blocks::size / cache_line);
  for (u32 piece = 0; piece < pieces; ++piece) {
    for (const endpoint& input : inputs) {
      const u32 bytes = blocks::size * facts(input.type).bytes;
      const u32 first = ahead * bytes + piece * bytes / pieces;
      if (input.kind == port::array) prefetches_.push_back({input.value, first, first + bytes / pieces});
    }
  }
}

cpu_pass::blocks::blocks(const cpu_pass& p)
    : pass_(p),
      memory_(p.bytes_ + cache_line),
      aligned_(memory_.data() + (0 - reinterpret_cast<u64>(memory_.data())) % cache_line) {
  blocks_.reserve(p.values_.size());
  for (const value& each : p.values_) blocks_.push_back(aligned_ + each.offset);
}

void cpu_pass::blocks::set(std::size_t input, const void* element) {
  repeat(blocks_[input], element, pass_.inputs[input].type, chunk);
}

void cpu_pass::blocks::settle() {
  for (const step& next : pass_.uniform_steps_) {
    u8* const result = blocks_[next.result];
    if (next.scalar != nullptr) take(next, 1);
    if (next.vector.run == nullptr)
      repeat(result, next.scalar == nullptr ? static_cast<const void*>(next.source.bits.data()) : result,
             next.source.type, chunk);
  }
}

u8* cpu_pass::blocks::buffer_for(std::size_t input) { return blocks_[input] = aligned_ + pass_.values_[input].offset; }

void cpu_pass::blocks::aim(const endpoint& output, u8* block) {
  if (!output.has_own_step) return;
  for (const endpoint& input : pass_.inputs) {
    const bool is_read_later = !pass_.is_one_loop_ && pass_.values_[input.value].last_use > output.value;
    if (blocks_[input.value] == block && is_read_later) block = nullptr;
  }
  blocks_[output.value] = block != nullptr ? block : aligned_ + pass_.values_[output.value].offset;
}

inline void cpu_pass::blocks::take(const step& next, u64 count, u64 leap) {
  if (next.joined != nullptr) return next.joined(blocks_.data(), divide_up(count, chunk), leap);
  u8* result = blocks_[next.result];
  const auto [a, b, c] = next.source.args;
  chunk_arguments args{{blocks_[a], blocks_[b], blocks_[c]}, next.argument_steps, leap};
  if (next.vector.run != nullptr)
    return next.vector.run(result, args, divide_up(count, chunk), next.vector.library_function);
  for (u64 done = 0; done < count; done += chunk, result += chunk * facts(next.source.type).bytes) {
    next.scalar(result, {args.at[0], args.at[1], args.at[2]}, std::min<u64>(chunk, count - done));
    for (int k = 0; k < next.source.arity; ++k) args.at[k] += args.step[k];
  }
}

void cpu_pass::blocks::compute(u64 count) {
  if (count > size) {
    const u64 chunks = count / chunk;
    for (const step& only : pass_.varying_steps_)
      take(only, count, chunks % pass_.stretches_ == 0 ? chunks / pass_.stretches_ : 1);
    return;
  }
  auto asked = pass_.prefetches_.begin();
  const auto ask = [&] {
    const u64 block = reinterpret_cast<u64>(blocks_[asked->input]);
    for (u64 line = block + asked->first; line < block + asked->end; line += cache_line)
      __builtin_prefetch(reinterpret_cast<const void*>(line));
    ++asked;
  };
  for (const step& next : pass_.varying_steps_) {
    if (asked != pass_.prefetches_.end()) ask();
    take(next, count);
  }
  while (asked != pass_.prefetches_.end()) ask();
}

std::span<const cpu_pass> cpu_passes::best_for(i64 elements) const {
  std::call_once(is_made_, [&] {
    std::vector<cpu_pass> made;
    made.reserve(plan_.passes.size());
    for (const pass& p : plan_.passes) made.emplace_back(g_, p, across_rows_);
    plain_ = std::move(made);
  });
  if (elements >= 1 << 21 && !is_joining_.test_and_set()) {
    joined_ = cpu_pass::with_joined_steps(plain_);
    has_joined_ = !joined_.empty();
  }
  return has_joined_ ? joined_ : plain_;
}

void raise_if_any(void* flag, const u8* bools, u64 count) {
  u8 any = 0;
  for (u64 i = 0; i < count; ++i) any |= bools[i];
  if (any != 0) __atomic_store_n(static_cast<u32*>(flag), bit_cast<u32>(1.0F), __ATOMIC_RELAXED);
}

}  // namespace eachwise::detail::engine
