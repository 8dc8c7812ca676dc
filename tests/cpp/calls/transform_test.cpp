#include "harness/reference.hpp"

namespace test {
namespace {

constexpr i64 odd_size = 5003;

struct five_to_three {
  TEST_FN auto operator()(u8 a, i16 b, float c, float d, double e) const {
    return lib::make_tuple(a + b, c * d, e > c);
  }
};

TEST(Transform, TakesManyInputsAndOutputs) {
  const auto a = samples<u8>(odd_size, 1);
  const auto b = samples<i16>(odd_size, 2);
  const auto c = samples<bf16>(odd_size, 3);
  const auto d = samples<float>(odd_size, 4);
  const auto e = samples<double>(odd_size, 5);
  const buffer<i64> sum(odd_size);
  const buffer<f16> product(odd_size);
  const buffer<bool> greater(odd_size);
  ew::transform(target(), odd_size,
                ew::in(buffer<u8>(a).data(), buffer<i16>(b).data(), buffer<bf16>(c).data(), buffer<float>(d).data(),
                       buffer<double>(e).data()),
                ew::out(sum.data(), product.data(), greater.data()), five_to_three{});
  EXPECT_TRUE(same_bits(sum.read(), looped<i64>(std::plus{}, a, b)));
  EXPECT_TRUE(same_bits(product.read(), looped<f16>(std::multiplies{}, c, d)));
  EXPECT_TRUE(same_bits(greater.read(), looped<bool>(std::greater{}, e, c)));
}

struct weighted_sum {
  TEST_FN int operator()(auto... terms) const {
    int sum = 0;
    ((sum = 3 * (sum % 1000) + terms), ...);
    return sum;
  }
};

TEST(Transform, TakesMoreInputsThanTheSmallestTableHolds) {
  const auto x = samples<int>(odd_size);
  const buffer<int> in(x);
  const buffer<int> out(odd_size - 32);
  [&]<int... K>(std::integer_sequence<int, K...>) {
    ew::transform(target(), out.size(), ew::in(in.data() + K...), ew::out(out.data()), weighted_sum{});
    EXPECT_TRUE(same_bits(out.read(), generate(out.size(), [&](i64 i) { return weighted_sum{}(x[i + K]...); })));
  }(std::make_integer_sequence<int, 32>{});
}

TEST(Transform, SelectsByAnArrayOfConditions) {
  const auto a = samples<bf16>(odd_size, 1);
  const auto b = samples<bf16>(odd_size, 2);
  const auto pick = generate(odd_size, [](i64 i) { return scramble(i) % 2 == 0; });
  const buffer<bf16> out(odd_size);
  ew::transform(target(), odd_size, ew::in(buffer<bool>(pick).data(), buffer<bf16>(a).data(), buffer<bf16>(b).data()),
                ew::out(out.data()), ew::packed(ew::where));
  EXPECT_TRUE(same_bits(out.read(), generate(odd_size, [&](i64 i) { return pick[i] != 0 ? a[i] : b[i]; })));
}

struct swap_pair {
  TEST_FN auto operator()(float a, float b) const { return lib::make_pair(b, a); }
};

TEST(Transform, WorksInPlace) {
  const auto a = samples<float>(odd_size, 1);
  const auto b = samples<float>(odd_size, 2);
  const buffer<float> x(a);
  const buffer<float> y(b);
  ew::transform(target(), odd_size, ew::in(x.data(), y.data()), ew::out(x.data(), y.data()), swap_pair{});
  EXPECT_TRUE(same_bits(x.read(), b));
  EXPECT_TRUE(same_bits(y.read(), a));
}

TEST(Transform, TakesTheIndexAndNumbersAsInputs) {
  const buffer<double> out(odd_size + 1);
  ew::transform(target(), odd_size, ew::in(ew::index, 0.5, 7), ew::out(out.data() + 1), ew::fma);
  const auto got = out.read();
  EXPECT_TRUE(same_bits({got.begin() + 1, got.end()},
                        generate(odd_size, [](i64 i) { return static_cast<double>(i) * 0.5 + 7; })));
}

TEST(Transform, DoesNotRoundANumberToTheArraysType) {
  const auto x = every_value<bf16>();
  const buffer<bf16> out(x);
  ew::transform(target(), out.size(), ew::in(out.data(), 0.1F), ew::out(out.data()), ew::mul);
  EXPECT_TRUE(same_bits(out.read(), looped<bf16>([](float v) { return v * 0.1F; }, x)));
}

struct halve_if_positive {
  TEST_FN auto operator()(auto x) const { return ew::store_if(x > 0, x * 0.5F); }
};

struct optional_half {
  TEST_FN lib::optional<float> operator()(float x) const {
    if (x > 0) return x * 0.5F;
    return lib::nullopt;
  }
};

TEST(Transform, LeavesDeclinedElementsAlone) {
  auto x = samples<f16>(odd_size, 1);
  std::fill_n(x.begin() + 1000, 100, nearest<f16>(3));  // whole vectors that are kept
  const auto before = samples<f16>(odd_size, 2);
  const auto expected = looped<f16>([](float v, float old) { return v > 0 ? v / 2 : old; }, x, before);
  const auto result_of = [&](auto f) {
    const buffer<f16> out(before);
    ew::transform(target(), odd_size, ew::in(buffer<f16>(x).data()), ew::out(out.data()), f);
    return out.read();
  };
  EXPECT_TRUE(same_bits(result_of(halve_if_positive{}), expected));
  EXPECT_TRUE(same_bits(result_of(ew::packed(halve_if_positive{})), expected));
  EXPECT_TRUE(same_bits(result_of(optional_half{}), expected));
}

struct sort_by_sign {
  TEST_FN auto operator()(int x) const { return lib::make_tuple(ew::store_if(x < 0, x), ew::store_if(x > 0, x)); }
};

struct both_or_neither {
  TEST_FN auto operator()(int x) const { return ew::store_if(x < 0, lib::make_tuple(x, -x)); }
};

TEST(Transform, DeclinesEachOutputOrAllOfThem) {
  const auto x = samples<int>(odd_size);
  const buffer<int> in(x);
  const buffer<int> a(std::vector<int>(odd_size, 0));
  const buffer<int> b(std::vector<int>(odd_size, 0));
  ew::transform(target(), odd_size, ew::in(in.data()), ew::out(a.data(), b.data()), sort_by_sign{});
  EXPECT_TRUE(same_bits(a.read(), looped<int>([](int v) { return std::min(v, 0); }, x)));
  EXPECT_TRUE(same_bits(b.read(), looped<int>([](int v) { return std::max(v, 0); }, x)));
  ew::transform(target(), odd_size, ew::in(in.data()), ew::out(a.data(), b.data()), both_or_neither{});
  EXPECT_TRUE(same_bits(b.read(), looped<int>([](int v) { return std::abs(v); }, x)));
}

struct count_visits {
  int* visits;
  TEST_FN float operator()(i64 i, float x) const {
#if defined(__CUDA_ARCH__)
    atomicAdd(visits + i, 1);
#else
    ++visits[i];
#endif
    return x;
  }
};

TEST(Transform, CallsTheFunctorOnceForEachElement) {
  const buffer<bf16> x(odd_size + 8);
  const buffer<bf16> y(odd_size + 8);
  for (const i64 n : {i64{0}, i64{1}, i64{9}, odd_size}) {
    for (const int offset : {0, 3}) {
      const buffer<int> visits(std::vector<int>(odd_size + 64, 0));
      ew::transform(target(), n, ew::in(ew::index, x.data() + offset), ew::out(y.data() + 1),
                    count_visits{visits.data()});
      EXPECT_TRUE(same_bits(visits.read(), generate(visits.size(), [n](i64 i) { return i < n ? 1 : 0; })));
    }
  }
}

using complex64 = lib::complex<float>;

std::vector<complex64> complex_samples(i64 n, i64 seed) {
  return looped<complex64>([](float re, float im) { return complex64(re, im); }, samples<float>(n, seed),
                           samples<float>(n, seed + 1));
}

TEST(Transform, TakesComplexNumbers) {
  const auto a = complex_samples(odd_size, 1);
  const auto b = complex_samples(odd_size, 3);
  EXPECT_EQ(transformed<complex64>(ew::mul, a, b), looped<complex64>(std::multiplies{}, a, b));
}

TEST(Transform, ReadsOneArrayAtTwoOffsets) {
  auto z = complex_samples(odd_size + 1, 1);
  for (i64 i = 0; i < odd_size; i += 3) z[i + 1] = z[i];
  const buffer<complex64> in(z);
  const buffer<bool> equal(odd_size);
  ew::transform(target(), odd_size, ew::in(in.data(), in.data() + 1), ew::out(equal.data()), ew::eq);
  EXPECT_TRUE(same_bits(equal.read(), generate(odd_size, [&](i64 i) { return z[i] == z[i + 1]; })));
}

struct alignas(32) wide_record {
  int field[24];
};

TEST(Transform, CopiesElementsWiderThanAVector) {
  const auto records = generate(301, [](i64 i) {
    wide_record record{};
    for (int k = 0; k < 24; ++k) record.field[k] = static_cast<int>(scramble(24 * i + k));
    return record;
  });
  EXPECT_TRUE(same_bits(transformed<wide_record>(ew::identity, records), records));
}

}  // namespace
}  // namespace test
