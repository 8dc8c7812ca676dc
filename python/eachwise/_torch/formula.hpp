// The notation that the tables of operations are written in. It builds a graph, with PyTorch's conversions.
#pragma once

#include "operation.hpp"

namespace eachwise::detail::binding {

using engine::op;

struct expr {
  engine::graph* g;
  engine::node_id id;

  [[nodiscard]] dtype type() const { return (*g)[id].type; }
  /// PyTorch reaches a 16-bit float through float32, rounding twice.
  [[nodiscard]] expr to(dtype target) const;
  /// A constant of the same dtype.
  [[nodiscard]] expr constant(double value) const { return {g, g->constant(value, type())}; }
};

expr call(op function, std::initializer_list<expr> args);
inline expr operator+(expr a, expr b) { return call(op::add, {a, b}); }
inline expr operator-(expr a, expr b) { return call(op::sub, {a, b}); }
inline expr operator*(expr a, expr b) { return call(op::mul, {a, b}); }
inline expr operator/(expr a, expr b) { return call(op::div, {a, b}); }
inline expr operator-(expr a) { return call(op::neg, {a}); }
inline expr operator-(double a, expr b) { return b.constant(a) - b; }
inline expr operator/(double a, expr b) { return b.constant(a) / b; }

class formula {
 public:
  /// `result` is the dtype that PyTorch's per-tensor op gives, where there is one.
  formula(const operation& defined, const item_signature& signature, std::optional<dtype> result);

  dtype common;  ///< what the tensors are converted to; arithmetic widens it if it has 16 bits

  [[nodiscard]] const item_signature& signature() const { return signature_; }
  [[nodiscard]] const kind& kind_of(int k) const { return signature_.arguments[k]; }
  [[nodiscard]] dtype dtype_of(int k) const;
  [[nodiscard]] bool has(int k) const { return kind_of(k).form != kind::absent; }
  [[nodiscard]] bool flag(int k) const { return kind_of(k).special != 0; }
  /// Whether argument k is known to have this one of its parameter's special values.
  [[nodiscard]] bool is(int k, double special) const;

  /// Argument k in its own dtype.
  expr raw(int k);
  /// Argument k in the dtype of the arithmetic. A number is not rounded to 16 bits on the way.
  expr operator[](int k);
  expr constant(double value, dtype type) { return {&graph_, graph_.constant(value, type)}; }
  expr reduce(op reduction, dtype accumulator, expr x, std::optional<expr> order = {});

  /// The operation's result: written to its first argument if it is in place, else returned.
  void give(expr value);
  void write(int k, expr value);
  void add_result(expr value);
  void raise_if(int k, expr condition);
  void needs_elements() { recipe_.needs_elements = true; }

  recipe finish();

 private:
  const operation& operation_;
  const item_signature& signature_;
  std::optional<dtype> result_;
  engine::graph graph_;
  recipe recipe_;
};

/// Argument 0 as `real` holds it, in the dtype of the arithmetic, which is complex if the argument is.
expr norm_operand(formula& f, dtype real);

/// The norm of x, in a real dtype, of the order that argument k gives.
expr norm_of(formula& f, expr x, int k);
parameter norm_order_parameter();

}  // namespace eachwise::detail::binding
