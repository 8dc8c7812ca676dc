// Whether the program of a nest keeps a scale for each row, as 8-bit state does, and so suits `block_team`.
#include "passes.hpp"

namespace eachwise::detail::engine {

void describe_blocks(const graph& g, const pass_plan& plan, team_workload& load) {
  load.block_strides.assign(load.element_bytes.size(), {0, 0});
  std::vector<bool> is_read(load.element_bytes.size());
  for (const pass& p : plan.passes) {
    for (const bool is_output : {false, true}) {
      for (const connection& c : is_output ? p.outputs : p.inputs) {
        const i64 bytes = c.kind == port::index ? 1 : facts(g[c.node].type).bytes;
        if (c.kind == port::array || c.kind == port::index)
          load.block_strides[c.slot] = {bytes, bytes * block_elements};
        if (c.kind != port::cell) continue;
        if (is_output) load.block_strides[c.slot] = {0, bytes};
        load.updates_scales = load.updates_scales || (load.reduces && is_output && is_read[c.slot]);
        is_read[c.slot] = is_read[c.slot] || !is_output;
      }
    }
  }
}

}  // namespace eachwise::detail::engine
