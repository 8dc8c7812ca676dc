// Each function's stated error, against the C library in double.
#include "harness/operands.hpp"

namespace test {
namespace {

// clang-format off
#define ELEMENTARY_FUNCTIONS(X)                                                                                       \
  X(acos, std::acos(x))   X(asin, std::asin(x))     X(atan, std::atan(x))     X(ceil, std::ceil(x))                   \
  X(cos, std::cos(x))     X(cosh, std::cosh(x))     X(erf, std::erf(x))       X(erfc, std::erfc(x))                   \
  X(exp, std::exp(x))     X(expm1, std::expm1(x))   X(floor, std::floor(x))   X(frac, x - std::trunc(x))              \
  X(log, std::log(x))     X(log10, std::log10(x))   X(log1p, std::log1p(x))   X(log2, std::log2(x))                   \
  X(sin, std::sin(x))     X(sinh, std::sinh(x))     X(tan, std::tan(x))       X(tanh, std::tanh(x))                   \
  X(lgamma, std::lgamma(x))   X(round, std::nearbyint(x))   X(rsqrt, 1 / std::sqrt(x))   X(trunc, std::trunc(x))      \
  X(sigmoid, 1 / (1 + std::exp(-x)))   X(gelu, x < -40 ? 0 : x * std::erfc(-x / std::sqrt(2.0)) / 2)
// clang-format on

struct elementary {
  std::string name;
  int ulps;
  double (*exact)(double);
};

#define ROW(name, formula) {#name, decltype(ew::name)::op::ulps, [](double x) { return formula; }},
const elementary elementary_functions[] = {ELEMENTARY_FUNCTIONS(ROW)};
#undef ROW

/// One kernel for all the functions keeps the build short.
struct function_at {
  int row;

  template <class T>
  TEST_FN __attribute__((noinline)) T operator()(T x) const {
    int k = 0;
#define CALL(name, formula) \
  if (row == k++) return ew::name(x);
    ELEMENTARY_FUNCTIONS(CALL)
#undef CALL
    return 0;
  }
};

/// The bound at x, with the two exceptions that elementary.hpp states.
double allowed_ulps(const elementary& f, double x) {
  if (f.name == "gelu" && x < 0) return f.ulps + 2 * std::min(x * x, 225.0);
  if (f.name == "lgamma" && x > -10.001 && x < -2.264) {
    return std::max<double>(f.ulps, std::ldexp(0x1p-18, 23 - std::ilogb(f.exact(x))));
  }
  return f.ulps;
}

template <class T>
void check_error(const elementary& f, const std::vector<T>& x, const std::vector<T>& got) {
  const auto exact = looped<T>(f.exact, x);
  i64 worst = 0;
  float worst_at = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const i64 error = ulps_between(got[i], exact[i]);
    if (error <= worst || static_cast<double>(error) <= (half<T> ? std::min(f.ulps, 1) : allowed_ulps(f, wide(x[i]))))
      continue;
    worst = error;
    worst_at = wide(x[i]);
  }
  EXPECT_EQ(worst, 0) << "ulps for " << f.name << " at " << testing::PrintToString(worst_at);
}

TEST(Elementary, FloatsAreWithinTheStatedUlps) {
  auto x = random_floats(200'000, 1);
  for (const float range : {1.0F, 16.0F, 110.0F}) {
    for (int i = 0; i < 150'000; ++i) x.push_back(range * 0x1p-31F * static_cast<float>(static_cast<int>(scramble(i))));
  }
  for (const bf16 coarse : every_value<bf16>()) x.push_back(wide(coarse));
  for (int row = 0; const elementary& f : elementary_functions) {
    check_error(f, x, transformed<float>(function_at{row++}, x));
  }
}

TEST(Elementary, DoublesAreComputedInDouble) {
  const auto x = generate(2001, [](i64 i) { return static_cast<double>(i - 1000) / 97; });
  for (int row = 0; const elementary& f : elementary_functions) {
    const auto got = transformed<double>(function_at{row++}, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = f.exact(x[i]);
      if (got[i] == exact || (std::isnan(got[i]) && std::isnan(exact))) continue;
      ASSERT_NEAR(got[i] / exact, 1, 1e-12) << f.name << " at " << x[i];
    }
  }
}

template <class T>
class ElementaryHalves : public testing::Test {};
TYPED_TEST_SUITE(ElementaryHalves, halves);

TYPED_TEST(ElementaryHalves, EveryInputIsWithinOneUlp) {
  const auto x = every_value<TypeParam>();
  for (int row = 0; const elementary& f : elementary_functions) {
    check_error(f, x, transformed<TypeParam>(function_at{row++}, x));
  }
}

// Passed as the functor, a function may take a formula of its own for 16-bit results.
TYPED_TEST(ElementaryHalves, SoAreTheActivationsAsFunctors) {
  const auto x = every_value<TypeParam>();
  const auto check_named = [&](const char* name, auto function) {
    check_error(*std::ranges::find(elementary_functions, name, &elementary::name), x,
                transformed<TypeParam>(function, x));
  };
  check_named("exp", ew::exp);
  check_named("gelu", ew::gelu);
  check_named("sigmoid", ew::sigmoid);
  check_named("sin", ew::sin);
  check_named("tanh", ew::tanh);
}

#undef ELEMENTARY_FUNCTIONS

}  // namespace
}  // namespace test
