#include <eachwise/plan/overlap.hpp>

#include "harness/reference.hpp"

namespace test {
namespace {

using ew::detail::footprint;
using ew::detail::sharing;

/// By comparing every pair.
sharing sharing_by_definition(const std::vector<footprint>& all) {
  sharing found;
  const auto note = [](std::vector<u32>& items, u32 item) {
    if (items.empty() || items.back() != item) items.push_back(item);
  };
  for (const footprint& a : all) {
    for (const footprint* b = all.data(); b != &a; ++b) {
      const bool meet = std::max(a.begin, b->begin) < std::min(a.end, b->end) && a.written + b->written > 0;
      if (meet && b->item == a.item) note(found.tangled, a.item);
      if (meet && b->item != a.item && (found.breaks.empty() || b->item >= found.breaks.back()))
        note(found.breaks, a.item);
    }
  }
  return found;
}

std::vector<footprint> random_footprints(i64 seed) {
  const u64 space = u64{64} << seed % 14;
  return generate(3 * (1 + seed % 20), [&](i64 i) {
    const u64 begin = i == 0 ? 0 : scramble(seed * 1000 + i) % space;
    return footprint{begin, begin + 1 + scramble(-seed * 1000 - i) % 16, static_cast<u32>(i / 3), i % 3 == 2 ? 1U : 0U};
  });
}

TEST(Overlap, FindsExactlyTheItemsThatMustWait) {
  for (i64 round = 0; round < 2000; ++round) {
    const auto footprints = random_footprints(round);
    const sharing expected = sharing_by_definition(footprints);
    const sharing found = ew::detail::analyze_conflicts(footprints);
    ASSERT_EQ(found.breaks, expected.breaks) << round;
    ASSERT_EQ(found.tangled, expected.tangled) << round;
    ASSERT_EQ(ew::detail::writes_if_apart(footprints).has_value(), expected.breaks.empty() && expected.tangled.empty());
  }
}

TEST(Overlap, AReadIsCheckedAgainstTheSortedWrites) {
  const auto written = generate(20, [](i64 i) { return footprint{u64{128} * i, u64{128} * i + 16, 0, 1}; });
  const auto sorted = ew::detail::writes_if_apart(written).value_or(ew::detail::written_ranges{});
  for (i64 round = 0; round < 3000; ++round) {
    const u64 begin = scramble(round) % 2700;
    const footprint read{begin, begin + 1 + scramble(-round) % 130, 1, 0};
    const auto meets = [&](const footprint& each) { return each.begin < read.end && read.begin < each.end; };
    ASSERT_EQ(ew::detail::touches(sorted, read), std::ranges::any_of(written, meets)) << round;
  }
}

}  // namespace
}  // namespace test
