// The rows of the table that are more than one function object. primitives.hpp has the others.
#include <algorithm>
#include <limits>
#include <numbers>

#include "formula.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr double infinite = std::numeric_limits<double>::infinity();

template <op Function>
expr direct(formula& f) {
  if constexpr (Function >= op::eq && Function <= op::ge)
    return f.compare(Function, 0, 1);
  else if constexpr (facts(Function).arity == 1)
    return call(Function, f[0]);
  else if constexpr (facts(Function).arity == 2)
    return call(Function, f[0], f[1]);
  else
    return call(Function, f[0], f[1], f[2]);
}

/// a + alpha * b, where alpha is argument k.
expr plus(const formula& f, expr a, expr b, int k) { return f.is(k, 1) ? a + b : call(op::fma, f[k], b, a); }
expr minus(const formula& f, expr a, expr b, int k) { return f.is(k, 1) ? a - b : call(op::fma, -f[k], b, a); }

/// On a GPU, PyTorch multiplies by the reciprocal of a number.
expr quotient(formula& f) {
  if (!f.signature.on_gpu || f.kind_of(1).form != kind::host || f.kind_of(0).form == kind::host) return f[0] / f[1];
  const dtype precise = facts(f.common).kind == category::complex ? dtype::complex128 : dtype::float64;
  return f[0] * (1 / f.own(1).to(precise)).to(f[0].type());
}

expr between(expr x, auto low, auto high) { return call(op::minimum, call(op::maximum, x, low), high); }

expr clamped(formula& f) {
  const expr raised = f.has(1) ? call(op::maximum, f[0], f[1]) : f[0];
  return f.has(2) ? call(op::minimum, raised, f[2]) : raised;
}

template <op Function>
expr logic(formula& f) {
  if constexpr (facts(Function).arity == 1)
    return call(Function, f.truth(0));
  else
    return call(Function, f.truth(0), f.truth(1));
}

expr as_float(expr x) { return facts(x.type()).kind < category::floating ? x.to(dtype::float32) : x; }

expr is_infinite(formula& f) {
  require(facts(f.own(0).type()).kind != category::complex);
  return call(op::eq, call(op::abs, as_float(f.own(0))), infinite);
}

expr gelu_of(formula& f) {
  const expr x = f[0];
  if (!f.flag(1)) return call(op::gelu, x);
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
  return x * call(op::sigmoid, 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}

expr softplus(expr x, expr beta, expr threshold) {
  return call(op::where, x * beta > threshold, x, call(op::log1p, call(op::exp, x * beta)) / beta);
}

expr hardsigmoid(expr x) { return between(x + 3, 0, 6) / 6; }

/// Arguments: the value, a tensor of the dtype to store, the first element's counter, and the stream of noise.
expr dithered(formula& f) {
  const expr x = f.own(0);
  if (f.common != dtype::bfloat16) return x;
  const expr counter = f.index().to(dtype::int32) + f.own(2).to(dtype::int32);
  return {x.g, x.g->dither(x.to(dtype::float32).id, counter.id, f.own(3).to(dtype::int32).id)};
}

template <op Function, op OfTruths>
expr bitwise(formula& f) {
  return call(f.common == dtype::boolean ? OfTruths : Function, f[0], f[1]);
}

/// Whether C's remainder is not yet Python's, which has the sign of the divisor.
expr is_across_zero(expr rest, expr divisor) {
  return call(op::logical_and, call(op::ne, rest, 0), call(op::ne, 0 > rest, 0 > divisor));
}

expr remainder(formula& f) {
  const expr rest = call(op::fmod, f[0], f[1]);
  return call(op::where, is_across_zero(rest, f[1]), rest + f[1], rest);
}

expr divided(formula& f) {
  if (!f.has(2)) return quotient(f);
  if (f.flag(2)) return floored_quotient(f);
  if (facts(f.common).kind < category::floating) return call(op::quotient, f[0], f[1]);
  return call(op::trunc, quotient(f).to(f.common).to(widened(f.common)));
}

expr nan_to_num(formula& f) {
  const expr x = f[0];
  if (facts(f.common).kind < category::floating) return x;
  require(facts(f.common).kind == category::floating);
  const double largest = f.common == dtype::float16    ? 65504
                         : f.common == dtype::bfloat16 ? 0x1.FEp127
                         : f.common == dtype::float32  ? std::numeric_limits<float>::max()
                                                       : std::numeric_limits<double>::max();
  const auto given = [&](int k, double otherwise) { return f.has(k) ? f[k] : x.constant(otherwise); };
  const expr below = call(op::where, call(op::eq, x, -infinite), given(3, -largest), x);
  return call(op::where, call(op::ne, x, x), given(1, 0),
              call(op::where, call(op::eq, x, infinite), given(2, largest), below));
}

expr direction(formula& f) {
  if (facts(f.common).kind != category::complex) return call(op::sign, f[0]);
  return call(op::where, call(op::eq, f[0], 0), f[0].constant(0), f[0] / call(op::abs, f[0]).to(f.common));
}

std::vector<operation> make_table() {
  constexpr u64 numbers = takes_number | takes_numbers;
  constexpr u64 operand = takes_tensors | numbers | may_be_on_cpu;
  constexpr u64 copies = moves | keeps_layout;
  const auto bound = [](const char* keyword) {
    return parameter{keyword, operand | must_fit, {}, {}, "other scalar scalars"};
  };
  const auto setting = [](const char* keyword, double otherwise) { return parameter{keyword, must_fit, otherwise}; };
  const parameter self{.keywords = "input x", .names = "self"};
  const parameter other{"other", operand, {}, {}, "other scalar scalars"};
  const parameter other_or_tensor{"other", operand | takes_tensor, {}, {}, other.names};
  const parameter alpha{"alpha", takes_number | must_fit | is_unpromoted, 1, {1}};
  const parameter value{"value", numbers | takes_number_tensor | must_fit | is_unpromoted, 1, {1}, "value scalars"};
  const parameter filling{"value fill_value", must_fit | is_unpromoted};
  const parameter exponent{"exponent", operand | must_fit | read_on_host, {}, {1, 2, 3, 0.5, -0.5, -1, -2}};
  const parameter type{"dtype", takes_dtype | may_be_absent};

  // clang-format off
  std::vector<operation> rows{
      {"add", {self, other_or_tensor, alpha}, EACHWISE_FORMULA(plus(f, f[0], f[1], 2)), listed},
      {"sub", {self, other, alpha}, EACHWISE_FORMULA(minus(f, f[0], f[1], 2)), listed},
      {"rsub", {self, other, alpha}, EACHWISE_FORMULA(minus(f, f[1], f[0], 2))},
      {"div", {self, other_or_tensor, {"rounding_mode", not_in_lists, {}, {}, {}, "trunc floor"}}, divided, listed},
      {"floor_divide", {self, other}, floored_quotient},
      {"remainder", {self, other}, remainder, compares},
      {"sgn", {self}, direction},
      {"nan_to_num", {self, {"nan"}, {"posinf"}, {"neginf"}}, nan_to_num},
      {"rdiv", {self, other}, EACHWISE_FORMULA(f[1] / f[0]), autocasts},
      {"abs", {self}, EACHWISE_FORMULA(call(op::abs, f.own(0))), listed},
      {"square", {self}, EACHWISE_FORMULA(f[0] * f[0]), autocasts},
      {"pow", {{"input self", takes_tensors | takes_number, {}, {}, "self"}, exponent},
       EACHWISE_FORMULA(power(f, f[0])), listed | autocasts},
      {"lerp", {self, {.keywords = "end", .names = "tensors1"}, {"weight", operand | must_fit, {}, {},
       "weight weights"}}, direct<op::lerp>, listed},
      {"addcmul", {self, {"tensor1"}, {"tensor2", takes_tensors | may_be_on_cpu}, value},
       EACHWISE_FORMULA(f.is(3, 1) ? call(op::fma, f[1], f[2], f[0]) : call(op::fma, f[3], f[1] * f[2], f[0])),
       listed | autocast_promotes},
      {"addcdiv", {self, {"tensor1"}, {"tensor2"}, {"value", value.traits, 1, {}, value.names}},
       EACHWISE_FORMULA(call(op::fma, f[3], f[1] / f[2], f[0])), listed | autocast_promotes},

      {"clamp", {self, bound("min"), bound("max")}, clamped, selects},
      {"clamp_min", {self, bound("min")}, direct<op::maximum>, listed | selects, "maximum maximum_"},
      {"clamp_max", {self, bound("max")}, direct<op::minimum>, listed | selects, "minimum minimum_"},
      {"where", {{"condition", is_unpromoted}, bound("input self"), bound("other")},
       EACHWISE_FORMULA(call(op::where, f.truth(0), f[1], f[2])), selects},
      {"masked_fill", {self, {"mask", is_unpromoted}, filling},
       EACHWISE_FORMULA(call(op::where, f.truth(1), f[2], f[0])), selects | is_row_major},

      {"isnan", {self}, EACHWISE_FORMULA(call(op::ne, f.own(0), f.own(0)))},
      {"isinf", {self}, is_infinite},
      {"isfinite", {self}, EACHWISE_FORMULA(call(op::isfinite, as_float(f.own(0))))},
      {"logical_and", {self, other}, logic<op::logical_and>},
      {"logical_or", {self, other}, logic<op::logical_or>},
      {"logical_xor", {self, other}, logic<op::ne>},
      {"logical_not", {self}, logic<op::logical_not>},
      {"bitwise_and", {self, other}, bitwise<op::bitwise_and, op::logical_and>},
      {"bitwise_or", {self, other}, bitwise<op::bitwise_or, op::logical_or>},
      {"bitwise_xor", {self, other}, bitwise<op::bitwise_xor, op::ne>},
      {"bitwise_not", {self}, EACHWISE_FORMULA(f.common == dtype::boolean ? logic<op::logical_not>(f) : -1 - f[0])},

      {"relu", {self}, EACHWISE_FORMULA(call(op::maximum, f[0], 0))},
      {"relu6", {self}, EACHWISE_FORMULA(between(f[0], 0, 6))},
      {"hardtanh", {self, setting("min_val", -1), setting("max_val", 1)}, EACHWISE_FORMULA(between(f[0], f[1], f[2])),
       selects},
      {"leaky_relu", {self, setting("negative_slope", 0.01)},
       EACHWISE_FORMULA(call(op::where, f[0] > 0, f[0], f[0] * f[1]))},
      {"elu", {self, setting("alpha", 1)},
       EACHWISE_FORMULA(call(op::where, f[0] > 0, f[0], f[1] * call(op::expm1, f[0])))},
      {"gelu", {self, {.keywords = "approximate", .otherwise = 0, .words = "none tanh"}}, gelu_of},
      {"silu", {self}, EACHWISE_FORMULA(f[0] * call(op::sigmoid, f[0]))},
      {"softplus", {self, setting("beta", 1), setting("threshold", 20)}, EACHWISE_FORMULA(softplus(f[0], f[1], f[2])),
       autocasts},
      {"mish", {self}, EACHWISE_FORMULA(f[0] * call(op::tanh, softplus(f[0], f[0].constant(1), f[0].constant(20))))},
      {"logsigmoid", {self}, EACHWISE_FORMULA(call(op::minimum, f[0], 0) - call(op::log1p, call(op::exp, -call(op::abs,
       f[0]))))},
      {"hardsigmoid", {self}, EACHWISE_FORMULA(hardsigmoid(f[0]))},
      {"hardswish", {self}, EACHWISE_FORMULA(f[0] * hardsigmoid(f[0]))},

      {"to", {self, {"other tensor"}, type}, EACHWISE_FORMULA(f.own(0)), rounds | copies},
      {"round_stochastically", {self, {"like"}, {"place"}, {"stream"}}, dithered, rounds},
      {"_positions", {self}, EACHWISE_FORMULA(f.index().to(dtype::int32))},
      {"_rough_cube_root", {self}, direct<op::rough_cube_root>},
      {"clone", {self}, EACHWISE_FORMULA(f.own(0)), copies, "clone"},
      {"detach", {self}, EACHWISE_FORMULA(f.own(0)), moves},
      {"copy", {self, {"src other", takes_tensors | may_be_on_cpu | is_unpromoted, {}, {}, "src"}, {"non_blocking",
       takes_flag, 0}}, EACHWISE_FORMULA(f.own(1)), moves, "copy_"},
      {"fill", {self, filling}, EACHWISE_FORMULA(f.own(1)), moves},
      {"zero", {self}, EACHWISE_FORMULA(f[0].constant(0)), moves, "zero_"},
      {"full_like", {self, filling, type}, EACHWISE_FORMULA(f.own(1)), rounds | copies},
      {"zeros_like", {self, type}, EACHWISE_FORMULA(f[0].constant(0)), copies},
      {"empty_like", {self, type}, EACHWISE_FORMULA(f[0].constant(0)), copies | is_undefined},
      {"ones_like", {self, type}, EACHWISE_FORMULA(f[0].constant(1)), copies},
  };
  // clang-format on

  const std::vector<parameter> by_arity[] = {{}, {self}, {self, other_or_tensor}, {}};
#define EACHWISE_ROW(name, arity, takes, gives, row) \
  if (((row) & inner) == 0) rows.push_back({#name, by_arity[arity], direct<op::name>, row});
  EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW

  for (const auto& more : {reduction_operations(), view_operations(), training_operations()})
    rows.insert(rows.end(), more.begin(), more.end());
  std::ranges::move(derivatives_of(rows), std::back_inserter(rows));
  for (operation& row : rows) {
    if (row.has(listed)) row.list_names += " " + row.name + " " + row.name + "_";
    for (parameter& each : row.parameters) each.names = each.names.empty() ? each.keywords : each.names;
  }
  return rows;
}

}  // namespace

expr floored_quotient(formula& f) {
  const expr a = f[0];
  const expr b = f[1];
  const expr rest = call(op::fmod, a, b);
  const expr borrow = is_across_zero(rest, b).to(a.type());
  if (facts(a.type()).kind < category::floating) return call(op::quotient, a, b) - borrow;
  const expr nearly = (a - rest) / b - borrow;
  const expr below = call(op::floor, nearly);
  const expr whole = call(op::where, nearly - below > 0.5, below + 1, below);
  const expr signed_whole = call(op::where, call(op::eq, nearly, 0), call(op::copysign, whole, a / b), whole);
  return call(op::where, call(op::eq, b, 0), a / b, signed_whole);
}

// PyTorch has the same shortcuts, and they differ from pow at -0 and -inf.
expr power(const formula& f, expr x) {
  if (f.is(1, 1)) return x;
  if (f.is(1, 2)) return x * x;
  if (f.is(1, 3)) return x * x * x;
  if (f.is(1, 0.5)) return call(op::sqrt, x);
  if (f.is(1, -0.5)) return call(op::rsqrt, x);
  if (f.is(1, -1)) return 1 / x;
  if (f.is(1, -2)) return 1 / (x * x);
  return call(op::pow, x, f[1].to(x.type()));
}

const std::vector<operation>& all_operations() {
  static const auto* const table = new std::vector<operation>(make_table());
  return *table;
}

}  // namespace eachwise::detail::engine
