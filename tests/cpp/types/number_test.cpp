#include "harness/reference.hpp"

namespace test {
namespace {

template <class T>
class Conversion : public testing::Test {};
TYPED_TEST_SUITE(Conversion, halves);

/// Every T, every tie between two, and the Wide numbers on either side of each.
template <class T, class Wide>
std::vector<Wide> values_and_ties() {
  std::vector<Wide> all{inf, -inf, nan, 1e-45F, std::numeric_limits<Wide>::max(), std::numeric_limits<Wide>::min()};
  for (int bits = 0; bits < format<T>::infinity; ++bits) {
    const double value = wide(from_bits<T>(bits));
    const int inner = std::min(bits, format<T>::infinity - 2);
    const double gap = double{wide(from_bits<T>(inner + 1))} - wide(from_bits<T>(inner));
    for (const double exact : {value, -value, value + gap / 2, -value - gap / 2}) {
      const auto x = static_cast<Wide>(exact);
      all.insert(all.end(), {x, std::nextafter(x, Wide{inf}), std::nextafter(x, Wide{-inf})});
    }
  }
  return all;
}

TYPED_TEST(Conversion, WidensExactly) {
  const auto x = every_value<TypeParam>();
  EXPECT_TRUE(same_bits(transformed<float>(ew::identity, x), looped<float>(std::identity{}, x)));
}

TYPED_TEST(Conversion, RoundsOnceToNearestEven) {
  const auto singles = values_and_ties<TypeParam, float>();
  const auto doubles = values_and_ties<TypeParam, double>();
  EXPECT_TRUE(same_bits(transformed<TypeParam>(ew::identity, singles), looped<TypeParam>(std::identity{}, singles)));
  EXPECT_TRUE(same_bits(transformed<TypeParam>(ew::identity, doubles), looped<TypeParam>(std::identity{}, doubles)));

  constexpr i64 tie = (1LL << 60) + (1LL << 52);
  const std::vector<i64> whole{0, -257, 2049, 65'519, 65'520, tie - 1, tie, tie + 1, -tie - 1, INT64_MIN, INT64_MAX};
  EXPECT_TRUE(same_bits(transformed<TypeParam>(ew::identity, whole), looped<TypeParam>(std::identity{}, whole)));
}

#if defined(__CUDACC__)
TYPED_TEST(Conversion, TheReferenceAgreesWithCuda) {
  for (const float x : values_and_ties<TypeParam, float>()) {
    ASSERT_EQ(ulps_between(nearest<TypeParam>(x), TypeParam(x)), 0) << x;
    ASSERT_EQ(ulps_between(wide(TypeParam(x)), static_cast<float>(TypeParam(x))), 0) << x;
  }
}
#endif

TEST(ConversionToInteger, TruncatesAndSaturates) {
  const std::vector<float> x{1.9F, -1.9F, 3e9F, -3e9F, inf, nan, 1e30F};
  EXPECT_EQ(transformed<int>(ew::identity, x), (std::vector{1, -1, INT32_MAX, INT32_MIN, INT32_MAX, 0, INT32_MAX}));
  EXPECT_EQ(transformed<i64>(ew::identity, x),
            (std::vector<i64>{1, -1, 3'000'000'000, -3'000'000'000, INT64_MAX, INT64_MIN, INT64_MAX}));
  EXPECT_EQ(transformed<int>(ew::identity, std::vector<double>{-2.5, 1e300, nan}),
            (std::vector{-2, INT32_MAX, INT32_MIN}));
}

TEST(Promotion, FollowsTheHighestCategoryAndTheWidestArgument) {
  testing::StaticAssertTypeEq<decltype(ew::add(i8{}, u8{})), int>();
  testing::StaticAssertTypeEq<decltype(ew::add(f16{}, bf16{})), float>();
  testing::StaticAssertTypeEq<decltype(ew::add(i64{}, 1.0F)), float>();
  testing::StaticAssertTypeEq<decltype(ew::add(lib::complex<float>{}, 1.0F)), lib::complex<float>>();
  EXPECT_TRUE(ew::lt(-1, 1U));
  EXPECT_EQ(ew::maximum(-1, 1U), 1);
  EXPECT_EQ(ew::div(1, 2), 0.5F);
  EXPECT_EQ(ew::where(false, 1, 2.5), 2.5);
}

}  // namespace
}  // namespace test
