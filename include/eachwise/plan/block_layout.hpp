// Which items device/kernels/block_team.hpp takes, and how their blocks are shared among its threads.
#pragma once

#include <optional>

#include "team_layout.hpp"

namespace eachwise::detail::teams {

/// Nothing unless the item is a dense and aligned run of blocks. `addresses` has one for each operand.
template <class Axis>
std::optional<late<team_layout, Axis>> in_blocks(const basic_space<Axis>& item, const team_workload& load,
                                                 const std::vector<u64>& addresses, u64 rounds) {
  if (!load.updates_scales || load.block_lanes * 32 < block_elements || item.axes.size() != 2) return std::nullopt;
  const Axis& within = item.axes[0];
  const Axis& across = item.axes[1];
  if (!within.is_reduced || within.size != block_elements || across.is_reduced) return std::nullopt;
  for (std::size_t k = 0; k < addresses.size(); ++k) {
    const i64 bytes = load.element_bytes[k];
    const auto [inner, outer] = load.block_strides[k];
    if (within.strides[k] != inner || across.strides[k] != outer) return std::nullopt;
    if (bytes != 0 && addresses[k] % std::min<i64>(16, bytes * load.block_lanes) != 0) return std::nullopt;
  }
  geometry shape{};
  shape.team = block_elements / load.block_lanes;
  shape.rounds = static_cast<u32>(rounds);
  const u32 threads = block_team_threads(load.block_lanes);
  return packed(shape, threads, across, {}, divide_up(across.size, rounds * (threads / shape.team)));
}

}  // namespace eachwise::detail::teams
