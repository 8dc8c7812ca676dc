// Packed arithmetic: where it is the default it must not show, and where it is asked for it rounds at each step.
#include "harness/operands.hpp"
#include "harness/placements.hpp"

namespace test {
namespace {

template <class T>
class Packs : public testing::Test {
 protected:
  static inline const std::vector<T> x = every_value<T>(spread_rounds);
  static inline const std::vector<T> y = spread<T>(1);
  static inline const std::vector<T> z = spread<T>(5);

  static float rounded(long double value) { return wide(nearest<T>(value)); }

  template <class Out = T, class F, class Expected>
  static testing::AssertionResult binary(F f, Expected expected) {
    return same_bits(transformed<Out>(f, x, y), looped<Out>(expected, x, y));
  }

  template <class F, class Expected>
  static testing::AssertionResult unary(F f, Expected expected) {
    const auto all = every_value<T>();
    return same_bits(transformed<T>(f, all), looped<T>(expected, all));
  }
};
TYPED_TEST_SUITE(Packs, halves);

TYPED_TEST(Packs, DefaultArithmeticGivesTheBitsOfFloat) {
  EXPECT_TRUE(this->binary(ew::add, std::plus{}));
  EXPECT_TRUE(this->binary(ew::sub, std::minus{}));
  EXPECT_TRUE(this->binary(ew::mul, std::multiplies{}));
  EXPECT_TRUE(this->unary(ew::neg, std::negate{}));
  EXPECT_TRUE(this->unary(ew::abs, [](float v) { return std::fabs(v); }));
}

TYPED_TEST(Packs, DefaultExtremesGiveTheBitsOfFloat) {
  EXPECT_TRUE(this->binary(ew::minimum, ieee::minimum));
  EXPECT_TRUE(this->binary(ew::maximum, ieee::maximum));
  EXPECT_TRUE(this->binary(ew::fmin, ieee::minimum_number));
  EXPECT_TRUE(this->binary(ew::fmax, ieee::maximum_number));
  EXPECT_TRUE(this->unary(ew::relu, [](float v) { return ieee::maximum(v, 0); }));
  EXPECT_TRUE(same_bits(transformed<TypeParam>(ew::clamp, this->x, this->y, this->z),
                        looped<TypeParam>(ieee::clamp, this->x, this->y, this->z)));
}

TYPED_TEST(Packs, DefaultComparisonsAgreeWithFloat) {
  EXPECT_TRUE(this->template binary<bool>(ew::eq, std::equal_to{}));
  EXPECT_TRUE(this->template binary<bool>(ew::ne, std::not_equal_to{}));
  EXPECT_TRUE(this->template binary<bool>(ew::lt, std::less{}));
  EXPECT_TRUE(this->template binary<bool>(ew::le, std::less_equal{}));
  EXPECT_TRUE(this->template binary<bool>(ew::gt, std::greater{}));
  EXPECT_TRUE(this->template binary<bool>(ew::ge, std::greater_equal{}));
  EXPECT_TRUE(this->template binary<bool>(ew::logical_and, std::logical_and{}));
}

TYPED_TEST(Packs, AWiderOutputKeepsWhatPackingWouldRoundAway) {
  EXPECT_TRUE(this->template binary<float>(ew::add, std::plus{}));
}

TYPED_TEST(Packs, DefaultFmaRoundsToFloatFirst) {
  EXPECT_TRUE(same_bits(
      transformed<TypeParam>(ew::fma, this->x, this->y, this->z),
      looped<TypeParam>([](float a, float b, float c) { return std::fma(a, b, c); }, this->x, this->y, this->z)));
}

TYPED_TEST(Packs, PackedFmaRoundsOnce) {
  // A term that is far below the other counts only by its sign; raised to this floor, the sum is exact.
  const auto exact = [](long double a, long double b, long double c) {
    const auto raised = [](long double v, long double other) {
      const long double floor = std::isfinite(other) && other != 0 ? std::ldexp(1.0L, std::ilogb(other) - 36) : 0;
      return v != 0 && std::fabs(v) < floor ? std::copysign(floor, v) : v;
    };
    return raised(a * b, c) + raised(c, a * b);
  };
  EXPECT_TRUE(same_bits(transformed<TypeParam>(ew::packed(ew::fma), this->x, this->y, this->z),
                        looped<TypeParam>(exact, this->x, this->y, this->z)));
}

struct chain {
  TEST_FN auto operator()(auto a, auto b) const {
    auto sum = a * b + 0.1F;
    sum -= b;
    return ew::where(a > b && !(b == 0), -sum, sum / 3);
  }
};

TYPED_TEST(Packs, PackedCodeRoundsAfterEachOperation) {
  const auto expected = [r = &this->rounded](float a, float b) {
    const float sum = r(r(r(a * b) + r(0.1F)) - b);
    return a > b && b != 0 ? -sum : sum / 3;
  };
  EXPECT_TRUE(this->binary(ew::packed(chain{}), expected));

  // Heads and tails, which have no neighbour to share a register with.
  check_placements<call::one_by_one>(target(), every_placement(3, 8), types<TypeParam, TypeParam>{}, types<TypeParam>{},
                                     ew::packed(chain{}), expected);
}

struct root_plus_one {
  TEST_FN auto operator()(auto v) const { return ew::sqrt(v) + 1; }
};

TYPED_TEST(Packs, FunctionsWithoutAnInstructionGoLaneByLane) {
  EXPECT_TRUE(
      this->unary(ew::packed(root_plus_one{}), [](float v) { return Packs<TypeParam>::rounded(std::sqrt(v)) + 1; }));
}

struct multiply_add {
  TEST_FN auto operator()(auto a, auto b) const { return ew::maximum(a * b + a, b); }
};

TEST(PacksOfOtherTypes, ComputeInTheirCommonType) {
  const auto expected = [](double a, double b) { return ieee::maximum(a * b + a, b); };
  const auto a = samples<float>(1001, 1);
  EXPECT_TRUE(same_bits(transformed<float>(ew::packed(multiply_add{}), a, samples<bf16>(1001, 2)),
                        looped<float>(expected, a, samples<bf16>(1001, 2))));
  const auto b = samples<i8>(1001, 3);
  EXPECT_TRUE(same_bits(transformed<int>(ew::packed(multiply_add{}), b, b), looped<int>(expected, b, b)));
}

}  // namespace
}  // namespace test
