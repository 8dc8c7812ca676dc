#include "graph.hpp"

#include <algorithm>
#include <eachwise/plan/error.hpp>

#include "loops.hpp"

namespace eachwise::detail::engine {
namespace {

/// Functions that round nothing, and so give the same value in 16 bits as in float.
bool rounds_nothing(op code) {
  return code == op::abs || code == op::neg || code == op::minimum || code == op::maximum || code == op::fmin ||
         code == op::fmax || code == op::where;
}

bool is_comparison(op code) { return code >= op::eq && code <= op::ge; }

/// Functions whose packed instruction gives the float result, rounded once.
bool rounds_once(op code) { return code == op::add || code == op::sub || code == op::mul; }

}  // namespace

node_id graph::intern(const node& n) {
  const auto is_constant = [&](node_id arg) { return nodes_[arg].code == op::constant; };
  if (n.code <= op::cast && std::ranges::all_of(n.arguments(), is_constant)) {
    node folded{op::constant, n.type};
    loop_arguments args{};
    for (int k = 0; k < n.arity; ++k) args[k] = nodes_[n.args[k]].bits.data();
    loop_for(*this, n)(folded.bits.data(), args, 1);
    return intern(folded);
  }
  const auto [where, added] = ids_.emplace(n, size());
  if (added) {
    nodes_.push_back(n);
    half_twins_.push_back(no_node);
  }
  return where->second;
}

node_id graph::operand(op kind, u32 slot, dtype type, u32 version) {
  return intern({kind, type, 0, {}, {slot, version}});
}

node_id graph::constant(double value, dtype type) {
  return cast(intern({op::constant, dtype::float64, 0, {}, {bit_cast<u64>(value), 0}}), type);
}

node_id graph::in_half(node_id x, dtype half) {
  if (nodes_[x].code == op::constant) {
    const node_id rounded = intern({op::cast, half, 1, {x}});
    return intern({op::cast, nodes_[x].type, 1, {rounded}}) == x ? rounded : no_node;
  }
  const node_id twin = half_twins_[x];
  return twin != no_node && nodes_[twin].type == half ? twin : no_node;
}

node_id graph::apply_in_half(const node& wide, dtype half) {
  node narrow = wide;
  narrow.type = result_of(wide.code, half);
  for (int k = wide.code == op::where ? 1 : 0; k < narrow.arity; ++k) {
    narrow.args[k] = in_half(narrow.args[k], half);
    if (narrow.args[k] == no_node) return no_node;
  }
  return intern(narrow);
}

const node* graph::half_among(const node& wide) const {
  for (const node_id arg : wide.arguments()) {
    if (half_twins_[arg] != no_node) return &nodes_[half_twins_[arg]];
  }
  return nullptr;
}

node_id graph::cast(node_id x, dtype type) {
  const node from = nodes_[x];
  if (from.type == type) return x;
  if (is_float8(type) && from.code == op::cast && from.type == dtype::float32 && nodes_[from.args[0]].type == type)
    return from.args[0];
  if (is_half(type) && from.type == dtype::float32) {
    const node_id narrow = rounds_once(from.code) ? apply_in_half(from, type) : in_half(x, type);
    if (narrow != no_node) return narrow;
  }
  const node_id result = intern({op::cast, type, 1, {x}});
  if (is_half(from.type) && type == dtype::float32 && from.code != op::constant) half_twins_[result] = x;
  return result;
}

node_id graph::reinterpret(node_id x, dtype type) {
  if (nodes_[x].code == op::reinterpret) x = nodes_[x].args[0];
  return nodes_[x].type == type ? x : intern({op::reinterpret, type, 1, {x}});
}

node_id graph::copy(const node& n) {
  if (is_function(n.code)) return apply(n.code, n.arguments());
  return n.code == op::cast ? cast(n.args[0], n.type) : intern(n);
}

node_id graph::dither(node_id x, node_id counter, node_id stream) {
  if (nodes_[x].type != dtype::float32 || nodes_[counter].type != dtype::int32 || nodes_[stream].type != dtype::int32)
    fail("dither takes a float32 and two int32");
  return intern({op::dither, dtype::bfloat16, 3, {x, counter, stream}});
}

node_id graph::apply(op function, std::span<const node_id> args) {
  const function_facts& known = facts(function);
  if (std::ssize(args) != known.arity) fail(known.name, " takes ", known.arity, " arguments, not ", args.size());
  const dtype type = nodes_[args.back()].type;
  if (is_rough && type == dtype::float32 && (function == op::sqrt || function == op::div))
    return apply(function == op::sqrt ? op::rough_sqrt : op::rough_div, args);
  node n{function, result_of(function, type), static_cast<u8>(args.size())};
  for (std::size_t k = 0; k < args.size(); ++k) {
    const dtype expected = function == op::where && k == 0 ? dtype::boolean : type;
    if (nodes_[args[k]].type != expected) fail("argument ", k, " of ", known.name, " must be ", facts(expected).name);
    n.args[k] = args[k];
  }
  if (!takes(function, facts(type).kind))
    throw unsupported(concat(known.name, " is not defined for ", facts(type).name));

  const node* half = rounds_nothing(function) || is_comparison(function) ? half_among(n) : nullptr;
  const node_id narrow = half == nullptr ? no_node : apply_in_half(n, half->type);
  if (narrow != no_node && is_comparison(function)) return narrow;
  const node_id result = intern(n);
  if (narrow != no_node) half_twins_[result] = narrow;
  return result;
}

node_id graph::reduce(op reduction, dtype type, node_id x, node_id order, u32 step) {
  if ((reduction == op::largest || reduction == op::smallest) && half_twins_[x] != no_node) x = half_twins_[x];
  return intern(
      {reduction, type, static_cast<u8>(order == no_node ? 1 : 2), {x, order == no_node ? 0 : order}, {step, 0}});
}

}  // namespace eachwise::detail::engine
