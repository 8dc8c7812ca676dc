// Which items of a C++ list call must wait for earlier ones.
#pragma once

#include <string_view>

#include "checks.hpp"
#include "overlap.hpp"

namespace eachwise::detail {

/// Refuses an item that overlaps itself. `arrays` lists a call's arrays, an in-place output and its input as one.
template <class Job, class Operands>
std::vector<u32> find_breaks(const call_names& names, const Job& work, const Operands& arrays) {
  const bool written_twice =
      std::ranges::count(arrays, true, &operand::written) < std::ranges::count(work.operands, true, &operand::written);
  std::vector<late<footprint, Job>> footprints;
  footprints.reserve(arrays.size() * work.sizes.size());
  for (u32 i = 0; i < work.sizes.size(); ++i) {
    if (work.sizes[i] == 0) continue;
    if (written_twice) check_own_overlap(names, work, i);
    for (const operand& array : arrays) {
      const u64 begin = array.address(i);
      footprints.push_back({begin, begin + work.sizes[i] * array.element_bytes, i, array.written ? 1U : 0U});
    }
  }
  sharing found = writes_if_apart(footprints) ? sharing{} : analyze_conflicts(footprints);
  for (const u32 item : found.tangled) check_own_overlap(names, work, item);
  return std::move(found.breaks);
}

/// The items that share memory with earlier ones. Sorting the addresses costs more than the launch, and a training loop
/// passes the same few lists again and again, so each thread keeps its latest answers by their sizes and addresses.
template <class Job = job>
std::vector<u32> breaks_of(const call_names& names, const Job& work) {
  std::vector<late<operand, Job>> arrays(work.operands.begin(), work.operands.end());
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    if (const std::size_t twin = work.first_twin(k); twin != k) {
      arrays[twin].written |= arrays[k].written;
      arrays[k] = {};
    }
  }
  std::erase_if(arrays, [](const operand& each) { return !each.is_array(); });
  const std::size_t items = work.sizes.size();
  if (arrays.size() * items < 16) return find_breaks(names, work, arrays);

  std::vector<u32> kinds{static_cast<u32>(std::ranges::count(work.operands, true, &operand::written))};
  std::vector<late<std::string_view, Job>> key{
      {reinterpret_cast<const char*>(work.sizes.data()), work.sizes.size_bytes()}};
  for (const operand& array : arrays) {
    kinds.push_back(2 * array.element_bytes + (array.written ? 1 : 0));
    key.emplace_back(static_cast<const char*>(array.sources), items * array.stride);
  }
  key.emplace_back(reinterpret_cast<const char*>(kinds.data()), kinds.size() * sizeof(u32));
  std::ranges::reverse(key);  // other lists differ sooner in their addresses than in their sizes

  struct answer {
    std::vector<late<std::string, Job>> key;
    std::vector<u32> breaks;
    std::size_t addresses;
  };
  thread_local std::vector<answer> known;  // the latest first
  const auto found = std::ranges::find_if(known, [&](const answer& each) { return std::ranges::equal(each.key, key); });
  if (found != known.end()) return found->breaks;
  known.insert(known.begin(), {{key.begin(), key.end()}, find_breaks(names, work, arrays), arrays.size() * items});
  std::size_t kept = 1;
  for (std::size_t addresses = 0; kept < known.size() && kept < 128 && addresses < 2 * max_items; ++kept)
    addresses += known[kept].addresses;
  known.resize(kept);
  return known[0].breaks;
}

}  // namespace eachwise::detail
