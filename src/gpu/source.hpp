// Writes a pass as C++: a functor of a few lines, and the name of the kernel template's instantiation that runs it.
#pragma once

#include <eachwise/plan/team_schedule.hpp>
#include <string>
#include <string_view>

#include "graph/passes.hpp"

namespace eachwise::detail::engine {

/// `label` ends up in the kernel's name, for profiles. Whatever in it is not a letter or a digit becomes "_".
std::string functor_source(const graph& g, const pass& p, std::string_view label);

/// An expression for the kernel's address, valid after `functor_source`.
std::string kernel_name(const pass& p, const kernel_variant& variant, int size_class);

/// All passes of a nest, and the program that runs them in any of the kernels that `team_names` lists.
std::string nest_source(const graph& g, const pass_plan& plan, const nest_ports& ports, std::string_view label);
std::string team_kernel_name(std::size_t team, int size_class);

/// Generated functors have no state.
inline constexpr table_format generated_format{0, table_classes - 1, 2};

/// For a tabulable pass: `functor_source`, and what `tabulate_name` needs. Its kernel's second parameter
/// holds the sources of the other inputs, each in `bound_source_bytes`.
std::string tabulate_source(const graph& g, const pass& p, std::string_view label);
inline constexpr const char* tabulate_name =
    "eachwise::detail::tabulate_kernel<eachwise::detail::table_in, eachwise::detail::table_out, "
    "eachwise::detail::table_functor>";
inline constexpr std::size_t bound_source_bytes = 16;

/// The kernel that looks results up is the same for every function.
inline constexpr const char* lookup_source = "#include \"lookup_kernels.hpp\"\n";

}  // namespace eachwise::detail::engine
