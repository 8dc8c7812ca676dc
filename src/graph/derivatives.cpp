// The derivatives of the elementwise rows, and the rows that are made of all derivatives. Those of views move
// elements and compute nothing, so _trace/backward.py writes them as views.
#include <algorithm>
#include <eachwise/plan/error.hpp>
#include <limits>
#include <numbers>

#include "formula.hpp"

namespace eachwise::detail::engine {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

expr at_least(expr a, auto b) { return call(op::ge, a, b); }
expr at_most(expr a, auto b) { return call(op::le, a, b); }
expr equal(expr a, auto b) { return call(op::eq, a, b); }
expr squared(expr x) { return x * x; }

expr is_above(const formula& f, int a, int b) { return f.compare(op::gt, a, b); }

/// Of `minimum` and `maximum`: a tie is shared.
expr unless_beaten(const formula& f, expr is_beaten) {
  return choose(is_beaten, 0, choose(f.compare(op::eq, 0, 1), f.cotangent() * 0.5, f.cotangent()));
}

expr clamp_input(formula& f) {
  const expr g = f.has(1) ? choose(f.compare(op::ge, 0, 1), f.cotangent(), 0) : f.cotangent();
  return f.has(2) ? choose(f.compare(op::le, 0, 2), g, 0) : g;
}

/// Whether `fmin` or `fmax` gives its first argument.
template <op Comparison>
expr is_first(const formula& f) {
  return either(f.compare(Comparison, 0, 1), is_nan(f[1]));
}

expr power_base(formula& f) {
  const expr x = f[0];
  const expr g = f.cotangent();
  if (f.is(1, 1)) return g;
  if (f.is(1, 2)) return g * (2 * x);
  if (f.is(1, 3)) return g * (3 * (x * x));
  if (f.is(1, 0.5)) return g * (0.5 * call(op::rsqrt, x));
  if (f.is(1, -1)) return -g / (x * x);
  return choose(equal(f[1], 0), 0, g * (f[1] * call(op::pow, x, f[1] - 1)));
}

expr power_exponent(formula& f) {
  return f.cotangent() * choose(both(equal(f[0], 0), at_least(f[1], 0)), 0, f.result() * call(op::log, f[0]));
}

/// By reflection, by ten steps of the recurrence, and by the asymptotic series from there.
expr digamma(expr x) {
  expr y = choose(0 > x, 1 - x, x);
  expr below = y.constant(0);
  for (int step = 0; step < 10; ++step, y = y + 1) below = below + 1 / y;
  const expr z = 1 / (y * y);
  expr series = z.constant(0);
  for (const double term : {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = z * (series + term);
  const expr reflected = call(op::log, y) - 0.5 / y - series - below;
  const expr fraction = x - call(op::round, x);
  const expr pole = x.constant(std::numeric_limits<double>::quiet_NaN());
  return choose(0 > x, choose(equal(fraction, 0), pole, reflected - pi / call(op::tan, pi * fraction)), reflected);
}

expr gelu_slope(const formula& f) {
  const expr x = f[0];
  if (!f.flag(1)) {
    const expr density = call(op::exp2, x * x * (-0.5 * std::numbers::log2e)) * (inv_sqrtpi / sqrt2);
    return 0.5 + 0.5 * call(op::erf, x * (1 / sqrt2)) + x * density;
  }
  constexpr double scale = 2 * sqrt2 * inv_sqrtpi;
  const expr gate = call(op::sigmoid, scale * (x + 0.044715 * x * x * x));
  return gate + x * (gate * (1 - gate)) * (scale * (1 + 3 * 0.044715 * (x * x)));
}

expr silu_slope(expr x) { return call(op::sigmoid, x) * (1 + x * (1 - call(op::sigmoid, x))); }

expr mish_slope(expr x) {
  const expr gate = call(op::tanh, call(op::log1p, call(op::exp, x)));
  return gate + x * call(op::sigmoid, x) * (1 - gate * gate);
}

expr inside(const formula& f, auto low, auto high) {
  return choose(either(at_most(f[0], low), at_least(f[0], high)), 0, f.cotangent());
}

expr over_squares(const formula& f) {
  const expr squares = f[0] * f[0] + f[1] * f[1];
  return choose(equal(squares, 0), 0, 1 / squares);
}

// The cotangent times a factor; or the cotangent where a condition holds or fails, and else 0.
#define EACHWISE_TIMES(...) EACHWISE_FORMULA(f.cotangent() * (__VA_ARGS__))
#define EACHWISE_WHERE(...) EACHWISE_FORMULA(choose(__VA_ARGS__, f.cotangent(), 0))
#define EACHWISE_UNLESS(...) EACHWISE_FORMULA(choose(__VA_ARGS__, 0, f.cotangent()))

std::vector<derivative> elementwise_derivatives() {
  constexpr auto same = EACHWISE_FORMULA(f.cotangent());
  constexpr auto zero = EACHWISE_FORMULA(f.cotangent().constant(0));
  constexpr auto minus_alpha = EACHWISE_FORMULA(f.is(2, 1) ? -f.cotangent() : -f.cotangent() * f[2]);
  // clang-format off
  return {
      {"add", {same, EACHWISE_FORMULA(f.is(2, 1) ? f.cotangent() : f.cotangent() * f[2])}},
      {"sub", {same, minus_alpha}},
      {"rsub", {minus_alpha, same}},
      {"neg", {EACHWISE_FORMULA(-f.cotangent())}},
      {"mul", {EACHWISE_TIMES(f[1]), EACHWISE_TIMES(f[0])}},
      {"div", {EACHWISE_FORMULA(f.has(2) ? f[0].constant(0) : f.cotangent() / f[1]),
       EACHWISE_FORMULA(f.has(2) ? f[0].constant(0) : -f.cotangent() * (f[0] / f[1] / f[1]))}},
      {"rdiv", {EACHWISE_TIMES(-(f[1] / f[0] / f[0])), EACHWISE_FORMULA(f.cotangent() / f[0])}},
      {"reciprocal", {EACHWISE_TIMES(-squared(f.result()))}},
      {"remainder", {same, EACHWISE_TIMES(-floored_quotient(f))}},
      {"fmod", {same, EACHWISE_TIMES(-call(op::trunc, f[0] / f[1]))}},
      {"square", {EACHWISE_TIMES(2 * f[0])}},
      {"pow", {power_base, power_exponent}},
      {"sqrt", {EACHWISE_FORMULA(f.cotangent() / (2 * f.result()))}},
      {"rsqrt", {EACHWISE_TIMES(-0.5 * (squared(f.result()) * f.result()))}},
      {"lerp", {EACHWISE_TIMES(1 - f[2]), EACHWISE_TIMES(f[2]), EACHWISE_TIMES(f[1] - f[0])}},
      {"addcmul", {same, EACHWISE_TIMES(f[2] * f[3]), EACHWISE_TIMES(f[1] * f[3])}},
      {"addcdiv", {same, EACHWISE_TIMES(f[3] / f[2]), EACHWISE_TIMES(-f[3] * f[1] / (f[2] * f[2]))}},
      {"hypot", {EACHWISE_TIMES(f[0] / f.result()), EACHWISE_TIMES(f[1] / f.result())}},

      {"abs", {EACHWISE_TIMES(call(op::sign, f[0]))}},
      {"copysign", {EACHWISE_TIMES(choose(equal(f[0], 0), 0, f.result() / f[0])), zero}},
      {"nan_to_num", {EACHWISE_TIMES(call(op::isfinite, f[0]).to(f[0].type()))}},
      {"frac", {same}},
      {"sign", {zero}}, {"sgn", {zero}}, {"ceil", {zero}}, {"floor", {zero}}, {"round", {zero}}, {"trunc", {zero}},

      {"maximum", {EACHWISE_FORMULA(unless_beaten(f, is_above(f, 1, 0))),
       EACHWISE_FORMULA(unless_beaten(f, is_above(f, 0, 1)))}},
      {"minimum", {EACHWISE_FORMULA(unless_beaten(f, is_above(f, 0, 1))),
       EACHWISE_FORMULA(unless_beaten(f, is_above(f, 1, 0)))}},
      {"fmax", {EACHWISE_WHERE(is_first<op::ge>(f)), EACHWISE_UNLESS(is_first<op::ge>(f))}},
      {"fmin", {EACHWISE_WHERE(is_first<op::le>(f)), EACHWISE_UNLESS(is_first<op::le>(f))}},
      {"clamp", {clamp_input, EACHWISE_WHERE(f.has(2) ? both(is_above(f, 1, 0), is_above(f, 2, 1)) : is_above(f, 1, 0)),
       EACHWISE_WHERE(f.has(1) ? either(is_above(f, 0, 2), is_above(f, 1, 2)) : is_above(f, 0, 2))}},
      {"clamp_min", {EACHWISE_WHERE(f.compare(op::ge, 0, 1)), EACHWISE_WHERE(is_above(f, 1, 0))}},
      {"clamp_max", {EACHWISE_WHERE(f.compare(op::le, 0, 1)), EACHWISE_WHERE(is_above(f, 0, 1))}},
      {"where", {nullptr, EACHWISE_WHERE(f.truth(0)), EACHWISE_UNLESS(f.truth(0))}},
      {"masked_fill", {EACHWISE_UNLESS(f.truth(1)), nullptr, EACHWISE_WHERE(f.truth(1))}},

      {"exp", {EACHWISE_TIMES(f.result())}},
      {"exp2", {EACHWISE_TIMES(f.result() * std::numbers::ln2)}},
      {"expm1", {EACHWISE_TIMES(f.result() + 1)}},
      {"log", {EACHWISE_FORMULA(f.cotangent() / f[0])}},
      {"log2", {EACHWISE_FORMULA(f.cotangent() / (f[0] * std::numbers::ln2))}},
      {"log10", {EACHWISE_FORMULA(f.cotangent() / (f[0] * std::numbers::ln10))}},
      {"log1p", {EACHWISE_FORMULA(f.cotangent() / (f[0] + 1))}},
      {"sin", {EACHWISE_TIMES(call(op::cos, f[0]))}},
      {"cos", {EACHWISE_TIMES(-call(op::sin, f[0]))}},
      {"tan", {EACHWISE_TIMES(1 + squared(f.result()))}},
      {"asin", {EACHWISE_TIMES(call(op::rsqrt, 1 - squared(f[0])))}},
      {"acos", {EACHWISE_TIMES(-call(op::rsqrt, 1 - squared(f[0])))}},
      {"atan", {EACHWISE_FORMULA(f.cotangent() / (squared(f[0]) + 1))}},
      {"atan2", {EACHWISE_TIMES(f[1] * over_squares(f)), EACHWISE_TIMES(-f[0] * over_squares(f))}},
      {"sinh", {EACHWISE_TIMES(call(op::cosh, f[0]))}},
      {"cosh", {EACHWISE_TIMES(call(op::sinh, f[0]))}},
      {"tanh", {EACHWISE_TIMES(1 - squared(f.result()))}},
      {"erf", {EACHWISE_TIMES(2 * inv_sqrtpi * call(op::exp, -squared(f[0])))}},
      {"erfc", {EACHWISE_TIMES(-2 * inv_sqrtpi * call(op::exp, -squared(f[0])))}},
      {"lgamma", {EACHWISE_TIMES(digamma(f[0]))}},

      {"sigmoid", {EACHWISE_TIMES((1 - f.result()) * f.result())}},
      {"relu", {EACHWISE_UNLESS(at_most(f[0], 0))}},
      {"relu6", {EACHWISE_FORMULA(inside(f, 0, 6))}},
      // PyTorch does not round these bounds.
      {"hardtanh", {EACHWISE_FORMULA(inside(f, f.own(1).to(f[0].type()), f.own(2).to(f[0].type())))}},
      {"leaky_relu", {EACHWISE_FORMULA(choose(f[0] > 0, f.cotangent(), f.cotangent() * f[1]))}},
      {"elu", {EACHWISE_TIMES(choose(at_most(f[0], 0), f[1] * call(op::exp, f[0]), 1))}},
      {"gelu", {EACHWISE_TIMES(gelu_slope(f))}},
      {"silu", {EACHWISE_TIMES(silu_slope(f[0]))}},
      {"softplus", {EACHWISE_TIMES(choose(f[0] * f[1] > f[2], 1, call(op::sigmoid, f[0] * f[1])))}},
      {"mish", {EACHWISE_TIMES(mish_slope(f[0]))}},
      {"logsigmoid", {EACHWISE_TIMES(call(op::sigmoid, -f[0]))}},
      {"hardsigmoid", {EACHWISE_FORMULA(choose(both(f[0] > -3, 3 > f[0]), f.cotangent() * (1.0 / 6), 0))}},
      {"hardswish", {EACHWISE_FORMULA(choose(at_most(f[0], -3), 0,
       choose(3 > f[0], f.cotangent() * (f[0] * (1.0 / 3) + 0.5), f.cotangent())))}},

      {"to", {same}},
      {"clone", {same}},
      {"copy", {zero, same}},
      {"fill", {zero, same}},
      {"zero", {zero}},
  };
  // clang-format on
}

}  // namespace

std::vector<operation> derivatives_of(const std::vector<operation>& rows) {
  std::vector<operation> made;
  for (const auto& table : {elementwise_derivatives(), reduction_derivatives()}) {
    for (const derivative& each : table) {
      const operation& row = *std::ranges::find(rows, each.name.substr(0, each.name.find('.')), &operation::name);
      std::vector<parameter> parameters = row.parameters;
      parameters.insert(parameters.end(), {{"step"}, {"cotangent"}});
      const u64 traits = differentiates | (row.traits & (compares | selects));
      for (std::size_t k = 0; k < each.by_parameter.size(); ++k) {
        if (each.by_parameter[k] != nullptr)
          made.push_back(
              {concat("_", each.name, "'", k), parameters, each.by_parameter[k], traits, {}, nullptr, row.compute});
      }
    }
  }
  return made;
}

}  // namespace eachwise::detail::engine
