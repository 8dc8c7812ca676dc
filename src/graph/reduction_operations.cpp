// The rows that reduce, over a whole tensor or along dimensions, and those that normalize by a reduction.
#include <limits>
#include <numbers>

#include "formula.hpp"
#include "shapes.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr double infinite = std::numeric_limits<double>::infinity();

layout reduced_over(shaping& s, u64 dimensions) {
  s.made.dimensions = dimensions;
  s.made.from = s.made.whole = s.self().sizes;
  shape sizes;
  for (std::size_t d = 0; d < s.rank(); ++d) {
    if (s.made.has(d)) s.made.from[d] = 1;
    if (!s.made.has(d) || s.keeps_dimensions) sizes.push_back(s.made.from[d]);
  }
  return dense_layout(sizes);
}

/// Naming no dimension means all of them, except to `any` and `all`.
template <bool NoneMeansAll = true>
layout reduction(shaping& s) {
  return reduced_over(s, s.integers == nullptr || (NoneMeansAll && s.integers->empty()) ? ~u64{0} : s.dimensions());
}

layout inner_product(shaping& s) {
  if (s.rank() != 1 || s.tensors[1]->sizes != s.self().sizes)
    s.refuse("it takes two 1-D tensors of one length, not ", shape_text(s.self().sizes), " and ",
             shape_text(s.tensors[1]->sizes));
  return reduction(s);
}

layout along_one(shaping& s) {
  reduction(s);
  return dense_layout(s.self().sizes);
}

/// The integers are the last sizes, which the other tensors have too.
layout along_last(shaping& s) {
  const shape& last = *s.integers;
  const shape& sizes = s.self().sizes;
  if (last.empty() || last.size() > sizes.size() || !std::equal(last.rbegin(), last.rend(), sizes.rbegin()))
    s.refuse("the shape ", shape_text(sizes), " does not end in the normalized_shape ", shape_text(last));
  for (std::size_t k = 1; k < s.tensors.size(); ++k) {
    if (s.tensors[k] != nullptr && s.tensors[k]->sizes != last && s.row.parameters[k].has(may_be_absent))
      s.refuse(s.row.parameters[k].keywords, " has the shape ", shape_text(s.tensors[k]->sizes),
               ", not the normalized_shape ", shape_text(last));
  }
  reduced_over(s, ~u64{0} << (sizes.size() - last.size()));
  return dense_layout(sizes);
}

expr reduced(const formula& f, op reduction, expr x) {
  return f.reduce(reduction, x, facts(x.type()).kind < category::floating ? dtype::int64 : x.type());
}
expr sum(const formula& f, expr x) { return reduced(f, op::sum, x); }
expr average(const formula& f, expr x) { return sum(f, x) / f.count().to(x.type()); }

/// What a mean divides by. The count is given for a shard, and is then the whole tensor's.
expr degrees_of_freedom(const formula& f) {
  enum : int { correction = 4, count };
  const expr elements = f.has(count) ? f.own(count) : f.count();
  const expr freedom = f.has(correction)
                           ? call(op::maximum, elements.to(dtype::float64) - f.own(correction).to(dtype::float64), 0)
                           : elements;
  return freedom.to(f[0].type());
}

expr mean(formula& f) { return sum(f, f[0]) / degrees_of_freedom(f); }

template <op Reduction>
expr extreme(formula& f) {
  f.needs_elements();
  return reduced(f, Reduction, f[0]);
}

/// The first place of the extreme, or of a NaN.
template <op Reduction>
expr place_of(formula& f) {
  f.needs_elements();
  f.needs_same_bits();
  const expr best = reduced(f, Reduction, f.own(0));
  const expr x = f.own(0).to(best.type());
  const expr is_best = call(op::logical_or, call(op::eq, x, best), call(op::ne, x, x));
  return reduced(f, op::smallest, call(op::where, is_best, f.index(), f.index().constant(0x1p62)));
}

expr norm_operand(const formula& f, dtype real) {
  const dtype given = f.kind_of(0).type;
  if (facts(given).kind != category::complex) return (given == real ? f.own(0) : f.own(0).to(real)).to(widened(real));
  return f.own(0).to(real == dtype::float64 ? dtype::complex128 : dtype::complex64);
}

expr vector_norm(formula& f) {
  if (f.is(1, infinite) || f.is_negative(1)) f.needs_elements();
  return norm_of(f, f.common);
}

expr below_largest(const formula& f) { return f[0] - reduced(f, op::largest, f[0]); }

expr softmax(formula& f) {
  const expr weight = call(op::exp2, below_largest(f) * std::numbers::log2e);
  return weight * (1 / sum(f, weight));
}

expr logsumexp(formula& f) {
  require(facts(f.common).kind == category::floating);
  const expr largest = reduced(f, op::largest, f[0]);
  const expr shift = call(op::where, call(op::eq, call(op::abs, largest), infinite), largest.constant(0), largest);
  return call(op::log, sum(f, call(op::exp, f[0] - shift))) + shift;
}

/// Of `layer_norm`, which is centred, and `rms_norm`.
template <bool IsCentred>
struct normalization {
  explicit normalization(const formula& f) : x(IsCentred ? f[0] - average(f, f[0]) : f[0]) {
    constexpr int eps = IsCentred ? 4 : 3;
    require(facts(f.common).kind == category::floating);
    scale = call(op::rsqrt, average(f, x * x) +
                                (f.has(eps) ? f[eps] : x.constant(f.common == dtype::float64 ? 0x1p-52 : 0x1p-23)));
  }
  [[nodiscard]] expr unit() const { return x * scale; }

  expr x;
  expr scale;
};

/// The weight is argument 2.
expr weighted(const formula& f, expr x) { return f.has(2) ? x * f.own(2).to(x.type()) : x; }

expr layer_norm(formula& f) {
  const expr scaled = weighted(f, normalization<true>(f).unit());
  return f.has(3) ? scaled + f.own(3).to(scaled.type()) : scaled;
}

expr rms_norm(formula& f) { return weighted(f, normalization<false>(f).unit()); }

template <bool IsCentred>
expr normalization_input(formula& f) {
  const normalization<IsCentred> n(f);
  const expr g = weighted(f, f.cotangent());
  // The scale is taken out of the sum, which then shares the pass of the squares.
  const expr across = g - n.x * (average(f, g * n.x) * n.scale * n.scale);
  return n.scale * (IsCentred ? across - average(f, g) : across);
}

/// The elements that are the extreme share the cotangent.
expr shared_among(formula& f, expr is_extreme) {
  f.needs_same_bits();
  const expr share = is_extreme.to(f[0].type());
  return f.cotangent() / sum(f, share) * share;
}

expr among_equals(formula& f) { return shared_among(f, call(op::eq, f[0], f.result())); }

expr among_equals_or_nans(formula& f) { return shared_among(f, either(call(op::eq, f[0], f.result()), is_nan(f[0]))); }

template <op Reduction>
expr at_place(formula& f) {
  return choose(call(op::eq, f.index(), place_of<Reduction>(f)), f.cotangent(), 0);
}

expr norm_input(formula& f) {
  const expr x = f[0];
  const expr g = f.cotangent();
  if (f.is(1, 0)) return x.constant(0);
  if (f.is(1, 1)) return call(op::sign, x) * g;
  const expr norm = f.result();
  if (f.is(1, 2)) return g * choose(call(op::eq, norm, 0), 0, x * (1 / norm));
  if (f.is(1, infinite) || f.is(1, -infinite))
    return call(op::sign, x) * shared_among(f, either(call(op::eq, call(op::abs, x), norm), is_nan(x)));
  const expr part = call(op::pow, call(op::abs, x) / norm, f.own(1).to(x.type()) - 1);
  return g * choose(either(call(op::eq, x, 0), call(op::eq, norm, 0)), 0, call(op::copysign, part, x));
}

}  // namespace

parameter norm_order_parameter() {
  return {"ord p", takes_number | read_on_host, 2, {2, 1, 0, infinite, -infinite}, "ord"};
}

expr norm_of(const formula& f, dtype real) {
  const expr x = norm_operand(f, real);
  if (f.is(1, 2)) return f.reduce(op::norm2, x, widened(real));
  if (f.is(1, 1)) return sum(f, call(op::abs, x));
  if (f.is(1, 0)) return sum(f, call(op::ne, x, 0)).to(widened(real));
  if (f.is(1, -infinite)) return reduced(f, op::smallest, call(op::abs, x));
  // The maximum with 0 is for a list or a shard without elements.
  if (f.is(1, infinite)) return call(op::maximum, reduced(f, op::largest, call(op::abs, x)), 0);
  return f.reduce(op::norm, x, widened(real), f.own(1).to(dtype::float64).id);
}

std::vector<derivative> reduction_derivatives() {
  constexpr auto unchanged = EACHWISE_FORMULA(f.cotangent());
  // clang-format off
  return {
      {"sum", {unchanged}},
      {"mean", {EACHWISE_FORMULA(f.cotangent() / degrees_of_freedom(f))}},
      {"amax", {among_equals}},
      {"amin", {among_equals}},
      {"amax.whole", {among_equals_or_nans}},
      {"amin.whole", {among_equals_or_nans}},
      {"amax.first", {at_place<op::largest>}},
      {"amin.first", {at_place<op::smallest>}},
      {"vector_norm", {norm_input}},
      {"dot", {EACHWISE_FORMULA(f.cotangent() * f[1]), EACHWISE_FORMULA(f.cotangent() * f[0])}},
      {"logsumexp", {EACHWISE_FORMULA(f.cotangent() * call(op::exp, f[0] - f.result()))}},
      {"softmax", {EACHWISE_FORMULA(f.result() * (f.cotangent() - sum(f, f.cotangent() * f.result())))}},
      {"log_softmax", {EACHWISE_FORMULA(f.cotangent() - call(op::exp, f.result()) * sum(f, f.cotangent()))}},
      {"layer_norm", {normalization_input<true>, nullptr,
       EACHWISE_FORMULA(f.cotangent() * normalization<true>(f).unit()), unchanged}},
      {"rms_norm", {normalization_input<false>, nullptr,
       EACHWISE_FORMULA(f.cotangent() * normalization<false>(f).unit())}},
  };
  // clang-format on
}

std::vector<operation> reduction_operations() {
  const parameter self{.keywords = "input x", .names = "self"};
  const parameter dim{"dim axis", takes_integers | not_in_lists};
  const parameter keep{"keepdim keepdims", takes_flag | not_in_lists};
  const parameter type{"dtype", takes_dtype | may_be_absent};
  const parameter sizes{"normalized_shape", takes_integers};
  const parameter weight{"weight", takes_tensors | may_be_absent};
  constexpr u64 keeps_shape = needs_shapes | autocasts;

  // clang-format off
  return {
      {"sum", {self, dim, keep, type}, EACHWISE_FORMULA(sum(f, f[0])), reduces | autocasts, {}, reduction},
      {"mean", {self, dim, keep, type, {"correction"}, {"count"}}, mean, reduces, {}, reduction},
      {"amax", {self, dim, keep}, extreme<op::largest>, reduces, "max", reduction},
      {"amin", {self, dim, keep}, extreme<op::smallest>, reduces, {}, reduction},
      {"argmax", {self, dim, keep}, place_of<op::largest>, reduces | needs_shapes, {}, reduction},
      {"argmin", {self, dim, keep}, place_of<op::smallest>, reduces | needs_shapes, {}, reduction},
      {"any", {self, dim, keep}, EACHWISE_FORMULA(sum(f, f.truth(0)) > 0), reduces, {}, reduction<false>},
      {"all", {self, dim, keep}, EACHWISE_FORMULA(1 > sum(f, call(op::logical_not, f.truth(0)))), reduces, {},
       reduction<false>},
      {"count_nonzero", {self, dim}, EACHWISE_FORMULA(sum(f, f.truth(0))), reduces, {}, reduction},
      {"vector_norm", {self, norm_order_parameter(), dim, keep, type}, vector_norm, reduces | autocasts, "norm",
       reduction},
      {"powsum", {self, {"ord", takes_number | read_on_host, 2, {1, 2}}, type},
       EACHWISE_FORMULA(sum(f, power(f, call(op::abs, norm_operand(f, f.common))))), reduces, "powsum", reduction},
      {"dot", {self, {"tensor other"}}, EACHWISE_FORMULA(sum(f, f[0] * f[1])),
       reduces | needs_shapes | autocast_promotes, {}, inner_product},
      {"logsumexp", {self, dim, keep}, logsumexp, reduces | needs_shapes | autocasts, {}, reduction},

      {"softmax", {self, dim, type}, softmax, keeps_shape, {}, along_one},
      {"log_softmax", {self, dim, type},
       EACHWISE_FORMULA(below_largest(f) - call(op::log, sum(f, call(op::exp, below_largest(f))))), keeps_shape, {},
       along_one},
      {"layer_norm", {self, sizes, weight, {"bias", weight.traits}, {"eps", takes_number, 1e-5}}, layer_norm,
       keeps_shape, {}, along_last},
      {"rms_norm", {self, sizes, weight, {"eps", takes_number}}, rms_norm, needs_shapes, {}, along_last},
  };
  // clang-format on
}

}  // namespace eachwise::detail::engine
