// What a pass asks of the device, for the choice of a policy.
#include <algorithm>
#include <bit>
#include <eachwise/device/math/graph_functions.hpp>
#include <eachwise/device/operands/functor.hpp>
#include <numeric>
#include <set>

#include "passes.hpp"

namespace eachwise::detail::engine {
namespace {

template <class F>
constexpr int instructions_for() {
  if constexpr (requires { F::op::instructions; }) {
    return F::op::instructions;
  } else {
    return is_tabulable<F> ? 60 : is_costly<F> ? costly_instructions : 1;
  }
}

constexpr int instructions_table[] = {
#define EACHWISE_ROW(name, arity, takes, gives, row) instructions_for<plain_t<decltype(graph_functions::name)>>(),
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

/// Whether a pass is a function of one 16-bit array, and of numbers, that gives one 16-bit array.
bool maps_16_bits(const graph& g, const pass& p) {
  const auto is_array = [](const connection& c) { return c.kind == port::array; };
  const auto is_half_array = [&](const connection& c) { return is_array(c) && is_half(g[c.node].type); };
  return !p.over_items && !dithers(g, p) && p.outputs.size() == 1 && is_half_array(p.outputs[0]) &&
         p.inputs.size() <= most_bound_sources && std::ranges::count_if(p.inputs, is_array) == 1 &&
         std::ranges::any_of(p.inputs, is_half_array);
}

/// Of a thread's 64 registers, those for its inputs.
constexpr u32 input_words = 32;

/// The registers for one vector of each array that a pass holds, or of each that only passes through it.
u32 words_of(const graph& g, const pass_plan& plan, std::size_t index, const team_workload& load, bool are_held) {
  u32 words = 0;
  for (const connection& c : plan.passes[index].inputs) {
    const bool is_held = neighbour_reads(plan, index, -1, c) || neighbour_reads(plan, index, 1, c);
    if (c.kind == port::array && is_held == are_held)
      words += divide_up(load.lane_elements * facts(g[c.node].type).bytes, 4);
  }
  return words;
}

}  // namespace

bool neighbour_reads(const pass_plan& plan, std::size_t index, int direction, const connection& array) {
  for (index += direction; index < plan.passes.size(); index += direction) {
    const auto is_same = [&](const connection& c) { return c.node == array.node && c.slot == array.slot; };
    if (!plan.passes[index].over_items) return std::ranges::any_of(plan.passes[index].inputs, is_same);
  }
  return false;
}

int instructions_of(op code) { return is_function(code) ? instructions_table[static_cast<int>(code)] : 0; }

bool dithers(const graph& g, const pass& p) {
  return std::ranges::any_of(p.body, [&](node_id id) { return g[id].code == op::dither; });
}

workload workload_for(const graph& g, const pass& p) {
  workload load;
  load.list = true;
  for (const connection& input : p.inputs) {
    if (input.kind == port::array) load.add_array(static_cast<int>(facts(g[input.node].type).bytes), false);
  }
  for (const connection& output : p.outputs) {
    if (output.kind == port::array) load.add_array(static_cast<int>(facts(g[output.node].type).bytes), true);
    load.reduces = load.reduces || output.kind == port::partials;
  }
  load.instructions = 0;
  std::set<node_id> varying;
  for (const connection& input : p.inputs) {
    if (input.kind == port::array || input.kind == port::index) varying.insert(input.node);
  }
  int shared_instructions = 0;
  for (const node_id id : p.body) {
    const int instructions = instructions_of(g[id].code);
    load.instructions += instructions;
    if (std::ranges::any_of(g[id].arguments(), [&](node_id arg) { return varying.contains(arg); })) {
      varying.insert(id);
    } else {
      shared_instructions += instructions;
    }
    load.costly = load.costly || instructions >= costly_instructions;
  }
  load.has_long_start = shared_instructions >= 6 * costly_instructions;
  load.tabulable = maps_16_bits(g, p);
  return load;
}

nest_ports ports_of(const graph& g, const pass_plan& plan, std::size_t strided) {
  nest_ports ports;
  team_workload& load = ports.load;
  load.element_bytes.resize(strided);
  u32 widest[2]{};  // input and output
  u32 narrowest = 16;
  int instructions = 0;
  bool has_anchor = false;
  std::set<std::pair<node_id, u32>> held_arrays;
  for (const pass& p : plan.passes) {
    instructions += p.load.instructions;
    for (const bool is_output : {true, false}) {
      for (const connection& c : is_output ? p.outputs : p.inputs) {
        if (c.kind == port::value && std::ranges::count(ports.values, c.node) == 0) ports.values.push_back(c.node);
        if (c.kind == port::partials && is_output) ports.reductions.push_back(c.node);
        if (c.kind == port::sum) load.column_sums.push_back(c.slot);
        if (c.kind != port::array) continue;
        const u32 bytes = load.element_bytes[c.slot] = facts(g[c.node].type).bytes;
        if (is_output ? widest[1] == 0 : !has_anchor) load.anchor = static_cast<int>(c.slot);
        has_anchor = true;
        if (!is_output && c.slot < 32) load.inputs |= 1U << c.slot;
        if (!is_output && neighbour_reads(plan, &p - plan.passes.data(), 1, c)) held_arrays.emplace(c.node, c.slot);
        widest[is_output] = std::max(widest[is_output], bytes);
        narrowest = std::min(narrowest, bytes);
      }
    }
    load.reduces = load.reduces || p.over_items;
  }
  describe_blocks(g, plan, load);
  // A warp's stores must be contiguous. Its loads need not, since they meet in the cache.
  load.lane_elements =
      static_cast<int>(std::min({8U, 16 / (widest[1] != 0 ? widest[1] : narrowest), 32 / std::max(widest[0], 1U)}));
  // Twice the elements share the work on a block's scales, if the registers have room. Only a parameter and its
  // gradient may then be wider than a byte: state may be offloaded, and stores with gaps are slow over the bus.
  const auto wide_arrays = std::ranges::count_if(load.element_bytes, [](u32 bytes) { return bytes > 1; });
  const bool is_narrow = std::max(widest[0], widest[1]) <= 2 && wide_arrays <= 2 &&
                         std::reduce(load.element_bytes.begin(), load.element_bytes.end()) <= 7;
  load.block_lanes = is_narrow ? 16 : load.lane_elements;

  u32 most_held = 0;
  for (std::size_t index = 0; index < plan.passes.size(); ++index)
    most_held = std::max(most_held, words_of(g, plan, index, load, true));
  if (held_arrays.size() == 1 && load.column_sums.empty()) load.stashed_bytes = 4 * most_held;
  load.vectors = 4;
  // A thread spends hundreds of instructions on a row beside its elements, so fewer threads hold more of those.
  while (load.vectors > 1 && (load.vectors * most_held > 2 * input_words || load.vectors * instructions > 400))
    load.vectors /= 2;
  const bool holds_much = load.vectors * most_held > input_words;
  if (holds_much || load.updates_scales || (most_held > 4 && !load.column_sums.empty())) load.team_threads /= 2;
  // Each operand and each reduction adds to those instructions. With many, half as many threads take two rounds.
  // So they do in a large block, of which a multiprocessor has too few to load while one reduces.
  if (load.stashed_bytes != 0 && !load.updates_scales)
    load.one_round_threads = strided + ports.reductions.size() >= 6 ? 8 : 256;
  const u32 most_words = holds_much ? 2 * input_words : input_words;
  for (std::size_t index = 0; index < plan.passes.size(); ++index) {
    const u32 held = load.vectors * words_of(g, plan, index, load, true);
    int batch = load.vectors;
    while (batch > 1 && held + batch * words_of(g, plan, index, load, false) > most_words) batch /= 2;
    ports.batches.push_back(batch);
  }
  // Where nothing stays in registers, a loop over the batches does the same with less code.
  if (!load.reduces && !ports.batches.empty()) {
    load.vectors = ports.batches[0];
    // Left alone, the compiler gives a short function of many arrays so many registers that too few threads wait for
    // memory. A long one may need them.
    const bool is_short = instructions <= 32 && widest[0] <= 4 && words_of(g, plan, 0, load, false) <= input_words;
    if (!is_short || std::popcount(load.inputs) < 4) load.team_threads = split_threads;
  }
  return ports;
}

}  // namespace eachwise::detail::engine
