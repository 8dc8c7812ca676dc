#include "source.hpp"

#include <algorithm>
#include <cstdio>
#include <set>
#include <unordered_map>

#include "graph/reducers.hpp"
#include "nvrtc.hpp"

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
  return is_function(code) ? concat("graph_functions::", facts(code).name) : code == op::dither ? "dither" : "";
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
  const auto reinterprets = [&](node_id id) { return g[id].code == op::reinterpret; };
  return !p.over_items && !dithers(g, p) && std::ranges::none_of(p.body, reinterprets) &&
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

std::string preamble(const graph& g, const char* kernels) {
  bool has_dither = false;
  for (node_id id = 0; id < g.size(); ++id) has_dither = has_dither || g[id].code == op::dither;
  return concat(g.is_exact ? without_contraction : "", has_dither ? "#include \"dither.hpp\"\n" : "",
                "#include \"graph_functions.hpp\"\n#include \"", kernels, "\"\n\nnamespace eachwise::detail {\n\n");
}

std::string marked_for(const graph& g, const pass& p, const std::string& functor) {
  return wants_packs(g, p) ? concat("marked<", functor, ", mark_packed>") : functor;
}

std::string functor_text(const graph& g, const pass& p, const std::string& functor) {
  // Names follow positions in the pass, so that graphs which differ only on the host share a kernel.
  std::unordered_map<node_id, std::string> names;
  for (const connection& input : p.inputs) names.emplace(input.node, concat("x", names.size()));
  for (const node_id id : p.body) names.emplace(id, concat("v", names.size()));
  const auto name = [&](node_id id) { return names.at(id); };

  // A copy of a long function for each use takes a tenth of a second to compile, and overflows the instruction cache.
  constexpr int most_copies = 16;
  const auto is_long = [](const node& n) { return instructions_of(n.code) >= costly_instructions; };
  const bool shares_code = std::ranges::count_if(p.body, [&](node_id id) { return is_long(g[id]); }) > most_copies;

  std::string text =
      concat("struct ", functor, " {\n  EACHWISE_DEVICE auto operator()(",
             listed(p.inputs, [&](const connection& c) { return "auto " + name(c.node); }), ") const {\n");
  for (const node_id id : p.body) {
    const node& n = g[id];
    const std::string args = listed(n.arguments(), name);
    std::string value = shares_code && is_long(n) ? concat("out_of_line(", callee(n.code), ", ", args, ")")
                                                  : concat(callee(n.code), "(", args, ")");
    if (n.code == op::cast) value = args;
    if (n.code == op::reinterpret)
      value = concat("same_bits<", facts(n.type).spelling, ", ", facts(g[n.args[0]].type).spelling, ">(", args, ")");
    text +=
        concat("    const auto ", name(id), " = ",
               n.code == op::constant ? literal(n) : concat("cast<", facts(n.type).spelling, ">(", value, ")"), ";\n");
  }
  const std::string results = listed(p.outputs, [&](const connection& c) {
    return name(names.contains(returned_for(g, c)) ? returned_for(g, c) : produced(g, c));
  });
  return concat(text, "    return ", p.outputs.size() == 1 ? results : concat("make_results(", results, ")"),
                ";\n  }\n};\n\n");
}

/// The body of a nest's program, as device/kernels/team.hpp runs it.
class nest_writer {
 public:
  nest_writer(const graph& g, const pass_plan& plan, const nest_ports& ports) : g_(g), plan_(plan), ports_(ports) {}

  std::string body() {
    // Cells come first, since one thread may write what the others of its team read.
    for (const pass& p : plan_.passes) {
      for (const connection& c : p.inputs) {
        if (c.kind == port::cell) declare(c, "cell", c.slot);
      }
    }
    for (std::size_t index = 0; index < plan_.passes.size(); ++index) {
      for (const connection& c : plan_.passes[index].inputs) {
        if (c.kind == port::array || c.kind == port::index)
          declare(c, c.kind == port::array ? "array" : "index", c.slot);
        if (c.kind == port::value)
          declare(c, "value", ports_.load.element_bytes.size() + position(ports_.values, c.node));
      }
      plan_.passes[index].over_items ? row_pass(index) : element_pass(index);
    }
    return text_;
  }

 private:
  static std::size_t position(const std::vector<node_id>& nodes, node_id id) {
    return std::ranges::find(nodes, id) - nodes.begin();
  }
  [[nodiscard]] std::string name(node_id id) const { return names_.at(id); }

  std::string define(const std::string& value) {
    text_ += concat("    auto a", count_, " = ", value, ";\n");
    return concat("a", count_++);
  }
  std::string operand(const char* sort, const char* type, std::size_t number) {
    return define(concat("team.template ", sort, "<", type, ", ", number, ">()"));
  }
  void declare(const connection& c, const char* sort, std::size_t number) {
    if (declared_.emplace(c.node, number).second)
      names_[c.node] = operand(sort, facts(g_[c.node].type).spelling, number);
  }

  void element_pass(std::size_t index) {
    const pass& p = plan_.passes[index];
    std::vector<std::string> outputs;
    for (const connection& c : p.outputs) {
      const std::size_t reduction =
          ports_.load.element_bytes.size() + ports_.values.size() + position(ports_.reductions, c.node);
      if (c.kind == port::partials) {
        outputs.push_back(operand("reduction", reducer_for(g_, g_[c.node]).spelling, reduction));
      } else if (c.kind == port::sum) {
        outputs.push_back(define(concat("summed<", position(ports_.load.column_sums, c.slot), ">(team)")));
      } else {
        outputs.push_back(operand(c.kind == port::flag ? "flag" : "result", facts(g_[c.node].type).spelling, c.slot));
      }
    }
    std::vector<node_id> by_role[4];  // all, kept, fresh, passing
    for (const connection& c : p.inputs) {
      by_role[0].push_back(c.node);
      const int role = neighbour_reads(plan_, index, -1, c) ? 1 : neighbour_reads(plan_, index, 1, c) ? 2 : 3;
      if (c.kind == port::array) by_role[role].push_back(c.node);
    }
    const std::string inputs = listed(by_role, [&](const auto& some) {
      return concat("inputs_of(", listed(some, [&](node_id id) { return name(id); }), ")");
    });
    text_ += concat("    team.template sweep<", ports_.batches[index], ">(", marked_for(g_, p, concat("pass", index)),
                    "{}, ", inputs, ", ", listed(outputs, std::identity{}), ");\n");
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (p.outputs[k].kind == port::partials) names_[p.outputs[k].node] = define(outputs[k] + ".total()");
    }
  }

  void row_pass(std::size_t index) {
    const pass& p = plan_.passes[index];
    std::string call = concat("run_once(pass", index, "{}");
    for (const connection& c : p.inputs) call += ", " + name(c.node);
    const std::string all = define(call + ")");
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      const connection& c = p.outputs[k];
      const std::string result =
          concat("result_of<", facts(g_[c.node].type).spelling, ", ", k, ", ", p.outputs.size(), ">(", all, ")");
      const bool is_prelude = index == 0 && ports_.load.updates_scales;
      if (c.kind == port::carried)
        names_[c.node] = define(is_prelude ? concat("computed_once<", k, ">(team, ", result, ")") : result);
      if (c.kind == port::cell) text_ += concat("    team.template store<", c.slot, ">(", result, ");\n");
    }
  }

  const graph& g_;
  const pass_plan& plan_;
  const nest_ports& ports_;
  std::set<std::pair<node_id, std::size_t>> declared_;  // with the operand that it is read from
  std::unordered_map<node_id, std::string> names_;
  std::size_t count_ = 0;
  std::string text_;
};

std::string table_type(int size_class) {
  return concat("eachwise::detail::tile_table<", table_bytes(size_class, generated_format.functor_bytes), ">");
}

}  // namespace

std::string nest_source(const graph& g, const pass_plan& plan, const nest_ports& ports, std::string_view label) {
  const team_workload& load = ports.load;
  std::string text = concat(load.reduces ? "#include \"norm.hpp\"\n#include \"split_team.hpp\"\n" : "",
                            load.updates_scales ? "#include \"block_team.hpp\"\n" : "",
                            preamble(g, load.column_sums.empty() ? "row_team.hpp" : "band_team.hpp"));
  for (std::size_t index = 0; index < plan.passes.size(); ++index)
    text += functor_text(g, plan.passes[index], concat("pass", index));
  std::string members =
      load.updates_scales
          ? concat("  static constexpr int sources = ", load.element_bytes.size() + ports.values.size(),
                   ", block_lanes = ", load.block_lanes, ", prelude_results = ", plan.passes[0].outputs.size(), ";\n")
          : "";
  if (!load.column_sums.empty())
    members += concat("  using sums = indices<", listed(load.column_sums, std::identity{}), ">;\n");
  return concat(text, "struct ", identifier(label), " : row_program<", load.lane_elements, ", ", load.vectors, ", ",
                load.element_bytes.size(), ", ", load.anchor, ", ", std::max(load.element_bytes[load.anchor], 1U),
                load.reduces ? ", true" : ", false", load.stashed_bytes != 0 ? ", true, " : ", false, ",
                load.team_threads, "> {\n", members,
                "  template <class Team>\n  EACHWISE_DEVICE static void run(Team& team) {\n",
                nest_writer(g, plan, ports).body(), "  }\n};\n\nusing generated_program = ", identifier(label),
                ";\n\n}  // namespace eachwise::detail\n");
}

std::string team_kernel_name(std::size_t team, int size_class) {
  return concat("eachwise::detail::team_kernel<eachwise::detail::", team_names[team], ", ", table_type(size_class),
                ", eachwise::detail::generated_program>");
}

std::string functor_source(const graph& g, const pass& p, std::string_view label) {
  std::string text = concat(preamble(g, "kernels.hpp"), functor_text(g, p, identifier(label)),
                            "using generated_functor = ", marked_for(g, p, identifier(label)), ";\n");
  text += concat("using generated_signature = signature<type_list<",
                 listed(p.inputs, [&](const connection& c) { return source_type(g, c, false); }), ">, type_list<",
                 listed(p.outputs, [&](const connection& c) { return source_type(g, c, true); }), ">>;\n");
  return text + "\n}  // namespace eachwise::detail\n";
}

std::string kernel_name(const pass& p, const kernel_variant& variant, int size_class) {
  const std::string scope = "eachwise::detail::";
  const std::string table = table_type(size_class);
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
  return text + concat("  EACHWISE_DEVICE auto operator()(auto x) const { return unmarked_t<generated_functor>{}(",
                       arguments, "); }\n};\n\n", "using table_in = ", element,
                       ";\nusing table_out = ", facts(g[p.outputs[0].node].type).spelling,
                       ";\nusing table_functor = ", marked_for(g, p, "bound_functor"),
                       ";\n\n}  // namespace eachwise::detail\n");
}

}  // namespace eachwise::detail::engine
