// PyTorch's _foreach_ operators. Result dtypes and dtype errors are not listed here: they are PyTorch's own, found by
// trying its per-tensor op once for each combination.
#include <limits>

#include "formula.hpp"

namespace eachwise::detail::binding {
namespace {

using rule = void (*)(formula&);

template <op Function>
void unary(formula& f) {
  f.give(call(Function, {f[0]}));
}

template <op Function>
void binary(formula& f) {
  f.give(call(Function, {f[0], f[1]}));
}

void add_rule(formula& f) { f.give(f.is(2, 1) ? f[0] + f[1] : call(op::fma, {f[2], f[1], f[0]})); }
void sub_rule(formula& f) { f.give(f.is(2, 1) ? f[0] - f[1] : call(op::fma, {-f[2], f[1], f[0]})); }
void lerp_rule(formula& f) { f.give(call(op::lerp, {f[0], f[1], f[2]})); }
void addcdiv_rule(formula& f) { f.give(call(op::fma, {f[3], f[1] / f[2], f[0]})); }
void zero_rule(formula& f) { f.give(f.constant(0, f.common)); }
void copy_rule(formula& f) { f.give(f.raw(1)); }
void clone_rule(formula& f) { f.give(f.raw(0)); }

void addcmul_rule(formula& f) {
  f.give(f.is(3, 1) ? call(op::fma, {f[1], f[2], f[0]}) : call(op::fma, {f[3], f[1] * f[2], f[0]}));
}

/// On a GPU, PyTorch multiplies by the reciprocal of a number.
void div_rule(formula& f) {
  if (!f.signature().on_gpu || f.kind_of(1).form != kind::host) return f.give(f[0] / f[1]);
  const dtype precise = engine::facts(f.common).kind == category::complex ? dtype::complex128 : dtype::float64;
  f.give(f[0] * (1 / f.raw(1).to(precise)).to(f[0].type()));
}

void abs_rule(formula& f) {
  f.common = f.dtype_of(0);
  unary<op::abs>(f);
}

/// x to the power of argument k. PyTorch has the same shortcuts, and they differ from pow at -0 and -inf.
expr power(formula& f, expr x, int k) {
  if (f.is(k, 1)) return x;
  if (f.is(k, 2)) return x * x;
  if (f.is(k, 3)) return x * x * x;
  if (f.is(k, 0.5)) return call(op::sqrt, {x});
  if (f.is(k, -0.5)) return call(op::rsqrt, {x});
  if (f.is(k, -1)) return 1 / x;
  if (f.is(k, -2)) return 1 / (x * x);
  return call(op::pow, {x, f[k].to(x.type())});
}

void pow_rule(formula& f) { f.give(power(f, f[0], 1)); }

void max_rule(formula& f) {
  f.needs_elements();
  f.give(f.reduce(op::largest, engine::facts(f.common).kind == category::floating ? f[0].type() : dtype::int64, f[0]));
}

void norm_rule(formula& f) {
  constexpr double unbounded = std::numeric_limits<double>::infinity();
  if (f.is(1, unbounded) || f.is(1, -unbounded) || f.kind_of(1).special == kind::negative) f.needs_elements();
  f.give(norm_of(f, norm_operand(f, f.common), 1));
}

void powsum_rule(formula& f) {
  const expr size = call(op::abs, {norm_operand(f, f.common)});
  f.give(f.reduce(op::sum, size.type(), power(f, size, 1)));
}

class foreach_rows {
 public:
  std::vector<definition> rows;

  void returning(const std::string& name, std::vector<parameter> parameters, rule how, std::string_view overloads,
                 returns results = returns::tensor_each) {
    rows.push_back({name, std::move(parameters), how, results, "_foreach_" + name, overloads});
  }

  void in_place(const std::string& name, std::vector<parameter> parameters, rule how, std::string_view overloads) {
    parameters[0].traits = takes_tensors | is_written;
    returning(name + "_", std::move(parameters), how, overloads, returns::nothing);
  }

  void both(const std::string& name, const std::vector<parameter>& parameters, rule how, std::string_view overloads) {
    returning(name, parameters, how, overloads);
    in_place(name, parameters, how, overloads);
  }
};

}  // namespace

std::vector<definition> foreach_definitions() {
  constexpr unsigned numbers = takes_number | takes_numbers;
  const parameter self{"self", takes_tensors};
  const parameter other{"other scalar scalars", takes_tensors | numbers | may_be_on_cpu};
  const parameter other_or_tensor{other.names, other.traits | takes_tensor};
  const parameter bound{other.names, other.traits | must_fit};
  const parameter alpha{"alpha", takes_number | must_fit, 1, {1}};
  const parameter tensor1{"tensor1", takes_tensors};
  const parameter tensor2{"tensor2", takes_tensors};
  const parameter value{"value scalars", numbers | takes_number_tensor | must_fit, 1, {1}};
  const parameter exponent{"exponent", bound.traits | read_on_host, {}, {1, 2, 3, 0.5, -0.5, -1, -2}};
  const parameter dtype_option{"dtype", takes_dtype | may_be_absent};
  constexpr std::string_view usual = "Scalar List ScalarList";
  constexpr std::string_view with_tensor = "Scalar List ScalarList Tensor";
  constexpr std::string_view pointwise = "Scalar ScalarList Tensor";

  foreach_rows table;
  table.both("add", {self, other_or_tensor, alpha}, add_rule, with_tensor);
  table.both("sub", {self, other, alpha}, sub_rule, usual);
  table.both("mul", {self, other_or_tensor}, binary<op::mul>, with_tensor);
  table.both("div", {self, other_or_tensor}, div_rule, with_tensor);
  table.both("clamp_min", {self, bound}, binary<op::maximum>, usual);
  table.both("clamp_max", {self, bound}, binary<op::minimum>, usual);
  table.both("maximum", {self, bound}, binary<op::maximum>, usual);
  table.both("minimum", {self, bound}, binary<op::minimum>, usual);
  table.both("addcmul", {self, tensor1, {tensor2.names, tensor2.traits | may_be_on_cpu}, value}, addcmul_rule,
             pointwise);
  table.both("addcdiv", {self, tensor1, tensor2, {value.names, value.traits, 1}}, addcdiv_rule, pointwise);
  table.both("lerp", {self, {"tensors1", takes_tensors}, {"weight weights", bound.traits}}, lerp_rule, usual);
  table.returning("pow", {{"self", takes_tensors | takes_number}, exponent}, pow_rule,
                  "Scalar List ScalarList ScalarAndTensor");
  table.in_place("pow", {self, exponent}, pow_rule, usual);
  table.in_place("zero", {self}, zero_rule, "default");
  table.in_place("copy", {self, {"src", takes_tensors | may_be_on_cpu}, {"non_blocking", takes_flag, 0}}, copy_rule,
                 "default");
  table.returning("clone", {self}, clone_rule, "default");
  table.returning("max", {self}, max_rule, "default", returns::value_each);
  table.returning("norm", {self, norm_order_parameter(), dtype_option}, norm_rule, "Scalar", returns::value_each);
  table.returning("powsum", {self, {"ord", takes_number | read_on_host, 2, {1, 2}}, dtype_option}, powsum_rule,
                  "Scalar", returns::value_each);

  table.both("abs", {self}, abs_rule, "default");
#define EACHWISE_ROW(name) table.both(#name, {self}, unary<op::name>, "default");
  // clang-format off
  EACHWISE_ROW(acos)  EACHWISE_ROW(asin)  EACHWISE_ROW(atan)  EACHWISE_ROW(ceil)    EACHWISE_ROW(cos)
  EACHWISE_ROW(cosh)  EACHWISE_ROW(erf)   EACHWISE_ROW(erfc)  EACHWISE_ROW(exp)     EACHWISE_ROW(expm1)
  EACHWISE_ROW(floor) EACHWISE_ROW(frac)  EACHWISE_ROW(log)   EACHWISE_ROW(lgamma)  EACHWISE_ROW(log10)
  EACHWISE_ROW(log1p) EACHWISE_ROW(log2)  EACHWISE_ROW(neg)   EACHWISE_ROW(round)   EACHWISE_ROW(reciprocal)
  EACHWISE_ROW(rsqrt) EACHWISE_ROW(sign)  EACHWISE_ROW(sin)   EACHWISE_ROW(sigmoid) EACHWISE_ROW(sinh)
  EACHWISE_ROW(sqrt)  EACHWISE_ROW(tan)   EACHWISE_ROW(tanh)  EACHWISE_ROW(trunc)
  // clang-format on
#undef EACHWISE_ROW
                          return std::move(table.rows);
}

}  // namespace eachwise::detail::binding
