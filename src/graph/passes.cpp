#include "passes.hpp"

#include <algorithm>
#include <optional>

namespace eachwise::detail::engine {
namespace {

/// A kernel's compile time grows faster than its number of accumulators, and more would not fit in registers.
constexpr u32 most_reductions_a_pass = 12;

enum class level : u8 { host, item, element };

/// A node's stage counts the passes of reductions that come before it. Stage s is known after item pass s, which
/// follows element pass s - 1.
class splitter {
 public:
  splitter(const graph& g, prelude first)
      : g_(g),
        level_(g.size()),
        stage_(g.size()),
        live_(g.size()),
        stored_in_(g.size(), not_stored),
        carried_(g.size()),
        hosted_(g.size()),
        in_prelude_(g.size()) {
    std::vector<u32> reductions_in(g.size() + 1);
    for (node_id id = 0; id < g.size(); ++id) {
      const node& n = g[id];
      const bool is_element = n.code == op::array || n.code == op::index;
      level_[id] = is_element ? level::element : n.code == op::cell ? level::item : level::host;
      for (const node_id arg : n.arguments()) {
        level_[id] = std::max(level_[id], level_[arg]);
        stage_[id] = std::max(stage_[id], stage_[arg]);
      }
      in_prelude_[id] = level_[id] == level::item && stage_[id] == 0 && !is_reduction(n.code) && goes_into(first, id);
      if (is_reduction(n.code)) {
        level_[id] = level::item;
        ++stage_[id];
        while (reductions_in[stage_[id]] == most_reductions_a_pass) ++stage_[id];
        ++reductions_in[stage_[id]];
      }
    }
    for (const store& each : g.stores()) {
      live_[each.value] = true;
      element_passes_ = std::max(element_passes_, stage_[each.value] + (each.kind == target::cell ? 0 : 1));
    }
    mark_arguments(live_);
  }

  pass_plan split() {
    // Element passes come first, since they say which values the item passes must carry; those go last to first for
    // the same reason.
    std::vector<pass> over_elements;
    over_elements.reserve(element_passes_);
    std::vector<store> pending;
    std::ranges::copy_if(g_.stores(), std::back_inserter(pending),
                         [](const store& s) { return s.kind != target::cell; });
    for (u32 stage = 0; stage < element_passes_; ++stage) over_elements.push_back(element_pass(stage, pending));

    pass_plan plan;
    for (u32 stage = std::max(element_passes_, 1U); stage > 0; --stage) {
      plan.passes.push_back(item_pass(stage));
      if (stage <= element_passes_) plan.passes.push_back(std::move(over_elements[stage - 1]));
    }
    plan.passes.push_back(item_pass(0));
    std::erase_if(plan.passes, [](const pass& p) { return p.outputs.empty(); });
    std::ranges::reverse(plan.passes);
    for (pass& p : plan.passes) p.load = workload_for(g_, p);

    mark_arguments(hosted_);
    for (node_id id = 0; id < g_.size(); ++id) {
      if (hosted_[id]) plan.on_host.push_back(id);
    }
    return plan;
  }

 private:
  static constexpr u32 not_stored = ~u32{0};

  /// Of a node that follows from cells, with no reduction in between.
  [[nodiscard]] bool goes_into(prelude first, node_id id) const {
    const node& n = g_[id];
    if (first == prelude::read_cells) {
      const auto is_early = [&](node_id arg) { return level_[arg] == level::host || in_prelude_[arg]; };
      return !is_stored_cell(g_, id) && std::ranges::all_of(n.arguments(), is_early);
    }
    const auto is_long_double = [&](node_id arg) { return in_prelude_[arg] && g_[arg].type == dtype::float64; };
    return first == prelude::long_doubles &&
           ((n.type == dtype::float64 && instructions_of(n.code) >= 2 * costly_instructions) ||
            std::ranges::any_of(n.arguments(), is_long_double));
  }

  /// Extends a set of nodes by all that they depend on, short of the arguments of nodes for which `stops` holds.
  template <class Stops>
  void mark_arguments(std::vector<bool>& marked, const Stops& stops) const {
    for (node_id id = g_.size(); id-- > 0;) {
      if (!marked[id] || stops(id)) continue;
      for (const node_id arg : g_[id].arguments()) marked[arg] = true;
    }
  }
  void mark_arguments(std::vector<bool>& marked) const {
    mark_arguments(marked, [](node_id) { return false; });
  }

  /// Whether passes after `stage` would still need the old content of the slot that `candidate` overwrites, if all of
  /// `now` were stored, and read back where needed.
  [[nodiscard]] bool overwrites_needed(const store& candidate, u32 stage, const std::vector<store>& now,
                                       const std::vector<store>& later) const {
    std::vector<bool> needed(g_.size());
    std::vector<bool> readable(g_.size());
    for (const store& s : now) readable[s.value] = readable[s.value] || s.kind == target::array;
    for (const store& s : later) needed[s.value] = true;
    for (node_id id = 0; id < g_.size(); ++id) {
      if (live_[id] && is_reduction(g_[id].code) && stage_[id] > stage + 1) needed[g_[id].args[0]] = true;
    }
    const auto at_hand = [&](node_id id) {
      return readable[id] || stored_in_[id] != not_stored || level_[id] != level::element;
    };
    mark_arguments(needed, at_hand);
    for (node_id id = 0; id < g_.size(); ++id) {
      if (needed[id] && !at_hand(id) && g_[id].code == op::array && g_[id].slot() == candidate.slot) return true;
    }
    return false;
  }

  /// Stores as early as it can: reading a result back is cheaper than reading all that it was computed from.
  pass element_pass(u32 stage, std::vector<store>& pending) {
    std::vector<store> now;
    std::vector<store> later;
    for (const store& s : pending) (stage_[s.value] <= stage ? now : later).push_back(s);
    while (stage + 1 < element_passes_) {
      const auto blocked =
          std::ranges::find_if(now, [&](const store& s) { return overwrites_needed(s, stage, now, later); });
      if (blocked == now.end()) break;
      later.push_back(*blocked);
      now.erase(blocked);
    }
    pending = later;

    pass p;
    for (const store& s : now) {
      const port kind = s.kind == target::flag ? port::flag : s.kind == target::sum ? port::sum : port::array;
      p.outputs.push_back({kind, s.value, s.slot});
    }
    for (node_id id = 0; id < g_.size(); ++id) {
      if (!live_[id] || !is_reduction(g_[id].code) || stage_[id] != stage + 1) continue;
      p.outputs.push_back({port::partials, id});
      if (g_[id].arity == 2) hosted_[g_[id].args[1]] = true;
    }
    fill(p, stage + 1);
    for (const store& s : now) {
      if (s.kind == target::array && level_[s.value] == level::element) stored_in_[s.value] = s.slot;
    }
    return p;
  }

  pass item_pass(u32 stage) {
    pass p{.over_items = true};
    for (const store& s : g_.stores()) {
      // A cell that is also read keeps its old value until the last pass.
      const u32 when = is_read(s.slot) ? element_passes_ : stage_[s.value];
      if (s.kind == target::cell && std::max(when, 1U) == stage) p.outputs.push_back({port::cell, s.value, s.slot});
    }
    for (node_id id = 0; id < g_.size(); ++id) {
      if (carried_[id] && stage_[id] == stage) p.outputs.push_back({port::carried, id});
    }
    fill(p, stage);
    return p;
  }

  [[nodiscard]] bool is_read(u32 slot) const {
    for (node_id id = 0; id < g_.size(); ++id) {
      if (live_[id] && g_[id].code == op::cell && g_[id].slot() == slot) return true;
    }
    return false;
  }

  /// How a pass gets a node that it does not compute. Item-level values before `own_stage` are carried to it.
  [[nodiscard]] std::optional<connection> input_for(node_id id, u32 own_stage) const {
    const node& n = g_[id];
    if (n.code == op::constant) return std::nullopt;
    if (n.code == op::index) return connection{port::index, id, n.slot()};
    if (level_[id] == level::host) return connection{port::value, id};
    if (stored_in_[id] != not_stored) return connection{port::array, id, stored_in_[id]};
    if (n.code == op::array || n.code == op::cell)
      return connection{n.code == op::array ? port::array : port::cell, id, n.slot()};
    if (level_[id] == level::item && (stage_[id] > 0 || in_prelude_[id]) && stage_[id] < own_stage)
      return connection{port::carried, id};
    if (is_reduction(n.code)) return connection{port::partials, id};
    return std::nullopt;
  }

  void fill(pass& p, u32 own_stage) {
    std::vector<bool> needed(g_.size());
    for (const connection& output : p.outputs) needed[produced(g_, output)] = true;
    mark_arguments(needed, [&](node_id id) { return input_for(id, own_stage).has_value(); });
    for (node_id id = 0; id < g_.size(); ++id) {
      if (!needed[id]) continue;
      if (const auto input = input_for(id, own_stage)) {
        p.inputs.push_back(*input);
        if (input->kind == port::carried) carried_[id] = true;
        if (input->kind == port::value) hosted_[id] = true;
      } else {
        p.body.push_back(id);
      }
    }
  }

  const graph& g_;
  std::vector<level> level_;
  std::vector<u32> stage_;
  std::vector<bool> live_;
  std::vector<u32> stored_in_;  // the slot that an earlier pass left a node's value in
  std::vector<bool> carried_;
  std::vector<bool> hosted_;
  std::vector<bool> in_prelude_;
  u32 element_passes_ = 0;
};

}  // namespace

pass_plan split_into_passes(const graph& g, prelude first) { return splitter(g, first).split(); }

}  // namespace eachwise::detail::engine
