// What a pass asks of the device, for the choice of a policy.
#include <algorithm>
#include <eachwise/device/math.hpp>
#include <eachwise/device/operands/functor.hpp>

#include "passes.hpp"

namespace eachwise::detail::engine {
namespace {

template <class F>
constexpr int instructions_for() {
  if constexpr (requires { F::op::instructions; }) {
    return F::op::instructions;
  } else {
    return is_tabulable<F> ? 60 : is_costly<F> ? costly_instructions : 1;
  }
}

constexpr int instructions_table[] = {
#define EACHWISE_ROW(name, arity, takes, gives, row) instructions_for<plain_t<decltype(eachwise::name)>>(),
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

/// Whether a pass is a function of one 16-bit array, and of numbers, that gives one 16-bit array.
bool maps_16_bits(const graph& g, const pass& p) {
  const auto is_array = [](const connection& c) { return c.kind == port::array; };
  const auto is_half_array = [&](const connection& c) { return is_array(c) && is_half(g[c.node].type); };
  return !p.over_items && !dithers(g, p) && p.outputs.size() == 1 && is_half_array(p.outputs[0]) &&
         p.inputs.size() <= most_bound_sources && std::ranges::count_if(p.inputs, is_array) == 1 &&
         std::ranges::any_of(p.inputs, is_half_array);
}

}  // namespace

int instructions_of(op code) { return is_function(code) ? instructions_table[static_cast<int>(code)] : 0; }

bool dithers(const graph& g, const pass& p) {
  return std::ranges::any_of(p.body, [&](node_id id) { return g[id].code == op::dither; });
}

workload workload_for(const graph& g, const pass& p) {
  workload load;
  load.list = true;
  for (const connection& input : p.inputs) {
    if (input.kind == port::array) load.add_array(static_cast<int>(facts(g[input.node].type).bytes), false);
  }
  for (const connection& output : p.outputs) {
    if (output.kind == port::array) load.add_array(static_cast<int>(facts(g[output.node].type).bytes), true);
    load.reduces = load.reduces || output.kind == port::partials;
  }
  load.instructions = 0;
  for (const node_id id : p.body) {
    const int instructions = instructions_of(g[id].code);
    load.instructions += instructions;
    load.costly = load.costly || instructions >= costly_instructions;
  }
  load.tabulable = maps_16_bits(g, p);
  return load;
}

}  // namespace eachwise::detail::engine
