// A policy changes the speed and nothing else, also one that the call or the card cannot honour.
#include <numeric>

#include "harness/placements.hpp"
#include "harness/policies.hpp"

namespace test {
namespace {

TEST(Policy, EveryOneTransformsAlike) {
  auto items = every_placement(3, 4);
  items.insert(items.begin(), {{700'001, {}}, {700'001, {1, 0, 2}}});
  for (const ew::policy& policy : policies()) {
    SCOPED_TRACE(policy);
    check_placements<call::one_by_one>(ew::on(target()).with(policy), items, types<bf16, float>{}, types<bf16>{},
                                       ew::sub, std::minus{});
  }
}

TEST(Policy, EveryOneReducesAlike) {
  const auto x = samples<int>(3'000'001);
  const buffer<int> in(x);
  for (const ew::policy& policy : policies()) {
    for (const int skipped : {0, 1, 2'999'900}) {
      const buffer<int> sum(1);
      ew::transform_reduce(ew::on(target()).with(policy), in.size() - skipped, ew::in(in.data() + skipped), sum.data(),
                           ew::add);
      EXPECT_EQ(sum.read()[0], std::accumulate(x.begin() + skipped, x.end(), 0)) << policy;
    }
  }
}

TEST(Policy, AnInvalidOneIsRefused) {
  const buffer<int> x(std::vector{1, 2});
  const auto with = [&](const ew::policy& policy) {
    return error_of(
        [&] { ew::transform_reduce(ew::on(target()).with(policy), 2, ew::in(x.data()), x.data(), ew::add); });
  };
  for (const int threads : {0, 48, 2048}) {
    EXPECT_TRUE(with({.threads = threads}).ends_with("threads must be a multiple of 32, up to 1024"));
  }
  EXPECT_TRUE(with({.vectors = 3}).ends_with("vectors must be 1, 2, 4 or 8"));
  EXPECT_TRUE(with({.vector_bytes = 8}).ends_with("vector_bytes must be 16 or 32"));
  EXPECT_TRUE(with({.load = static_cast<ew::load_method>(9)}).ends_with("load must be one of ew::load_method"));
  EXPECT_TRUE(with({.threads = 48}).starts_with("transform_reduce: policy{threads=48, vectors=1"));
  EXPECT_EQ(x.read(), (std::vector{1, 2}));
}

}  // namespace
}  // namespace test
