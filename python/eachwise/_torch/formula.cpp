#include "formula.hpp"

#include <limits>

namespace eachwise::detail::binding {

constexpr double infinite = std::numeric_limits<double>::infinity();

expr expr::to(dtype target) const {
  const bool via_float = engine::is_half(target) && target != type();
  return {g, g->cast(via_float ? g->cast(id, dtype::float32) : id, target)};
}

expr call(op function, std::initializer_list<expr> args) {
  std::vector<engine::node_id> ids;
  for (const expr& arg : args) ids.push_back(arg.id);
  engine::graph* g = args.begin()->g;
  return {g, g->apply(function, ids)};
}

formula::formula(const operation& defined, const item_signature& signature, std::optional<dtype> result)
    : common(result ? *result : dtype::float32), operation_(defined), signature_(signature), result_(result) {
  if (!result) common = dtype_of(0);
}

dtype formula::dtype_of(int k) const {
  if (const auto type = engine_dtype(kind_of(k).type)) return *type;
  throw engine::unsupported("dtype");
}

bool formula::is(int k, double special) const {
  const std::vector<double>& specials = operation_.parameters[k].specials;
  const std::size_t which = kind_of(k).special;
  return which >= 1 && which <= specials.size() && specials[which - 1] == special;
}

expr formula::raw(int k) {
  const kind::form_type form = kind_of(k).form;
  return {&graph_, graph_.operand(form == kind::array  ? op::array
                                  : form == kind::cell ? op::cell
                                                       : op::value,
                                  k, dtype_of(k))};
}

expr formula::operator[](int k) {
  const kind& argument = kind_of(k);
  const bool on_cpu = argument.form == kind::host || !signature_.on_gpu;
  const bool unrounded = argument.rank == kind::number || (argument.form != kind::array && on_cpu);
  return (unrounded ? raw(k) : raw(k).to(common)).to(engine::widened(common));
}

expr formula::reduce(op reduction, dtype accumulator, expr x, std::optional<expr> order) {
  return {&graph_, graph_.reduce(reduction, accumulator, x.id, order ? order->to(dtype::float64).id : engine::no_node)};
}

void formula::give(expr value) {
  value = value.to(result_.value_or(common));
  operation_.results == returns::nothing ? write(0, value) : add_result(value);
}

void formula::write(int k, expr value) {
  graph_.write(engine::target::array, k, value.to(dtype_of(k)).id);
  recipe_.stored_slots |= u64{1} << k;
}

void formula::add_result(expr value) {
  const auto slot = static_cast<u32>(signature_.arguments.size() + recipe_.results.size());
  graph_.write(operation_.results == returns::tensor_each ? engine::target::array : engine::target::cell, slot,
               value.id);
  if (operation_.results != returns::tensor_each) recipe_.value_results |= u64{1} << recipe_.results.size();
  recipe_.results.push_back(torch_dtype(value.type()));
}

void formula::raise_if(int k, expr condition) { graph_.write(engine::target::flag, k, condition.id); }

recipe formula::finish() {
  std::string_view label = operation_.name;  // an in-place form shares the kernels of the other
  while (label.ends_with('_')) label.remove_suffix(1);
  recipe_.arithmetic = engine::widened(common);
  recipe_.code = std::make_unique<engine::program>(std::move(graph_), label);
  return std::move(recipe_);
}

parameter norm_order_parameter() { return {"ord", takes_number | read_on_host, 2, {2, 1, 0, infinite, -infinite}}; }

expr norm_operand(formula& f, dtype real) {
  if (engine::facts(f.dtype_of(0)).kind != category::complex) return f.raw(0).to(real).to(engine::widened(real));
  return f.raw(0).to(real == dtype::float64 ? dtype::complex128 : dtype::complex64);
}

expr norm_of(formula& f, expr x, int k) {
  const dtype real = engine::real_part(x.type());
  if (f.is(k, 2)) return f.reduce(op::norm2, real, x);
  if (f.is(k, 1)) return f.reduce(op::sum, real, call(op::abs, {x}));
  if (f.is(k, 0)) return f.reduce(op::sum, dtype::int64, call(op::ne, {x, x.constant(0)})).to(real);
  if (f.is(k, -infinite)) return f.reduce(op::smallest, real, call(op::abs, {x}));
  // The maximum with 0 is for a list without elements.
  if (f.is(k, infinite))
    return call(op::maximum, {f.reduce(op::largest, real, call(op::abs, {x})), f.constant(0, real)});
  return f.reduce(op::norm, real, x, f.raw(k));
}

}  // namespace eachwise::detail::binding
