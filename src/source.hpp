// Writes a pass as C++: a functor of a few lines, and the name of the kernel template's instantiation that runs it.
#pragma once

#include <eachwise/plan/schedule.hpp>
#include <string>
#include <string_view>

#include "passes.hpp"

namespace eachwise::detail::engine {

/// `label` ends up in the kernel's name, for profiles. Whatever in it is not a letter or a digit becomes "_".
std::string functor_source(const graph& g, const pass& p, std::string_view label);

/// An expression for the kernel's address, valid after `functor_source`.
std::string kernel_name(const pass& p, const workload& load, const kernel_variant& variant, int size_class);

/// Generated functors have no state.
inline constexpr table_format generated_format{1, table_classes - 1, 2};

}  // namespace eachwise::detail::engine
