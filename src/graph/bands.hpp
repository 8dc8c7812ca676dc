// When a nest that reduces rows can sum down their columns too, and how its rows are dealt into bands for that: see
// device/kernels/band_team.hpp.
#pragma once

#include <eachwise/plan/space.hpp>
#include <eachwise/plan/tuning.hpp>

#include "graph.hpp"

namespace eachwise::detail::engine {

struct band_planner {
  card gpu;  ///< empty for the host, which has no bands
  std::span<const i64> items_of_form;

  /// `slot` is the operand of one of so many sums.
  [[nodiscard]] bool suit(std::span<const space> spaces, u32 slot, std::size_t sums) const;

  /// Sets each space's number of bands, and gives those.
  std::vector<i64> deal(const graph& nest, std::span<space> spaces, std::size_t operands) const;
};

}  // namespace eachwise::detail::engine
