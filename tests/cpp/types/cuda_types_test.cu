// The built-in functions and reducers on the other types that CUDA programs have. The host's compiler builds this file
// too. compile/check_refusals.cmake has the combinations that are refused.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "harness/reference.hpp"

namespace test {
namespace {

using i128 = __int128_t;
using u128 = __uint128_t;
enum plain_enum : int { plain_zero };
enum class scoped_enum : i64 { zero };

// Each row has a call, and its value from the C library in double.
// clang-format off
#define NUMBER_ROWS(ROW)                                                                                               \
  ROW(ew::add(a, b), a + b) ROW(ew::sub(a, b), a - b) ROW(ew::mul(a, b), (a) * b) ROW(ew::div(a, b), a / b)            \
  ROW(ew::reciprocal(a), 1 / a) ROW(ew::neg(a), -a) ROW(ew::abs(a), std::fabs(a)) ROW(ew::fma(a, b, a), (a) * b + a)   \
  ROW(ew::sqrt(a), std::sqrt(a)) ROW(ew::pow(a, 2), (a) * a) ROW(ew::lerp(a, b, 0.25F), a + (b - a) / 4)               \
  ROW(ew::maximum(a, b), std::max(a, b)) ROW(ew::minimum(a, b), std::min(a, b)) ROW(ew::fmax(a, b), std::max(a, b))    \
  ROW(ew::fmin(a, b), std::min(a, b)) ROW(ew::clamp(a, 1, 3), std::clamp(a, 1.0, 3.0))                                 \
  ROW(ew::relu(a), std::max(a, 0.0)) ROW(ew::sign(a), (a > 0) - (a < 0)) ROW(ew::where(false, a, b), b)                \
  ROW(ew::ceil(a), std::ceil(a)) ROW(ew::floor(a), std::floor(a)) ROW(ew::round(a), std::rint(a))                      \
  ROW(ew::trunc(a), std::trunc(a)) ROW(ew::frac(a), a - std::trunc(a)) ROW(ew::rsqrt(a), 1 / std::sqrt(a))             \
  ROW(ew::acos(a), std::acos(a)) ROW(ew::asin(a), std::asin(a)) ROW(ew::atan(a), std::atan(a))                         \
  ROW(ew::cos(a), std::cos(a)) ROW(ew::sin(a), std::sin(a)) ROW(ew::tan(a), std::tan(a))                               \
  ROW(ew::cosh(a), std::cosh(a)) ROW(ew::sinh(a), std::sinh(a)) ROW(ew::tanh(a), std::tanh(a))                         \
  ROW(ew::erf(a), std::erf(a)) ROW(ew::erfc(a), std::erfc(a)) ROW(ew::exp(a), std::exp(a))                             \
  ROW(ew::expm1(a), std::expm1(a)) ROW(ew::lgamma(a), std::lgamma(a)) ROW(ew::log(a), std::log(a))                     \
  ROW(ew::log10(a), std::log10(a)) ROW(ew::log1p(a), std::log1p(a)) ROW(ew::log2(a), std::log2(a))                     \
  ROW(ew::sigmoid(a), 1 / (1 + std::exp(-a))) ROW(ew::gelu(a), (a) * std::erfc(-a / std::sqrt(2)) / 2)                 \
  ROW(ew::eq(a, b), a == b) ROW(ew::ne(a, b), a != b)
#define TRUTH_ROWS(ROW)                                                                                                \
  ROW(ew::lt(a, b), a < b) ROW(ew::le(a, b), a <= b) ROW(ew::gt(a, b), a > b) ROW(ew::ge(a, b), a >= b)                \
  ROW(ew::isfinite(a), true) ROW(ew::logical_not(a), a == 0) ROW(ew::logical_and(a, b), a != 0 && b != 0)              \
  ROW(ew::logical_or(a, b), a != 0 || b != 0) ROW(ew::where(a, b, 0.5F), a != 0 ? b : 0.5)
// clang-format on

template <class T>
concept pair = std::is_same_v<T, __half2> || std::is_same_v<T, __nv_bfloat162>;

/// A pair has the value in its second lane.
template <class T>
T element(double x) {
  if constexpr (pair<T>) {
    return {static_cast<decltype(T::x)>(5.0F), static_cast<decltype(T::x)>(x)};
  } else if constexpr (std::is_class_v<T>) {
    return static_cast<T>(x);
  } else {
    return static_cast<T>(static_cast<i64>(x));
  }
}

/// An unsigned result that has wrapped reads as the negative number that it stands for.
template <class T>
TEST_FN double read_back(T x) {
  if constexpr (pair<T>) {
    return static_cast<float>(x.y);
  } else if constexpr (std::is_same_v<T, u32> || std::is_same_v<T, u64> || std::is_same_v<T, u128>) {
    return static_cast<int>(x);
  } else {
    return static_cast<double>(x);
  }
}

struct row_number {
  template <class T>
  TEST_FN double operator()(T a, T b, int row) const {
#define CALL(call, value) \
  if (row-- == 0) return read_back(call);
    NUMBER_ROWS(CALL)
    if constexpr (!pair<T>) {
      TRUTH_ROWS(CALL)
    }
#undef CALL
    return 0;
  }
};

template <class T>
void check_every_function(const std::vector<double>& values) {
  std::vector<T> first;
  std::vector<T> second;
  std::vector<int> rows;
  std::vector<std::pair<std::string, double>> expected;
  for (const double a : values) {
    for (const double b : values) {
      int row = 0;
      const auto expect = [&](const std::string& call, double value) {
        first.push_back(element<T>(a));
        second.push_back(element<T>(b));
        rows.push_back(row++);
        expected.emplace_back(call + " of " + std::to_string(a) + ", " + std::to_string(b), value);
      };
#define EXPECT(call, value) expect(#call, value);
      NUMBER_ROWS(EXPECT)
      if constexpr (!pair<T>) {
        TRUTH_ROWS(EXPECT)
      }
#undef EXPECT
    }
  }
  const auto got = transformed<double>(row_number{}, first, second, rows);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto& [call, value] = expected[i];
    if (got[i] == value || (std::isnan(got[i]) && std::isnan(value))) continue;
    const double rounding = std::is_same_v<T, __half2> ? 0x1p-11 : pair<T> ? 0x1p-8 : 0x1p-19;
    ASSERT_NEAR(got[i], value, std::fabs(value) * rounding + (pair<T> ? 0x1p-25 : 0)) << call;
  }
}

#undef NUMBER_ROWS
#undef TRUTH_ROWS

const std::vector<double> fractions{-3, -0.75, 0, 0.5, 1.5, 7};
const std::vector<double> signed_values{-3, -1, 0, 2, 7};
const std::vector<double> unsigned_values{0, 1, 2, 7};

TEST(EveryFunction, TakesFp8) {
  check_every_function<__nv_fp8_e4m3>(fractions);
  check_every_function<__nv_fp8_e5m2>(fractions);
}

TEST(EveryFunction, TakesPairsLaneByLane) {
  check_every_function<__half2>(fractions);
  check_every_function<__nv_bfloat162>(fractions);
}

TEST(EveryFunction, TakesWideAndUnsignedIntegers) {
  check_every_function<i128>(signed_values);
  check_every_function<u128>(unsigned_values);
  check_every_function<u64>(unsigned_values);
  check_every_function<char16_t>(unsigned_values);
}

TEST(EveryFunction, TakesEnums) {
  check_every_function<plain_enum>(signed_values);
  check_every_function<scoped_enum>(signed_values);
}

template <class Result, class T, class Reducer, class... Map>
Result total_of(const std::vector<T>& values, Reducer reducer, Map... map) {
  const buffer<T> in(values);
  const buffer<Result> result(1);
  ew::transform_reduce(target(), in.size(), ew::in(in.data()), result.data(), reducer, map...);
  return static_cast<Result>(result.read()[0]);
}

template <class T>
std::vector<T> elements(const std::vector<double>& values) {
  return generate(std::ssize(values), [&](i64 i) { return element<T>(values[i]); });
}

TEST(Fp8, IsReducedAsFloat) {
  const auto x = elements<__nv_fp8_e4m3>({1, -448, 2});
  EXPECT_EQ(total_of<float>(x, ew::maximum, ew::abs), 448);
  EXPECT_EQ(static_cast<float>(total_of<__nv_fp8_e4m3>(x, ew::minimum)), -448);
  EXPECT_EQ(total_of<int>(elements<__nv_fp8_e5m2>({0.75, 0.75, 1.5}), ew::add), 3);
  EXPECT_EQ(total_of<float>(elements<__nv_fp8_e4m3>({3, -4}), ew::norm(2)), 5);
  EXPECT_FALSE(total_of<bool>(elements<__nv_fp8_e4m3>({3, -0.0}), ew::all));
}

TEST(Pairs, HaveAnExtremeInEachLane) {
  const std::vector<__half2> x{{1.0F, -8.0F}, {-4.0F, 2.0F}, {3.0F, 0.5F}};
  const auto largest = total_of<__half2>(x, ew::reducer(ew::maximum, __half2{0.0F, 0.0F}), ew::abs);
  EXPECT_EQ(static_cast<float>(largest.x), 4);
  EXPECT_EQ(static_cast<float>(largest.y), 8);
}

TEST(WideIntegers, KeepAllTheirBits) {
  constexpr i128 big = (i128{1} << 100) + 1;
  EXPECT_TRUE(transformed<i128>(ew::abs, std::vector{-big, big}) == std::vector(2, big));
  EXPECT_TRUE(transformed<i128>(ew::pow, std::vector<i128>{-2}, std::vector{101})[0] == 2 - 2 * big);
  EXPECT_TRUE(total_of<i128>(std::vector(4096, 1LL << 62), ew::add) == i128{1} << 74);
  EXPECT_TRUE(total_of<i128>(std::vector{-big, -2 * big}, ew::maximum) == -big);
  EXPECT_EQ(total_of<i64>(std::vector<i128>{big, -7}, ew::minimum, ew::abs), 7);
  EXPECT_EQ(total_of<float>(std::vector{3 * big, -4 * big}, ew::norm(2)), 5 * 0x1p100F);
  const std::vector<u128> saturated{0, u128{1} << 127, ~u128{0}};
  EXPECT_TRUE(transformed<u128>(ew::identity, std::vector{-1.5F, 0x1p127F, inf}) == saturated);
}

struct ten_less {
  TEST_FN i64 operator()(u64 x) const { return static_cast<i64>(x) - 10; }
};

TEST(Extremes, AreNotWonByAValueThatWraps) {
  EXPECT_EQ(total_of<i64>(std::vector<u64>{3, 20}, ew::minimum, ten_less{}), -7);
  EXPECT_EQ(total_of<u64>(std::vector<i64>{-1, 5}, ew::maximum), 5U);
  EXPECT_EQ(total_of<i64>(std::vector<u64>{}, ew::minimum), std::numeric_limits<i64>::max());
  EXPECT_EQ(total_of<int>(elements<scoped_enum>({0x1p32, 5}), ew::minimum), 5);
}

/// Its product is halved, so that a factor which was made unsigned shows.
struct ranked {
  int value;
  TEST_FN friend ranked operator*(i64 k, ranked x) { return {static_cast<int>(k * x.value / 2)}; }
  TEST_FN friend bool operator<(ranked a, ranked b) { return a.value < b.value; }
};

TEST(Structs, UseTheirOwnOperators) {
  const std::vector<ranked> x{{-6}};
  EXPECT_EQ(transformed<ranked>(ew::mul, std::vector{-1}, x)[0].value, 3);
  EXPECT_EQ(transformed<ranked>(ew::maximum, x, std::vector<ranked>{{-9}})[0].value, -6);
}

/// Stands for another library's floating-point type.
struct boxed {
  float value = 0;
  boxed() = default;
  TEST_FN boxed(float x) : value(x) {}              // NOLINT(misc-explicit-constructor)
  TEST_FN operator float() const { return value; }  // NOLINT(misc-explicit-constructor)
};

TEST(Structs, ThatConvertToARealNumberBehaveAsOne) {
  const std::vector<boxed> x{-2.5F, nan, 4.0F};
  const std::vector<boxed> y{1.0F, 1.0F, nan};
  EXPECT_TRUE(same_bits(transformed<float>(ew::abs, x), {2.5, nan, 4}));
  EXPECT_TRUE(same_bits(transformed<float>(ew::sqrt, x), {nan, nan, 2}));
  EXPECT_TRUE(same_bits(transformed<float>(ew::lerp, x, y, std::vector<boxed>(3, 0.5F)), {-0.75, nan, nan}));
  EXPECT_TRUE(same_bits(transformed<float>(ew::maximum, x, y), {1, nan, nan}));
  EXPECT_TRUE(same_bits(transformed<float>(ew::fmin, x, y), {-2.5, 1, 4}));
  EXPECT_TRUE(same_bits(transformed<float>(ew::where, std::vector{1, 0, 1}, x, std::vector(3, 9.0F)), {-2.5, 9, 4}));
}

}  // namespace
}  // namespace test
