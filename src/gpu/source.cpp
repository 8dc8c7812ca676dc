#include "source.hpp"

#include <algorithm>
#include <cstdio>
#include <unordered_map>

#include "graph/reducers.hpp"

namespace eachwise::detail::engine {
namespace {

std::string identifier(std::string_view label) {
  std::string name = "eachwise_";
  for (const char c : label.substr(0, 48)) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    name += plain ? c : '_';
  }
  return name + "_fn";
}

std::string hex(u64 bits) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%llxULL", bits);
  return text;
}

/// Bit patterns, since decimal text cannot spell NaN or an infinity, and may round differently.
std::string literal(const node& constant) {
  const dtype_facts& type = facts(constant.type);
  if (constant.type == dtype::complex128) {
    return concat("complex<double>{bit_cast<double>(", hex(constant.bits[0]), "), bit_cast<double>(",
                  hex(constant.bits[1]), ")}");
  }
  return concat("bit_cast<", type.spelling, ">(u", 8 * type.bytes, "{", hex(constant.bits[0]), "})");
}

std::string source_type(const graph& g, const connection& c, bool output) {
  const std::string element = concat("<", facts(g[c.node].type).spelling, ">");
  if (c.kind == port::partials)
    return concat(output ? "partials_out<" : "partials_in<", reducer_for(g, g[c.node]).spelling, ">");
  if (c.kind == port::flag) return "flag_out";
  if (c.kind == port::index) return "index_in";
  if (output) return "array_out" + element;
  return (c.kind == port::array ? "array_in" : c.kind == port::value ? "value_in" : "cell_in") + element;
}

std::string callee(op code) {
  return is_function(code) ? concat("eachwise::", facts(code).name) : code == op::dither ? "dither" : "";
}

/// Packs pay where there is 16-bit arithmetic, and keep a copied NaN's bits.
bool wants_packs(const graph& g, const pass& p) {
  const auto on_halves = [&](node_id id) {
    return is_function(g[id].code) && is_half(g[g[id].arguments().back()].type);
  };
  const auto stays_half = [&](const connection& output) {
    const node& n = g[produced(g, output)];
    return is_half(n.type) && n.code == op::array;
  };
  return !p.over_items && !dithers(g, p) &&
         (std::ranges::any_of(p.body, on_halves) || std::ranges::any_of(p.outputs, stays_half));
}

/// What the functor returns for an output. The kernel's store rounds floats to 16 bits itself, two at a time.
node_id returned_for(const graph& g, const connection& output) {
  const node& n = g[produced(g, output)];
  const bool rounds =
      output.kind == port::array && n.code == op::cast && is_half(n.type) && g[n.args[0]].type == dtype::float32;
  return rounds ? n.args[0] : produced(g, output);
}

template <class Range, class Spell>
std::string listed(const Range& range, const Spell& spell) {
  std::string text;
  for (const auto& each : range) text += concat(text.empty() ? "" : ", ", spell(each));
  return text;
}

}  // namespace

std::string functor_source(const graph& g, const pass& p, std::string_view label) {
  // Names follow positions in the pass, so that graphs which differ only on the host share a kernel.
  std::unordered_map<node_id, std::string> names;
  for (const connection& input : p.inputs) names.emplace(input.node, concat("x", names.size()));
  for (const node_id id : p.body) names.emplace(id, concat("v", names.size()));
  const auto name = [&](node_id id) { return names.at(id); };

  // A copy of a long function for each use takes a tenth of a second to compile, and overflows the instruction cache.
  constexpr int most_copies = 16;
  const auto is_long = [](const node& n) { return instructions_of(n.code) >= costly_instructions; };
  const bool shares_code = std::ranges::count_if(p.body, [&](node_id id) { return is_long(g[id]); }) > most_copies;

  const std::string functor = identifier(label);
  std::string text =
      concat(dithers(g, p) ? "#include \"dither.hpp\"\n" : "",
             "#include \"kernels.hpp\"\n\nnamespace eachwise::detail {\n\nstruct ", functor,
             " {\n  EACHWISE_DEVICE auto operator()(",
             listed(p.inputs, [&](const connection& c) { return "auto " + name(c.node); }), ") const {\n");
  for (const node_id id : p.body) {
    const node& n = g[id];
    const std::string args = listed(n.arguments(), name);
    const std::string value = n.code == op::cast          ? args
                              : shares_code && is_long(n) ? concat("out_of_line(", callee(n.code), ", ", args, ")")
                                                          : concat(callee(n.code), "(", args, ")");
    text +=
        concat("    const auto ", name(id), " = ",
               n.code == op::constant ? literal(n) : concat("cast<", facts(n.type).spelling, ">(", value, ")"), ";\n");
  }
  const std::string results = listed(p.outputs, [&](const connection& c) {
    return name(names.contains(returned_for(g, c)) ? returned_for(g, c) : produced(g, c));
  });
  text +=
      concat("    return ", p.outputs.size() == 1 ? results : concat("make_results(", results, ")"), ";\n  }\n};\n\n");
  text += concat(
      "using generated_functor = ", wants_packs(g, p) ? concat("marked<", functor, ", mark_packed>") : functor, ";\n");
  text += concat("using generated_signature = signature<type_list<",
                 listed(p.inputs, [&](const connection& c) { return source_type(g, c, false); }), ">, type_list<",
                 listed(p.outputs, [&](const connection& c) { return source_type(g, c, true); }), ">>;\n");
  return text + "\n}  // namespace eachwise::detail\n";
}

std::string kernel_name(const pass& p, const kernel_variant& variant, int size_class) {
  const std::string scope = "eachwise::detail::";
  const std::string table = concat(scope, "tile_table<", table_bytes(size_class, generated_format.functor_bytes), ">");
  const std::string rest = concat(scope, "generated_signature, ", table, ", ", scope, "generated_functor");
  if (p.over_items) return concat(scope, "item_kernel<", rest, ">");
  const std::string shape = concat(scope, "variant<", p.load.lane_elements(variant.vector_bytes), ", ", variant.vectors,
                                   ", ", variant.shifted ? "true" : "false");
  if (variant.load == load_method::table)
    return concat(scope, "lookup_kernel<", shape, ", eachwise::load_method::table>, ", table, ">");
  return concat(scope, "tile_kernel<", shape, ">, ", rest, variant.persistent ? ", true>" : ">");
}

std::string tabulate_source(const graph& g, const pass& p, std::string_view label) {
  std::string text = concat(functor_source(g, p, label), "\n", lookup_source,
                            "\nnamespace eachwise::detail {\n\nstruct bound_functor {\n");
  std::string element;
  const std::string arguments = listed(p.inputs, [&](const connection& c) -> std::string {
    if (c.kind == port::array) {
      element = facts(g[c.node].type).spelling;
      return "x";
    }
    const std::string name = concat("source", &c - p.inputs.data());
    text += concat("  alignas(", bound_source_bytes, ") ", source_type(g, c, false), " ", name, ";\n");
    return name + ".open().value";
  });
  return text +
         concat("  EACHWISE_DEVICE auto operator()(auto x) const { return unmarked_t<generated_functor>{}(", arguments,
                "); }\n};\n\n", "using table_in = ", element,
                ";\nusing table_out = ", facts(g[p.outputs[0].node].type).spelling,
                ";\nusing table_functor = ", wants_packs(g, p) ? "marked<bound_functor, mark_packed>" : "bound_functor",
                ";\n\n}  // namespace eachwise::detail\n");
}

}  // namespace eachwise::detail::engine
