// Finds the items of a list that share memory, so that a call gives what a loop over its items would give.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "job.hpp"

namespace eachwise::detail {

/// The bytes that one operand of one item touches.
struct footprint {
  u64 begin, end;
  u32 item;
  u32 written;  ///< not a bool, so that there is no padding and footprints compare as bytes

  [[nodiscard]] bool conflicts_with(const footprint& other) const {
    return (written | other.written) != 0 && begin < other.end && other.begin < end;
  }
};

/// The items of a list that share memory with earlier items, or with themselves.
struct sharing {
  std::vector<u32> breaks;   ///< items that must wait for those before them to finish
  std::vector<u32> tangled;  ///< items with an output that overlaps another of their own operands
};

/// Disjoint address ranges.
template <class Address>
class ranges_of {
 public:
  [[nodiscard]] bool touches(const footprint& f) const {
    const auto after = begin_by_end_.upper_bound(f.begin);
    return after != begin_by_end_.end() && after->second < f.end;
  }

  void add(const footprint& f) {
    u64 begin = f.begin;
    u64 end = f.end;
    for (auto it = begin_by_end_.upper_bound(begin); it != begin_by_end_.end() && it->second < end;) {
      begin = std::min(begin, it->second);
      end = std::max(end, it->first);
      it = begin_by_end_.erase(it);
    }
    begin_by_end_.emplace(end, begin);
  }

 private:
  std::map<Address, Address> begin_by_end_;
};
using range_set = ranges_of<u64>;

/// Memory that is written, in order of address.
using written_ranges = std::vector<footprint>;

/// The written footprints, or nothing if any two footprints conflict.
template <class When = void>
std::optional<late<written_ranges, When>> writes_if_apart(std::span<const footprint> footprints) {
  late<written_ranges, When> sorted(footprints.begin(), footprints.end());
  std::sort(sorted.begin(), sorted.end(), [](const footprint& a, const footprint& b) { return a.begin < b.begin; });
  u64 touched_to = 0;
  u64 written_to = 0;
  for (const footprint& f : sorted) {
    if (f.begin < (f.written != 0 ? touched_to : written_to)) return std::nullopt;
    touched_to = std::max(touched_to, f.end);
    if (f.written != 0) written_to = std::max(written_to, f.end);
  }
  std::erase_if(sorted, [](const footprint& f) { return f.written == 0; });
  return sorted;
}

inline bool touches(std::span<const footprint> ranges, const footprint& f) {
  if (ranges.empty()) return false;
  // Finds the last range that begins before f ends, with no branch to mispredict.
  const footprint* last = ranges.data();
  for (std::size_t count = ranges.size(); count > 1; count -= count / 2)
    last += last[count / 2].begin < f.end ? count / 2 : 0;
  return last->conflicts_with(f);
}

/// The footprints are in the order of their items, and none is empty.
template <class When = void>
sharing analyze_conflicts(std::span<const footprint> footprints) {
  late<sharing, When> found;
  late<range_set, When> read;
  late<range_set, When> written;
  for (std::size_t first = 0, last = 0; first < footprints.size(); first = last) {
    const u32 item = footprints[first].item;
    bool waits = false;
    bool tangled = false;
    for (; last < footprints.size() && footprints[last].item == item; ++last) {
      const footprint& f = footprints[last];
      waits = waits || written.touches(f) || (f.written != 0 && read.touches(f));
      for (std::size_t k = first; k < last; ++k) tangled = tangled || f.conflicts_with(footprints[k]);
    }
    if (tangled) found.tangled.push_back(item);
    if (waits) {
      found.breaks.push_back(item);
      read = written = {};
    }
    for (std::size_t k = first; k < last; ++k) (footprints[k].written != 0 ? written : read).add(footprints[k]);
  }
  return found;
}

}  // namespace eachwise::detail
