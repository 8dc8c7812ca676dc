// arithmetic.hpp, comparison.hpp and complex.hpp, on 32-bit and wider values.
#include <complex>

#include "harness/operands.hpp"

namespace test {
namespace {

template <class T>
std::vector<T> corner_grid(int argument) {
  const auto corners = values_of<T>({0, -0.0, 1, -1, 2.5, 1e-45, inf, -inf, nan});
  const int repeats = argument == 0 ? 1 : (argument == 1 ? 9 : 81);
  return generate(729, [&](i64 i) { return corners[i / repeats % 9]; });
}

struct extremes {
  TEST_FN auto operator()(auto x, auto y, auto z) const {
    return lib::make_tuple(ew::minimum(x, y), ew::maximum(x, y), ew::fmin(x, y), ew::fmax(x, y), ew::clamp(x, y, z));
  }
};

template <class T>
void check_extremes() {
  const auto x = corner_grid<T>(0);
  const auto y = corner_grid<T>(1);
  const auto z = corner_grid<T>(2);
  const buffer<T> out[] = {buffer<T>(729), buffer<T>(729), buffer<T>(729), buffer<T>(729), buffer<T>(729)};
  ew::transform(target(), 729, ew::in(buffer<T>(x).data(), buffer<T>(y).data(), buffer<T>(z).data()),
                ew::out(out[0].data(), out[1].data(), out[2].data(), out[3].data(), out[4].data()), extremes{});
  EXPECT_TRUE(same_bits(out[0].read(), looped<T>(ieee::minimum, x, y)));
  EXPECT_TRUE(same_bits(out[1].read(), looped<T>(ieee::maximum, x, y)));
  EXPECT_TRUE(same_bits(out[2].read(), looped<T>(ieee::minimum_number, x, y)));
  EXPECT_TRUE(same_bits(out[3].read(), looped<T>(ieee::maximum_number, x, y)));
  EXPECT_TRUE(same_bits(out[4].read(), looped<T>(ieee::clamp, x, y, z)));
}

TEST(Comparison, ExtremesFollowTheRulesForNanAndZeros) {
  check_extremes<float>();
  check_extremes<double>();
}

TEST(Comparison, ClampKeepsAnyNanAndPrefersTheUpperBound) {
  using v = std::vector<float>;
  EXPECT_TRUE(same_bits(transformed<float>(ew::clamp, v{nan, 1, 1, 1, 9}, v{0, nan, 0, 5, 0}, v{2, 2, nan, 3, 2}),
                        v{nan, nan, nan, 3, 2}));
}

TEST(Comparison, SignFinitenessAndLogic) {
  const std::vector<float> x{-inf, -2, -0.0F, 1e-45F, nan};
  EXPECT_EQ(transformed<float>(ew::sign, x), (std::vector<float>{-1, -1, 0, 1, 0}));
  EXPECT_EQ(transformed<bool>(ew::isfinite, x), (std::vector<u8>{0, 1, 1, 1, 0}));
  EXPECT_EQ(transformed<bool>(ew::logical_not, x), (std::vector<u8>{0, 0, 1, 0, 0}));
}

TEST(Arithmetic, IntegersWrap) {
  using v = std::vector<int>;
  EXPECT_EQ(transformed<int>(ew::add, v{INT32_MAX}, v{1}), v{INT32_MIN});
  EXPECT_EQ(transformed<int>(ew::abs, v{INT32_MIN, -3}), (v{INT32_MIN, 3}));
  EXPECT_EQ(transformed<int>(ew::pow, v{3, -2, 0, 2, -1, -1, 1, 2}, v{19, 5, 0, -1, -3, -4, -9, 32}),
            (v{1'162'261'467, -32, 1, 0, -1, 1, 1, 0}));
}

TEST(Arithmetic, DivisionRootsAndFmaAreCorrectlyRounded) {
  const auto a = random_floats(100'000, 1);
  const auto b = random_floats(100'000, 2);
  const auto minus_product = looped<float>([](float x, float y) { return -x * y; }, a, b);
  EXPECT_TRUE(same_bits(transformed<float>(ew::div, a, b), looped<float>(std::divides<double>{}, a, b)));
  EXPECT_TRUE(same_bits(transformed<float>(ew::reciprocal, a), looped<float>([](double x) { return 1 / x; }, a)));
  EXPECT_TRUE(same_bits(transformed<float>(ew::sqrt, a), looped<float>([](double x) { return std::sqrt(x); }, a)));
  EXPECT_TRUE(same_bits(transformed<float>(ew::fma, a, b, minus_product),
                        looped<float>([](double x, double y, double z) { return x * y + z; }, a, b, minus_product)));
}

TEST(Arithmetic, PowIsWithinFourUlps) {
  const auto base = looped<float>([](float x) { return std::isnan(x) ? nan : x; }, random_floats(100'000, 1));
  const auto exponent = looped<float>([](float x) { return x / 32; }, samples<float>(100'000));
  const auto got = transformed<float>(ew::pow, base, exponent);
  const auto exact = looped<float>([](double x, double y) { return std::pow(x, y); }, base, exponent);
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_LE(ulps_between(got[i], exact[i]), 4) << base[i] << ' ' << exponent[i];
}

TEST(Arithmetic, LerpIsExactAtBothEnds) {
  using v = std::vector<float>;
  EXPECT_EQ(transformed<float>(ew::lerp, v{1e8F, 1e8F, 2, 2, 2}, v{0.1F, 0.1F, 6, 6, 6}, v{0, 1, 0.25F, 0.75F, -2}),
            (v{1e8F, 0.1F, 3, 5, -6}));
}

TEST(Complex, DivisionAndRootsKeepTheirRange) {
  using complex = lib::complex<float>;
  const auto exact = [](complex z) { return std::complex<double>(z.real(), z.imag()); };
  for (const float scale : {1e-36F, 1.0F, 1e30F, 6e36F}) {
    const auto scaled = [scale](float re, float im) { return complex(re * scale, (im + 0.5F) * scale); };
    const auto a = looped<complex>(scaled, samples<float>(2000, 1), samples<float>(2000, 2));
    const auto b = looped<complex>(scaled, samples<float>(2000, 3), samples<float>(2000, 4));
    const auto quotients = transformed<complex>(ew::div, a, b);
    const auto roots = transformed<complex>(ew::sqrt, a);
    for (std::size_t i = 0; i < a.size(); ++i) {
      ASSERT_LT(std::abs(exact(quotients[i]) / (exact(a[i]) / exact(b[i])) - 1.0), 4e-7) << exact(a[i]) << exact(b[i]);
      ASSERT_LT(std::abs(exact(roots[i]) / std::sqrt(exact(a[i])) - 1.0), 4e-7) << exact(a[i]);
    }
  }
}

}  // namespace
}  // namespace test
