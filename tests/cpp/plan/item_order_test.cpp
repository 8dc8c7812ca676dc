#include <eachwise/plan/item_order.hpp>

#include "harness/reference.hpp"

namespace test {
namespace {

TEST(ItemOrder, ALongListsVerdictFollowsItsAddressesSizesAndKinds) {
  constexpr i64 count = 400'000;
  std::vector<i64> sizes(count, 1);
  const auto read = generate(count, [](i64 k) { return u64{16} * (k + 1); });
  auto written = generate(count, [](i64 k) { return u64{16} * (k + 1) + 8; });
  const auto breaks = [&](u32 element_bytes) {
    const ew::detail::operand operands[] = {{read.data(), 8, 8, 4, 4, false},
                                            {written.data(), 8, 8, element_bytes, 4, true}};
    return ew::detail::breaks_of({"call", 1, true}, {sizes, operands});
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(breaks(4).empty());
    written[count - 1] = read[5];
    EXPECT_EQ(breaks(4), std::vector<u32>{count - 1});
    written[count - 1] = read[count - 1] + 8;
  }
  EXPECT_TRUE(breaks(4).empty());
  EXPECT_EQ(std::ssize(breaks(12)), count - 1);
  sizes[9] = 3;
  EXPECT_NE(error_of([&] { breaks(4); }).find("item 9 of output 0 partly overlaps"), std::string::npos);
}

}  // namespace
}  // namespace test
