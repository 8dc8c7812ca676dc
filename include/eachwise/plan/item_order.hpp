// Which items of a C++ list call must wait for earlier ones.
#pragma once

#include <string_view>

#include "checks.hpp"
#include "overlap.hpp"

namespace eachwise::detail {

/// Refuses an item that overlaps itself. `arrays` lists a call's arrays, an in-place output and its input as one.
inline std::vector<u32> find_breaks(const call_names& names, const job& work, std::span<const operand> arrays) {
  const bool written_twice =
      std::ranges::count(arrays, true, &operand::written) < std::ranges::count(work.operands, true, &operand::written);
  std::vector<footprint> footprints;
  footprints.reserve(arrays.size() * work.sizes.size());
  for (u32 i = 0; i < work.sizes.size(); ++i) {
    if (work.sizes[i] == 0) continue;
    if (written_twice) check_own_overlap(names, work, i);
    for (const operand& array : arrays) {
      const u64 begin = array.address(i);
      footprints.push_back({begin, begin + work.sizes[i] * array.element_bytes, i, array.written ? 1U : 0U});
    }
  }
  sharing found = find_sharing(footprints);
  for (const u32 item : found.tangled) check_own_overlap(names, work, item);
  return std::move(found.breaks);
}

/// The items that share memory with earlier ones. A list that is too long for `sharing_memo` would be sorted at each
/// call, so each thread keeps the last two by their sizes and addresses, which take a third of their footprints' room.
inline std::vector<u32> breaks_of(const call_names& names, const job& work) {
  std::vector<operand> arrays(work.operands.begin(), work.operands.end());
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    if (const std::size_t twin = work.first_twin(k); twin != k) {
      arrays[twin].written |= arrays[k].written;
      arrays[k] = {};
    }
  }
  std::erase_if(arrays, [](const operand& each) { return !each.is_array(); });
  const std::size_t items = work.sizes.size();
  if (arrays.size() * items * sizeof(footprint) <= sharing_memo::most_bytes) return find_breaks(names, work, arrays);

  std::string kinds = concat(std::ranges::count(work.operands, true, &operand::written));
  std::vector<std::string_view> key{{reinterpret_cast<const char*>(work.sizes.data()), work.sizes.size_bytes()}};
  for (const operand& array : arrays) {
    kinds += concat(array.written ? " out" : " in", array.element_bytes);
    key.emplace_back(static_cast<const char*>(array.sources), items * array.stride);
  }
  key.emplace_back(kinds);
  thread_local struct {
    std::vector<std::string> key;
    std::vector<u32> breaks;
  } known[2];
  if (!std::ranges::equal(known[0].key, key)) std::swap(known[0], known[1]);
  if (!std::ranges::equal(known[0].key, key)) known[0] = {{key.begin(), key.end()}, find_breaks(names, work, arrays)};
  return known[0].breaks;
}

}  // namespace eachwise::detail
