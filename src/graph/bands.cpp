#include "bands.hpp"

#include <algorithm>
#include <numeric>

#include "passes.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr u64 most_turns = 256;  // over which a sum's error grows

/// The rows that go into one row of sums.
i64 summed_rows(const space& own, u32 slot) { return own.rows() * own.row_length() / own.reach_of(slot); }

}  // namespace

bool band_planner::suit(std::span<const space> spaces, u32 slot, std::size_t sums) const {
  return std::ranges::all_of(spaces, [&](const space& own) {
    if (own.axes.empty() || !own.axes[0].is_reduced || own.axes[0].strides[slot] == 0 || !own.suits_teams())
      return false;
    const i64 rows = summed_rows(own, slot);
    // Each row of sums takes a block or more, which few short rows would leave idle.
    const bool fills_blocks = rows == own.rows() || (rows >= 16 && rows * own.row_length() >= 1 << 13);
    const u64 shared_bytes = sums * column_sum_bytes(own.row_length()) + static_shared_bytes;
    const auto is_summed = [&](const axis& each) { return each.strides[slot] == 0; };
    return fills_blocks && std::ranges::count_if(own.axes, is_summed) <= 1 && rows < 1 << 30 &&
           shared_bytes <= static_cast<u64>(gpu.shared_bytes);
  });
}

// The blocks of all items are one wave, so that they leave the fewest partial sums.
std::vector<i64> band_planner::deal(const graph& nest, std::span<space> spaces, std::size_t operands) const {
  const team_workload load = ports_of(nest, split_into_passes(nest, prelude_of_nest(nest)), operands).load;
  std::vector<teams::rows<axis>> rows;
  u32 widest = 1;
  u64 elements = 0;
  for (std::size_t form = 0; form < spaces.size(); ++form) {
    spaces[form].bands = 1;
    widest = std::max(widest, rows.emplace_back(spaces[form], load, std::vector<u64>(operands)).team());
    elements += items_of_form[form] * spaces[form].rows() * spaces[form].row_length();
  }
  const u32 threads = band_threads(widest);
  // The registers suffice for so many threads, and a block takes 1 KiB of shared memory for the system, and up to as
  // much for its reductions.
  u32 resident = load.team_threads / threads;
  for (const teams::rows<axis>& each : rows)
    resident =
        std::clamp(gpu.shared_bytes / (each.in_bands_of(threads, gpu.shared_bytes).shared_bytes + 2048), 1U, resident);
  const u64 turn = u64{threads} * load.vectors * load.lane_elements;
  const u64 a_band = std::clamp(divide_up(elements, u64{resident} * gpu.multiprocessors), turn, most_turns * turn);

  std::vector<i64> bands;
  for (space& own : spaces) {
    const u64 summed = summed_rows(own, load.column_sums[0]);
    // With one band the next nest would have no rows to reduce, and need another kernel.
    own.bands = std::max<u64>(2, std::min(summed, summed * own.row_length() / a_band));
    // A team's rows are then all aligned alike.
    const auto down =
        std::ranges::find(own.axes, 0, [&](const axis& each) { return each.strides[load.column_sums[0]]; });
    const u64 period = down == own.axes.end() ? 1 : 16 / std::gcd(down->strides[load.anchor], i64{16});
    own.bands = std::max(period, own.bands / period * period);
    bands.push_back(static_cast<i64>(own.bands));
  }
  return bands;
}

}  // namespace eachwise::detail::engine
