// Runs a pass on the host, from the same tile table as the GPU: one node at a time, over blocks that fit in cache.
#pragma once

#include <eachwise/plan/launch.hpp>
#include <vector>

#include "graph/loops.hpp"
#include "graph/passes.hpp"
#include "graph/reducers.hpp"

namespace eachwise::detail::engine {

class cpu_pass {
 public:
  cpu_pass(const graph& g, const pass& p);

  /// Tiles, or for a pass over the items, items, from `first` up to `end`. Safe to call from several threads.
  void run(const table_header& table, tile_size size, u32 first, u32 end) const;

 private:
  class worker;

  struct value {
    dtype type;
    u32 buffer;   ///< shared with values that are no longer needed
    bool varies;  ///< between the elements of an item
  };
  struct step {
    loop compute;  ///< null for a constant
    node source;   ///< with arguments that index `values_`
  };
  struct endpoint {
    port kind;
    u32 value;
    const erased_reducer* reducer;
  };

  bool over_items_;
  u32 buffers_ = 0;
  std::vector<value> values_;  // the inputs', then the steps'
  std::vector<endpoint> inputs_;
  std::vector<step> steps_;
  std::vector<endpoint> outputs_;
};

}  // namespace eachwise::detail::engine
