// Finds the nests that keep a scale for each row, which device/kernels/block_team.hpp runs.
#include <algorithm>

#include "passes.hpp"

namespace eachwise::detail::engine {

bool is_stored_cell(const graph& g, node_id id) {
  const auto stores_it = [&](const store& s) { return s.kind == target::cell && s.slot == g[id].slot(); };
  return g[id].code == op::cell && std::ranges::any_of(g.stores(), stores_it);
}

bool updates_scales(const graph& g) {
  bool reduces = false;
  bool updates = false;
  for (node_id id = 0; id < g.size(); ++id) {
    reduces = reduces || is_reduction(g[id].code);
    updates = updates || is_stored_cell(g, id);
  }
  return reduces && updates;
}

void describe_blocks(const graph& g, const pass_plan& plan, team_workload& load) {
  load.updates_scales = load.reduces && updates_scales(g);
  load.block_strides.assign(load.element_bytes.size(), {0, 0});
  for (const pass& p : plan.passes) {
    for (const bool is_output : {false, true}) {
      for (const connection& c : is_output ? p.outputs : p.inputs) {
        const i64 bytes = c.kind == port::index ? 1 : facts(g[c.node].type).bytes;
        if (c.kind == port::array || c.kind == port::index)
          load.block_strides[c.slot] = {bytes, bytes * block_elements};
        if (c.kind == port::cell && is_output) load.block_strides[c.slot] = {0, bytes};
      }
    }
  }
}

}  // namespace eachwise::detail::engine
