// An item with a shape, as the planner sees it: the axes that are iterated over, with each operand's strides.
#pragma once

#include <algorithm>
#include <vector>

#include "job.hpp"

namespace eachwise::detail {

struct axis {
  i64 size = 1;
  bool is_reduced = false;
  std::vector<i64> strides;  ///< in bytes, by operand
};

/// Keeps the order of axes with equal keys. With libstdc++ 12, clang warns of `std::stable_sort`.
template <class Axis, class Key>
void sort_axes(std::vector<Axis>& axes, const Key& key) {
  for (auto each = axes.begin(); each != axes.end(); ++each)
    std::rotate(std::ranges::upper_bound(axes.begin(), each, key(*each), {}, key), each, each + 1);
}

/// Its axes are innermost first, and none has one element.
template <class Axis>
struct basic_space {
  std::vector<Axis> axes;
  u64 bands = 0;  ///< that its rows are dealt into, if it has sums down the columns

  [[nodiscard]] i64 count(bool of_reduced) const {
    i64 product = 1;
    for (const axis& each : axes) product *= each.is_reduced == of_reduced ? each.size : 1;
    return product;
  }
  [[nodiscard]] i64 rows() const { return count(false); }
  [[nodiscard]] i64 row_length() const { return count(true); }

  /// The elements of an operand that it reaches.
  [[nodiscard]] i64 reach_of(std::size_t operand) const {
    i64 product = 1;
    for (const axis& each : axes) product *= each.strides[operand] != 0 || each.size == 0 ? each.size : 1;
    return product;
  }

  /// Puts the axes in the order of an operand's memory, and joins those that every operand steps through evenly.
  void collapse(std::size_t guide) {
    sort_axes(axes, [&](const axis& each) { return static_cast<u64>(each.strides[guide] - 1); });
    for (std::size_t inner = 0; inner < axes.size(); ++inner) {
      const auto continues = [&](const axis& outer) {
        const axis& own = axes[inner];
        return outer.is_reduced == own.is_reduced &&
               std::ranges::equal(own.strides, outer.strides, [&](i64 a, i64 b) { return a * own.size == b; });
      };
      while (inner + 1 < axes.size() && continues(axes[inner + 1])) {
        axes[inner].size *= axes[inner + 1].size;
        axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(inner) + 1);
      }
    }
  }

  /// Whether a team of threads for each row reads memory well, and keeps a GPU busy. If not, reductions are split.
  [[nodiscard]] bool suits_teams() const {
    const auto reduced = std::ranges::count(axes, true, &axis::is_reduced);
    if (reduced != 1 || rows() == 0) return reduced == 0 || rows() == 0;
    // Across a few elements, partial results would take as much memory as the input.
    if (!axes[0].is_reduced) return row_length() == 0 || (row_length() <= 32 && rows() >= 1 << 16);
    return row_length() <= 1 << 15 || (rows() >= 128 && row_length() <= 1 << 22);
  }
};
using space = basic_space<axis>;

}  // namespace eachwise::detail
