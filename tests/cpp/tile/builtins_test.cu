// Each built-in function and conversion gives the same bits on CUDA Tile as in plain CUDA, where tests/cpp/math
// checks it against independent references.
#include "both_kernels.cuh"

namespace test {
namespace {

template <class T>
void check_each(const std::vector<T>& x, auto... f) {
  int position = 0;
  const auto check_one = [&](auto one) { EXPECT_TRUE(same_on_both<T>(one, x)) << "function " << position++; };
  (check_one(f), ...);
}

template <class Out, class T>
void check_each_pair(auto... f) {
  int position = 0;
  const auto check_one = [&](auto one) {
    EXPECT_TRUE(same_on_both<Out>(one, hard_values<T>(0), hard_values<T>(1))) << "function " << position++;
  };
  (check_one(f), ...);
}

template <class T>
void check_each_triple(auto... f) {
  int position = 0;
  const auto check_one = [&](auto one) {
    EXPECT_TRUE(same_on_both<T>(one, hard_values<T>(0), hard_values<T>(1), hard_values<T>(2)))
        << "function " << position++;
  };
  (check_one(f), ...);
}

template <class T>
void check_reals() {
  check_each(hard_values<T>(0), ew::neg, ew::abs, ew::reciprocal, ew::sqrt, ew::rsqrt, ew::relu, ew::sign, ew::isfinite,
             ew::logical_not, ew::ceil, ew::floor, ew::round, ew::trunc, ew::frac, ew::exp, ew::log, ew::log2, ew::sin,
             ew::cos, ew::tan, ew::sinh, ew::cosh, ew::tanh, ew::sigmoid);
  check_each_pair<T, T>(ew::add, ew::sub, ew::mul, ew::div, ew::pow, ew::maximum, ew::minimum, ew::fmax, ew::fmin);
  check_each_triple<T>(ew::fma, ew::lerp, ew::clamp, ew::where);
}

TEST(CudaTileBuiltins, Floats) {
  check_reals<float>();
  check_each(hard_values<float>(0), ew::gelu);
  check_each_pair<bool, float>(ew::eq, ew::ne, ew::lt, ew::le, ew::gt, ew::ge, ew::logical_and, ew::logical_or);
}

TEST(CudaTileBuiltins, Doubles) { check_reals<double>(); }

TEST(CudaTileBuiltins, Halves) {
  check_each(every_value<f16>(), ew::gelu, ew::sigmoid);
  check_each(every_value<bf16>(), ew::relu, ew::exp);
  check_each_pair<bf16, bf16>(ew::add, ew::fmin);
  check_each_pair<f16, f16>(ew::mul, ew::div);
}

TEST(CudaTileBuiltins, Integers) {
  check_each(hard_values<int>(0), ew::neg, ew::abs, ew::sign, ew::round, ew::sqrt);
  check_each(hard_values<u32>(0), ew::abs);
  check_each_pair<i8, i8>(ew::add, ew::maximum);
  check_each_pair<i64, i64>(ew::mul, ew::minimum);
  check_each_pair<u64, u64>(ew::sub, ew::maximum, ew::lt);
  check_each_triple<int>(ew::fma);
  EXPECT_TRUE(same_on_both<bool>(ew::lt, hard_values<int>(0), hard_values<u32>(1)));
}

template <class From, class... To>
void check_conversions() {
  const auto check_one = []<class T>(std::type_identity<T>) {
    EXPECT_TRUE(same_on_both<T>(ew::identity, hard_values<From>(0))) << __PRETTY_FUNCTION__;
  };
  (check_one(std::type_identity<To>{}), ...);
}

TEST(CudaTileBuiltins, Conversions) {
  check_conversions<float, bool, i8, u16, int, u32, i64, u64, f16, bf16, double>();
  check_conversions<double, int, u32, u64, f16, bf16, float>();
  check_conversions<i64, bool, u8, f16, bf16, float>();
  check_conversions<u64, bf16, double>();
  check_conversions<int, bf16, u64>();
  check_conversions<f16, bf16, i16>();
}

/// Each lies just above a tie of the narrow type, by less than a float can tell.
TEST(CudaTileBuiltins, NarrowingRoundsOnce) {
  EXPECT_TRUE(same_on_both<f16>(ew::identity, std::vector{1 + 0x1p-11 + 0x1p-40}));
  EXPECT_TRUE(same_on_both<bf16>(ew::identity, std::vector{1 + 0x1p-8 + 0x1p-40}));
  EXPECT_TRUE(same_on_both<bf16>(ew::identity, std::vector{(1 << 30) + (1 << 22) + 1}));
  EXPECT_TRUE(same_on_both<bf16>(ew::identity, std::vector{(1LL << 62) + (1LL << 54) + 1}));
  EXPECT_TRUE(same_on_both<bf16>(ew::identity, std::vector{(1ULL << 63) + (1ULL << 55) + 1}));
}

}  // namespace
}  // namespace test
