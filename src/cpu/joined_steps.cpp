// Neighbouring steps of a pass as one loop, which keeps their values in registers. It has the elements' own definitions
// and no contraction, so it gives the steps' bits.
#include <dlfcn.h>

#include <algorithm>
#include <eachwise/plan/error.hpp>
#include <set>

#include "evaluator.hpp"
#include "settings.hpp"

namespace eachwise::detail::engine {
namespace {

/// The compiler takes about a second for so many.
constexpr std::size_t most_joined_steps = 300;

std::string name_of(u32 value) { return concat("v", value); }

}  // namespace

std::string cpu_pass::expression_for(const node& n) const {
  const char* const result = facts(n.type).spelling;
  const char* const argument = facts(values_[n.arguments().back()].type).spelling;
  std::string arguments;
  for (const u32 arg : n.arguments()) arguments += concat(arguments.empty() ? "" : ", ", name_of(arg));
  if (!is_function(n.code))
    return concat(n.code == op::dither ? "dither" : concat(n.code == op::cast ? "convert<" : "bit_cast<", result, ">"),
                  "(", arguments, ")");
  const char* const function = facts(n.code).name;
  return concat("function_element<plain_t<decltype(graph_functions::", function, ")>, op::", function, ", ", argument,
                ">::of(", arguments, ")");
}

std::string cpu_pass::loop_source(std::span<const step> run, const std::string& name) const {
  std::set<u32> loaded;
  std::string before;
  std::string loads;
  std::string body;
  std::string stores;
  const auto block = [&](u32 value) {
    before += concat("  u8* const b", value, " = blocks[", value, "];\n");
    return concat("b", value);
  };
  for (const step& each : run) {
    for (const u32 arg : each.source.arguments()) {
      const bool is_own = arg >= run.front().result && values_[arg].varies;
      if (is_own || !loaded.insert(arg).second) continue;
      const std::string load =
          concat("const auto ", name_of(arg), " = element_at<", facts(values_[arg].type).spelling, ">(", block(arg));
      values_[arg].varies ? loads += concat("    ", load, ", i);\n") : before += concat("  ", load, ", 0);\n");
    }
    body += concat("    const auto ", name_of(each.result), " = ", expression_for(each.source), ";\n");
    if (values_[each.result].last_use > run.back().result)
      stores += concat("    set_element(", block(each.result), ", i, ", name_of(each.result), ");\n");
  }
  return concat(R"(extern "C" [[gnu::flatten, gnu::visibility("default")]] void )", name,
                "(u8* const* blocks, std::size_t chunks, std::size_t leap) {\n", before,
                "  for (std::size_t done = 0, k = 0; done < chunks; ++done, k = next_chunk(k, leap, chunks))\n"
                "  EACHWISE_INDEPENDENT\n  for (std::size_t j = 0; j < ",
                chunk,
                "; ++j) {\n"
                "    const std::size_t i = k * ",
                chunk, " + j;\n", loads, body, stores, "  }\n}\n\n");
}

std::vector<cpu_pass> cpu_pass::with_joined_steps(std::vector<cpu_pass> passes) {
  std::string source;
  std::vector<std::pair<cpu_pass*, std::size_t>> loops;
  std::size_t budget = most_joined_steps;
  for (cpu_pass& p : passes) {
    const auto is_simple = [](const step& each) {
      return each.vector.run != nullptr && !each.vector.is_transcendental;
    };
    std::vector<step> fewer;
    for (auto first = p.varying_steps_.begin(); first != p.varying_steps_.end();) {
      const std::size_t count =
          std::min<std::size_t>(budget, std::find_if_not(first, p.varying_steps_.end(), is_simple) - first);
      if (count >= 2) {
        source += p.loop_source({first, count}, concat("loop", loops.size()));
        loops.emplace_back(&p, fewer.size());
        budget -= count;
      }
      fewer.push_back(*first);
      first += count >= 2 ? static_cast<std::ptrdiff_t>(count) : 1;
    }
    p.varying_steps_ = std::move(fewer);
  }
  if (loops.empty() || !current_settings().load_host_code) return {};
  source = concat("#include \"graph/element.hpp\"\n\nnamespace eachwise::detail::engine {\n\n", source, "}\n");
  void* const library = current_settings().load_host_code(source, chosen_vectors().compiler_options);
  if (library == nullptr) return {};
  for (std::size_t k = 0; k < loops.size(); ++k) {
    loops[k].first->varying_steps_[loops[k].second].joined =
        reinterpret_cast<joined_loop>(dlsym(library, concat("loop", k).c_str()));
    loops[k].first->plan_reads();
  }
  return passes;
}

}  // namespace eachwise::detail::engine
