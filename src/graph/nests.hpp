// Cuts a graph with shapes into nests: graphs without views, each of which runs over one space.
//
// A view is pushed down to the reads below it, and becomes their strides. Stores and reductions share a nest if their
// spaces match element by element. Every such question is asked of all the items at once, so that they share the
// nests; and an answer that holds only because a size is 1 changes nothing, so other shapes mostly get the same graphs.
#pragma once

#include <eachwise/plan/space.hpp>

#include "bands.hpp"
#include "shapes.hpp"

namespace eachwise::detail::engine {

/// Whatever has an entry for each form follows the order of the `item_shapes` that were given.
struct nest {
  struct operand {
    u32 memory;
    std::vector<i64> offsets;  ///< in bytes, by form
  };

  /// Its arrays, cells and indices are in the slots of the operands. Its values are in those of the record's inputs,
  /// and then of the counts.
  graph nodes;
  std::vector<operand> operands;
  std::vector<std::vector<i64>> counts;
  std::vector<space> spaces;
};

struct nest_plan {
  struct memory {
    static constexpr u32 scratch = lowered::buffer::scratch;
    u32 slot;                ///< an input's or a result's
    std::vector<u64> bytes;  ///< by form, for scratch. An index has none, and starts at address 0
  };

  std::vector<memory> memories;
  std::vector<nest> nests;  ///< in order
};

nest_plan cut_into_nests(const record& steps, const lowered& made, std::span<const item_shapes* const> forms,
                         const band_planner& bands);

}  // namespace eachwise::detail::engine
