// Splits a graph into what the host computes, and the kernels that do the rest.
//
// A graph without reductions is one pass over the elements. A reduction adds a pass over the items, which adds up
// its partial results; elements that need its value wait for another pass of their own. With shapes, a row takes the
// item's place.
#pragma once

#include <eachwise/plan/team_layout.hpp>
#include <eachwise/plan/tuning.hpp>
#include <vector>

#include "graph.hpp"

namespace eachwise::detail::engine {

/// Where a pass gets a node's value, or leaves it.
enum class port : u8 {
  array,     ///< in a slot
  cell,      ///< in a slot
  flag,      ///< in a slot
  sum,       ///< in a slot
  value,     ///< computed by the host
  index,     ///< counted by the kernel
  partials,  ///< a reduction's, in scratch memory
  carried,   ///< a cell of scratch memory, from one pass to later ones
};

struct connection {
  port kind;
  node_id node;  ///< for partial results that are written, the reduction and not its argument
  u32 slot = 0;
};

struct pass {
  bool over_items = false;
  std::vector<connection> inputs;
  std::vector<node_id> body;  ///< constants, casts and functions, in order
  std::vector<connection> outputs;
  workload load;
};

struct pass_plan {
  std::vector<node_id> on_host;  ///< in order
  std::vector<pass> passes;
};

/// What gets a first pass over the items, so that not every thread computes it.
enum class prelude : u8 {
  nothing,
  long_doubles,  ///< costly functions in float64 of an item's cells, such as `beta ** step`: each takes hundreds of
                 ///< instructions
  read_cells,    ///< all that follows from the cells that are only read
};
pass_plan split_into_passes(const graph& g, prelude first = prelude::long_doubles);

/// Roughly what a node takes for one element; and from how many on a function counts as costly.
int instructions_of(op code);
inline constexpr int costly_instructions = 10;

workload workload_for(const graph& g, const pass& p);
bool dithers(const graph& g, const pass& p);

/// How the program of a nest gets its operands: those with strides by their slots, then the values, then the
/// reductions.
struct nest_ports {
  team_workload load;
  std::vector<node_id> values;
  std::vector<node_id> reductions;
  std::vector<int> batches;  ///< by pass: see `row_team::sweep`
};
nest_ports ports_of(const graph& g, const pass_plan& plan, std::size_t strided);

/// Whether a nest reduces rows, and reads and stores a cell of each, as 8-bit state does with its scales.
bool updates_scales(const graph& g);
inline prelude prelude_of_nest(const graph& g) { return updates_scales(g) ? prelude::read_cells : prelude::nothing; }
bool is_stored_cell(const graph& g, node_id id);
/// Fills in what `block_team` needs.
void describe_blocks(const graph& g, const pass_plan& plan, team_workload& load);

/// Whether the pass over the elements that comes before (-1) or after (1) a pass reads an array from the same slot.
/// Once an array has been copied, later passes read the copy.
bool neighbour_reads(const pass_plan& plan, std::size_t index, int direction, const connection& array);

/// A function that is looked up in a table has at most so many inputs.
inline constexpr std::size_t most_bound_sources = 64;

/// The node whose value an output is given.
inline node_id produced(const graph& g, const connection& output) {
  return output.kind == port::partials ? g[output.node].args[0] : output.node;
}

}  // namespace eachwise::detail::engine
