// The rows for the end of a training step: unscaling, clipping, and PyTorch's fused optimizers.
#include "formula.hpp"

namespace eachwise::detail::engine {
namespace {

/// What the fused optimizers share. Their last parameters are grad_scale and found_inf. PyTorch's own kernel decides
/// what to make of dtypes that are not the usual ones.
class fused_step {
 public:
  static constexpr int param = 0;
  static constexpr int grad = 1;
  static constexpr int state = 2;

  /// PyTorch's Adam can keep bfloat16 state for float32 parameters.
  explicit fused_step(formula& f, bool is_adam = false)
      : f_(f), grad_scale_(static_cast<int>(f.signature.inputs.size()) - 2) {
    require(facts(f.common).kind == category::floating);
    const auto& inputs = f.signature.inputs;
    const bool is_mixed = is_adam && f.common == dtype::float32 && inputs[state].type == dtype::bfloat16;
    for (int k = 0; k < grad_scale_; ++k)
      require(inputs[k].form != kind::array || inputs[k].type == (is_mixed && k >= state ? dtype::bfloat16 : f.common));
    for (const int k : {grad_scale_, grad_scale_ + 1}) require(!f.has(k) || f.kind_of(k).type == dtype::float32);
  }

  /// An option in the precision that it came in, so that the host derives from it in double.
  expr precise(int k) { return f_.kind_of(k).form == kind::host ? f_.own(k).to(dtype::float64) : f_[k]; }
  [[nodiscard]] expr rounded(expr x) const { return x.to(widened(f_.common)); }
  expr one_minus(int k) { return rounded(1 - precise(k)); }

  /// Unscaled, and stored that way; then turned for maximizing.
  expr gradient(int maximize) {
    expr g = f_[grad];
    if (f_.has(grad_scale_)) f_.write(grad, g = g / f_[grad_scale_]);
    return f_.flag(maximize) ? -g : g;
  }

  expr with_decay(expr g, int weight_decay) {
    return f_.is(weight_decay, 0) ? g : call(op::fma, f_[weight_decay], f_[param], g);
  }

 private:
  formula& f_;
  int grad_scale_;
};

template <bool Decoupled>
expr adam(formula& f) {
  enum : int { param, grad, mean, square, peak, step, lr, beta1, beta2, weight_decay, eps, amsgrad, maximize };
  fused_step s(f, true);
  require(!f.flag(amsgrad) || f.has(peak));
  const expr g = Decoupled ? s.gradient(maximize) : s.with_decay(s.gradient(maximize), weight_decay);
  const expr p =
      Decoupled && !f.is(weight_decay, 0) ? call(op::fma, -(f[lr] * f[weight_decay]), f[param], f[param]) : f[param];
  const expr m = f[beta1] * f[mean] + s.one_minus(beta1) * g;
  expr v = f[beta2] * f[square] + s.one_minus(beta2) * g * g;
  f.write(mean, m);
  f.write(square, v);
  if (f.flag(amsgrad)) f.write(peak, v = call(op::maximum, f[peak], v));
  // 1 - beta^step would cancel in float; this does not.
  const auto correction = [&](int beta) {
    return -call(op::expm1, f[step] * s.rounded(call(op::log, s.precise(beta))));
  };
  const expr denominator = call(op::sqrt, v) * call(op::rsqrt, correction(beta2)) + f[eps];
  return p - f[lr] / correction(beta1) * m / denominator;
}

expr sgd(formula& f) {
  enum : int { param, grad, buffer, weight_decay, momentum, lr, dampening, nesterov, maximize, is_first_step };
  fused_step s(f);
  require(f.has(buffer) != f.is(momentum, 0));
  expr g = s.with_decay(s.gradient(maximize), weight_decay);
  if (f.has(buffer)) {
    const expr velocity = f.flag(is_first_step) ? g : f[momentum] * f[buffer] + s.one_minus(dampening) * g;
    f.write(buffer, velocity);
    g = f.flag(nesterov) ? g + f[momentum] * velocity : velocity;
  }
  return f[param] - f[lr] * g;
}

expr adagrad(formula& f) {
  enum : int { param, grad, sum, step, lr, lr_decay, weight_decay, eps, maximize };
  fused_step s(f);
  const expr g = s.with_decay(s.gradient(maximize), weight_decay);
  const expr total = f[sum] + g * g;
  const expr rate = f[lr] / (1 - (1 - f[step]) * f[lr_decay]);
  f.write(sum, total);
  return f[param] - rate * g / (call(op::sqrt, total) + f[eps]);
}

expr unscale(formula& f) {
  f.raise_if(1, call(op::logical_not, call(op::isfinite, f[0])));
  return f[0] * f[2];
}

/// Gives the norm as it was accumulated; the norm in the dtype that its caller reports; and a float that is non-zero
/// if the caller's next pass is to be skipped. With `max_norm` that pass clips, and its factor follows. Without, it is
/// an optimizer's update, and the norm is that of the unscaled gradients.
expr total_norm(formula& f) {
  enum : int { tensors, order, max_norm, grad_scale, found_inf };
  require(facts(f.common).kind >= category::floating);
  const dtype reported = real_part(f.signature.of_all_items);
  const dtype real = widened(reported);
  expr norm = norm_of(f, real);
  if (f.has(grad_scale)) norm = norm / f.own(grad_scale).to(real);
  f.add_total(norm);
  f.add_total(norm.to(f.has(max_norm) ? reported : dtype::float32));
  if (f.has(max_norm)) {
    const expr factor = f.own(max_norm).to(real) / (norm + 1e-6);
    f.add_total(call(op::ge, factor, 1).to(dtype::float32));
    f.add_total(call(op::minimum, factor, 1));
  } else {
    const expr skips = call(op::logical_not, call(op::isfinite, norm));
    f.add_total((f.has(found_inf) ? call(op::logical_or, skips, f.truth(found_inf)) : skips).to(dtype::float32));
  }
  return norm;
}

}  // namespace

std::vector<operation> training_operations() {
  constexpr u64 state = takes_tensors | is_written | keeps_version;
  constexpr u64 one_value = takes_tensor | holds_one_value | is_unpromoted;
  const parameter gradients{"self"};
  const parameter steps{"state_steps", takes_tensors | holds_one_value};
  const parameter lr{"lr", takes_number | one_value | may_be_on_cpu};
  const parameter weight_decay{"weight_decay", takes_number, {}, {0}};
  const parameter eps{"eps", takes_number};
  const parameter maximize{"maximize", takes_flag};
  const parameter grad_scale{"grad_scale", one_value | may_be_absent};
  const parameter found_inf{"found_inf", one_value | may_be_absent};
  const auto fused = [&](const char* name, expr (*compute)(formula&), std::vector<parameter> own) {
    own.insert(own.begin(), {{"self", state}, {"grads", state}});
    own.insert(own.end(), {grad_scale, {"found_inf", found_inf.traits | skips_call}});
    return operation{name, std::move(own), compute, stands_alone, name};
  };
  // clang-format off
  const std::vector<parameter> of_adam{
      {"exp_avgs", state}, {"exp_avg_sqs", state}, {"max_exp_avg_sqs", state | may_be_absent}, steps, lr,
      {"beta1", takes_number}, {"beta2", takes_number}, weight_decay, eps, {"amsgrad", takes_flag}, maximize};
  return {
      fused("_fused_adam_", adam<false>, of_adam),
      fused("_fused_adamw_", adam<true>, of_adam),
      fused("_fused_sgd_", sgd, {{"momentum_buffer_list", state | may_be_absent}, weight_decay, {"momentum",
       takes_number, {}, {0}}, lr, {"dampening", takes_number}, {"nesterov", takes_flag}, maximize, {"is_first_step",
       takes_flag}}),
      fused("_fused_adagrad_", adagrad,
       {{"state_sums", state}, steps, lr, {"lr_decay", takes_number}, weight_decay, eps, maximize}),
      {"_unscale_", {{"self", state}, {"found_inf", one_value | is_raised}, {"inv_scale", one_value}}, unscale, 0,
       "_unscale_"},
      {"_total_norm", {{"tensors"}, norm_order_parameter(), {"max_norm", takes_number | may_be_absent}, grad_scale,
       found_inf}, total_norm, totals | stands_alone, "_total_norm"},
      {"_scale_", {gradients, {"factor", one_value}, {"skip", one_value | may_be_absent | skips_call}},
       [](formula& f) { return f[0] * f[1]; }, 0, "_scale_"},
      {"_clamp_", {gradients, {"min", takes_number}, {"max", takes_number}},
       [](formula& f) { return call(op::minimum, call(op::maximum, f[0], f[1]), f[2]); }, 0, "_clamp_"},
  };
  // clang-format on
}

}  // namespace eachwise::detail::engine
