// One node of a graph, over a block of elements, on the host.
#pragma once

#include <array>
#include <cstddef>

#include "graph.hpp"

namespace eachwise::detail::engine {

using loop_arguments = std::array<const void*, 3>;
using loop = void (*)(void* out, const loop_arguments& args, std::size_t count);

/// For a function or a conversion, given the dtype of its last argument.
loop loop_for(op code, dtype argument, dtype result);
inline loop loop_for(const graph& g, const node& n) { return loop_for(n.code, g[n.arguments().back()].type, n.type); }

/// Writes `count` copies of one element.
void repeat(void* out, const void* element, dtype type, std::size_t count);

}  // namespace eachwise::detail::engine
