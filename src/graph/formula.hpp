// The notation that the rows of the table of operations are written in.
#pragma once

#include "record.hpp"

namespace eachwise::detail::engine {

/// A node of a graph. A plain number beside it becomes a constant of its dtype.
struct expr {
  graph* g = nullptr;
  node_id id = no_node;

  [[nodiscard]] dtype type() const { return (*g)[id].type; }
  /// PyTorch reaches a narrower float through float32, rounding twice.
  [[nodiscard]] expr to(dtype target) const {
    return {g, g->cast(target != type() ? g->cast(id, widened(target)) : id, target)};
  }
  [[nodiscard]] expr constant(double value) const { return {g, g->constant(value, type())}; }
};

template <class... Rest>
expr call(op function, expr first, Rest... rest) {
  [[maybe_unused]] const auto id_of = [&]<class T>(T each) {
    if constexpr (same<T, expr>)
      return each.id;
    else
      return first.constant(each).id;
  };
  return {first.g, first.g->apply(function, std::array{first.id, id_of(rest)...})};
}

#define EACHWISE_OPERATOR(sign, function)                                        \
  inline expr operator sign(expr a, expr b) { return call(op::function, a, b); } \
  inline expr operator sign(expr a, double b) { return a sign a.constant(b); }   \
  inline expr operator sign(double a, expr b) { return b.constant(a) sign b; }
EACHWISE_OPERATOR(+, add)
EACHWISE_OPERATOR(-, sub)
EACHWISE_OPERATOR(*, mul)
EACHWISE_OPERATOR(/, div)
EACHWISE_OPERATOR(>, gt)
#undef EACHWISE_OPERATOR
inline expr operator-(expr a) { return call(op::neg, a); }

template <class A, class B>
expr choose(expr condition, A yes, B no) {
  if constexpr (same<A, expr> && same<B, expr>)
    return call(op::where, condition, yes, no);
  else if constexpr (same<A, expr>)
    return call(op::where, condition, yes, yes.constant(no));
  else
    return call(op::where, condition, no.constant(yes), no);
}
inline expr either(expr a, expr b) { return call(op::logical_or, a, b); }
inline expr both(expr a, expr b) { return call(op::logical_and, a, b); }
inline expr is_nan(expr x) { return call(op::ne, x, x); }

inline void require(bool is_supported) {
  if (!is_supported) throw unsupported("arguments");
}

/// What a variable of a record holds.
struct variable {
  expr value;  ///< in float32 if the type has 16 bits
  kind is;
  std::optional<double> known = {};  ///< a number that is compiled in, or that has one of its special values
  bool is_input = false;
};

/// One step, as its row's formula sees it.
class formula {
 public:
  formula(const step& taken, std::vector<variable> arguments, const record& whole, const item_signature& of_item,
          lowered& made)
      : common(taken.common),
        signature(of_item),
        step_(taken),
        arguments_(std::move(arguments)),
        record_(whole),
        made_(made) {}

  const dtype common;  ///< what the tensors are converted to; arithmetic widens it if it has 16 bits
  const item_signature& signature;

  [[nodiscard]] const kind& kind_of(int k) const { return arguments_[k].is; }
  [[nodiscard]] bool has(int k) const { return kind_of(k).form != kind::absent; }
  /// Whether argument k is known to have this value.
  [[nodiscard]] bool is(int k, double special) const { return arguments_[k].known == special; }
  [[nodiscard]] bool flag(int k) const { return !is(k, 0); }
  [[nodiscard]] bool is_negative(int k) const;

  /// Argument k in its own dtype, or in float32 if that has 16 bits.
  [[nodiscard]] expr own(int k) const { return arguments_[k].value; }
  [[nodiscard]] expr truth(int k) const { return own(k).to(dtype::boolean); }
  /// Argument k in the dtype of the arithmetic.
  expr operator[](int k) const;
  /// Of arguments a and b, as PyTorch compares them: in their common dtype.
  [[nodiscard]] expr compare(op comparison, int a, int b) const;

  /// Over what the step reduces. The result broadcasts against the argument.
  [[nodiscard]] expr reduce(op reduction, expr x, dtype accumulator, node_id order = no_node) const {
    return {x.g, x.g->reduce(reduction, accumulator, x.id, order, tag())};
  }
  [[nodiscard]] expr count() const { return {&made_.nodes, made_.nodes.operand(op::count, tag(), dtype::int64)}; }
  [[nodiscard]] expr index() const { return {&made_.nodes, made_.nodes.operand(op::index, tag(), dtype::int64)}; }
  /// For a reduction without an identity.
  void needs_elements() {
    if (!record_.of_shards) made_.steps_without_identity.push_back(tag());
  }

  /// For a formula that looks for a reduction's result among the elements, which a later pass computes again.
  void needs_same_bits() { made_.nodes.is_exact = true; }

  // For derivatives.
  [[nodiscard]] expr cotangent() const { return arguments_.back().value.to(widened(common)); }
  [[nodiscard]] expr result() { return step_.row->original(*this).to(widened(common)); }

  // For the rows that do more than give one result. Their arguments are a call's inputs.
  void write(int k, expr value);
  void raise_if(int k, expr condition) { made_.nodes.write(target::flag, k, condition.id); }
  void add_total(expr value);

 private:
  /// Without shapes, all steps reduce the same elements, and so can share nodes. So does a derivative with its step.
  [[nodiscard]] u32 tag() const {
    if (!signature.is_shaped) return 0;
    return step_.row->has(differentiates) ? step_.arguments.end()[-2].position() : &step_ - record_.steps.data();
  }

  const step& step_;
  std::vector<variable> arguments_;
  const record& record_;
  lowered& made_;
};

#define EACHWISE_FORMULA(...) [](formula& f) -> expr { return __VA_ARGS__; }

/// Argument 0 // argument 1, which is not floor(a / b) where that quotient rounds up to a whole number.
expr floored_quotient(formula& f);

/// x to the power of argument 1.
expr power(const formula& f, expr x);

/// The norm of argument 0 in a real dtype, of the order that argument 1 gives.
expr norm_of(const formula& f, dtype real);
parameter norm_order_parameter();

}  // namespace eachwise::detail::engine
