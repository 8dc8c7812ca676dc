// The nodes of a graph that depend only on the host's numbers, computed once a call and not in every thread.
#pragma once

#include <vector>

#include "graph/loops.hpp"
#include "program.hpp"

namespace eachwise::detail::engine {

class host_values {
 public:
  host_values(const graph& g, std::span<const node_id> nodes, const batch& items);

  [[nodiscard]] const slot_data& operator[](node_id id) const;

 private:
  struct value {
    slot_data where;
    std::array<u64, 2> shared;  ///< its bytes, if all items have the same
  };

  /// A value for each of `count` items, without gaps.
  const void* dense(node_id id, dtype type, std::size_t count);
  void* allocate(dtype type, std::size_t count);

  std::span<const node_id> nodes_;
  std::vector<value> values_;
  std::vector<std::vector<u64>> columns_;
};

}  // namespace eachwise::detail::engine
