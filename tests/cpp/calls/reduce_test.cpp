#include <numeric>

#include "harness/placements.hpp"

namespace test {
namespace {

template <class Result, class T, class Reducer, class... Map>
Result reduced(const std::vector<T>& values, Reducer reducer, Map... map) {
  const buffer<T> in(values);
  const buffer<Result> result(1);
  ew::transform_reduce(target(), in.size(), ew::in(in.data()), result.data(), reducer, map...);
  return result.read()[0];
}

template <class T>
long double exact_norm(const std::vector<T>& values, long double p) {
  long double sum = 0;
  for (const T& x : values) sum += std::pow(std::fabs(static_cast<long double>(wide(x))), p);
  return std::pow(sum, 1 / p);
}

using floats = std::vector<float>;

TEST(Reduce, SumsAnyLength) {
  for (const i64 n : {0, 1, 31, 33, 1000, 65'537, 3'000'001}) {
    const auto x = samples<bf16>(n);
    EXPECT_EQ(reduced<float>(x, ew::add),
              std::accumulate(x.begin(), x.end(), 0.0, [](double sum, bf16 v) { return sum + wide(v); }));
  }
}

TEST(Reduce, AccumulatesInFloatOrWider) {
  EXPECT_EQ(wide(reduced<bf16>(std::vector(1 << 20, nearest<bf16>(1)), ew::add)), 1 << 20);
  EXPECT_EQ(reduced<i64>(std::vector(5000, 2'000'000'000), ew::add), 10'000'000'000'000);
  EXPECT_EQ(reduced<float>(std::vector<double>{1e12 + 1, -1e12}, ew::add), 1);
  EXPECT_NEAR(reduced<float>(floats(20'000'000, 0.1F), ew::add) / (2e7 * 0.1F), 1, 1e-6);
}

TEST(Reduce, AccumulatesPackedOnlyWhenAsked) {
  EXPECT_EQ(reduced<float>(values_of<bf16>({256, 1}), ew::add), 257);
  EXPECT_EQ(reduced<float>(values_of<bf16>({256, 1}), ew::packed(ew::add)), 256);
  auto sparse = std::vector(100'001, nearest<bf16>(0));
  for (i64 i = 0; i <= 100'000; i += 500) sparse[i] = nearest<bf16>(1);
  EXPECT_EQ(reduced<float>(sparse, ew::packed(ew::add)), 201);
}

TEST(Reduce, TheIdentityNeverShows) {
  EXPECT_EQ(reduced<float>(floats{-5}, ew::maximum), -5);
  EXPECT_EQ(reduced<float>(floats(65'537, -1), ew::maximum), -1);
  EXPECT_EQ(reduced<float>(floats(3, -inf), ew::maximum), -inf);
  EXPECT_EQ(reduced<float>(std::vector(65'537, nearest<f16>(3)), ew::minimum), 3);
  EXPECT_EQ(reduced<i8>(std::vector<i8>(999, -128), ew::maximum), -128);
}

TEST(Reduce, AnEmptyArrayGivesTheIdentity) {
  EXPECT_EQ(reduced<float>(floats{}, ew::maximum), -inf);
  EXPECT_EQ(reduced<float>(std::vector<f16>{}, ew::minimum), inf);
  EXPECT_EQ(reduced<i8>(std::vector<i8>{}, ew::maximum), -128);
  EXPECT_EQ(reduced<i16>(std::vector<i16>{}, ew::minimum), 32767);
  EXPECT_EQ(reduced<float>(floats{}, ew::mul), 1);
  EXPECT_EQ(reduced<float>(floats{}, ew::norm(2)), 0);
  EXPECT_EQ(reduced<float>(floats{}, ew::norm(3)), 0);
  EXPECT_FALSE(reduced<bool>(floats{}, ew::any));
  EXPECT_TRUE(reduced<bool>(floats{}, ew::all));
}

TEST(Reduce, FindsOneOddElementWhereverItIs) {
  constexpr i64 n = 20'011;
  for (const i64 at : {i64{0}, i64{1}, i64{4096}, n - 9, n - 1}) {
    floats x(n, 1);
    x[at] = nan;
    EXPECT_TRUE(std::isnan(reduced<float>(x, ew::maximum)));
    EXPECT_TRUE(std::isnan(reduced<float>(looped<f16>(std::identity{}, x), ew::minimum)));
    for (const double p : {1.0, 2.0, 3.0, -1.0, 0.5, double{inf}, -double{inf}}) {
      EXPECT_TRUE(std::isnan(reduced<float>(x, ew::norm(p)))) << p;
    }
    x[at] = -inf;
    for (const double p : {1.0, 2.0, 3.0, 0.5, double{inf}}) EXPECT_EQ(reduced<float>(x, ew::norm(p)), inf) << p;
    x[at] = 0;
    EXPECT_FALSE(reduced<bool>(x, ew::all));
    EXPECT_EQ(reduced<float>(x, ew::mul), 0);
    EXPECT_EQ(reduced<float>(x, ew::norm(-2)), 0);
    EXPECT_EQ(reduced<float>(x, ew::norm(0)), n - 1);
    x.assign(n, 0);
    x[at] = 1e-45F;
    EXPECT_TRUE(reduced<bool>(x, ew::any));
    EXPECT_EQ(reduced<float>(x, ew::norm(2)), 1e-45F);
  }
}

TEST(Reduce, NormsKeepTheirRange) {
  EXPECT_FLOAT_EQ(reduced<float>(floats{3e30F, 4e30F}, ew::norm(2)), 5e30F);
  EXPECT_FLOAT_EQ(reduced<float>(floats{3e-30F, 4e-30F}, ew::norm(2)), 5e-30F);
  EXPECT_DOUBLE_EQ(reduced<double>(std::vector{3e300, 4e300}, ew::norm(2)), 5e300);
  EXPECT_DOUBLE_EQ(reduced<double>(std::vector{3e-300, 4e-300}, ew::norm(2)), 5e-300);
  EXPECT_FLOAT_EQ(reduced<float>(values_of<f16>({60'000, 60'000}), ew::norm(2)), 60'000 * std::sqrt(2.0F));
  EXPECT_TRUE(std::isnan(reduced<float>(floats{1, nan, 3}, ew::norm(inf))));
}

TEST(Reduce, NormsOfEveryOrderAreAccurateAtEveryScale) {
  for (int exponent = -120; exponent <= 100; exponent += 5) {
    const auto x = generate(3001, [&](i64 i) {
      const float size =
          std::ldexp(1 + static_cast<float>(scramble(i) % 1000) / 1000, exponent + static_cast<int>(i / 400));
      return i % 2 == 0 ? size : -size;
    });
    for (const double p : {1.0, 2.0, 3.0, 1.5, 40.0, -3.0}) {
      EXPECT_NEAR(static_cast<double>(reduced<float>(x, ew::norm(p)) / exact_norm(x, p)), 1, 1e-6)
          << "order " << p << ", scale 2^" << exponent;
    }
    const auto sizes = looped<float>([](float v) { return std::fabs(v); }, x);
    EXPECT_EQ(reduced<float>(x, ew::norm(inf)), std::ranges::max(sizes));
    EXPECT_EQ(reduced<float>(x, ew::norm(-inf)), std::ranges::min(sizes));
  }
  const floats far_apart{1e-38F, 1e30F, 0, 1};
  EXPECT_NEAR(static_cast<double>(reduced<float>(far_apart, ew::norm(0.0625)) / exact_norm(far_apart, 0.0625)), 1,
              1e-5);
}

TEST(Reduce, TakesComplexNumbers) {
  using complex = lib::complex<float>;
  const std::vector<complex> z(2500, {3, -4});
  EXPECT_EQ(reduced<complex>(z, ew::add), complex(7500, -10'000));
  EXPECT_FLOAT_EQ(reduced<float>(z, ew::norm(2)), 250);
  EXPECT_FLOAT_EQ(reduced<float>(z, ew::norm(1)), 12'500);
}

struct square_exactly {
  TEST_FN i64 operator()(int x) const { return i64{x} * x; }
};

struct only_positive {
  TEST_FN auto operator()(float x) const { return ew::store_if(x > 0, x); }
};

TEST(Reduce, MapsFirst) {
  EXPECT_EQ(reduced<float>(values_of<bf16>({1, -9, 3}), ew::maximum, ew::abs), 9);
  EXPECT_EQ(reduced<int>(std::vector{65'536, 3, 50'000}, ew::minimum, square_exactly{}), 9);
  EXPECT_EQ(reduced<float>(samples<float>(5000), ew::minimum, only_positive{}), 1);
}

struct square {
  TEST_FN auto operator()(auto x) const { return x * x; }
};

TEST(Reduce, APackedMapRoundsItsTermsButNotTheirSum) {
  const std::vector x(1001, nearest<bf16>(17));
  EXPECT_EQ(reduced<float>(x, ew::add, ew::packed(square{})), 1001 * 288);
}

struct brightest {
  TEST_FN rgb8 operator()(rgb8 a, rgb8 b) const {
    return {a.r > b.r ? a.r : b.r, a.g > b.g ? a.g : b.g, a.b > b.b ? a.b : b.b};
  }
};

TEST(Reduce, AccumulatesInAStructOfThreeBytes) {
  std::vector<rgb8> pixels(50'001, {1, 2, 3});
  pixels[0].r = 10;
  pixels[25'000].g = 20;
  pixels[50'000].b = 30;
  EXPECT_TRUE(same_bits<rgb8>({reduced<rgb8>(pixels, ew::reducer(brightest{}, rgb8{}))}, {{10, 20, 30}}));
}

struct peak {
  float value;
  i64 at;
};

struct locate {
  TEST_FN peak operator()(float x, i64 i) const { return {x, i}; }
};

struct first_highest {
  TEST_FN peak operator()(peak a, peak b) const {
    return a.value > b.value || (a.value == b.value && a.at < b.at) ? a : b;
  }
};

struct position {
  TEST_FN i64 operator()(peak p) const { return p.at; }
};

TEST(Reduce, TakesTheUsersReducer) {
  auto x = samples<float>(100'000);
  x[77'777] = x[88'888] = 99;
  const buffer<float> in(x);
  const buffer<i64> at(1);
  ew::transform_reduce(target(), in.size(), ew::in(in.data(), ew::index), at.data(),
                       ew::reducer(first_highest{}, peak{-inf, -1}, position{}), locate{});
  EXPECT_EQ(at.read()[0], 77'777);
  EXPECT_EQ(reduced<float>(floats{0x1p30F, 1, -0x1p30F}, ew::reducer(ew::add, 0.0)), 1);
}

TEST(Reduce, GivesTheSameBitsOnEveryRun) {
  const buffer<float> x(generate(2'000'003, [](i64 i) { return std::sin(static_cast<float>(i)) * 1e3F; }));
  const buffer<float> sums(10);
  for (i64 run = 0; run < sums.size(); ++run) {
    ew::transform_reduce(target(), x.size(), ew::in(x.data()), sums.data() + run, ew::add);
  }
  EXPECT_TRUE(same_bits(sums.read(), floats(10, sums.read()[0])));
}

TEST(ReduceEach, GivesOneValueAnItemOrOneInAll) {
  for (const i64 count : {1, 2, 90, 700, 5000}) {
    const auto items = generate(count, [](i64 k) {
      return placement{k % 7 == 3 ? 0 : scramble(k) % (k == 1 ? 900'000 : 300), {static_cast<int>(k % 5)}};
    });
    const strip<f16> x(items, 0);
    const auto sizes = generate(count, [&](i64 k) { return items[k].size; });
    floats largest(count, -inf);
    double squares = 0;
    for (i64 k = 0; k < count; ++k) {
      for (i64 i = 0; i < sizes[k]; ++i) {
        const float v = wide(x.host[x.starts[k] + i]);
        largest[k] = std::max(largest[k], std::fabs(v));
        squares += v * v;
      }
    }
    const buffer<float> each(count);
    const buffer<float> total(1);
    ew::transform_reduce_each(target(), sizes, ew::in(x.views), each.data(), ew::maximum, ew::abs);
    ew::transform_reduce_each(target(), sizes, ew::in(x.views), ew::total(total.data()), ew::norm(2));
    EXPECT_TRUE(same_bits(each.read(), largest));
    EXPECT_FLOAT_EQ(total.read()[0], static_cast<float>(std::sqrt(squares)));
  }
}

/// A thread for each result, in tables with prefix sums and without, and in more than one of them.
TEST(ReduceEach, SumsVeryManyShortItems) {
  for (const auto& [count, longest] : {std::pair{511, 9}, {513, 9}, {577, 3000}, {9000, 3000}, {70'000, 9}}) {
    const int shortest = longest < 100 ? 1 : 0;
    const auto sizes = generate(
        count, [&, longest = longest](i64 k) { return i64{shortest + scramble(k) % (k % 16 == 0 ? longest : 9)}; });
    const buffer<int> values(generate(count + longest, [](i64 i) { return static_cast<int>(i); }));
    const buffer<i64> sums(host_vector<i64>(count + 1, -1));
    ew::transform_reduce_each(target(), sizes, ew::in(generate(count, [&](i64 k) { return values.data() + k; })),
                              sums.data(), ew::add);
    const auto wanted = [&](i64 k) { return k == std::ssize(sizes) ? -1 : sizes[k] * (2 * k + sizes[k] - 1) / 2; };
    EXPECT_EQ(sums.read(), generate(count + 1, wanted)) << count;
  }
}

TEST(ReduceEach, AnEmptyListTotalsToTheIdentity) {
  const buffer<float> total(1);
  ew::transform_reduce_each(target(), std::vector<i64>{}, ew::in(std::vector<f16*>{}), ew::total(total.data()),
                            ew::norm(2));
  EXPECT_EQ(total.read()[0], 0);
}

}  // namespace
}  // namespace test
