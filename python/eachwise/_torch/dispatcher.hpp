// Puts the operations in place of PyTorch's kernels.
#pragma once

#include <string>
#include <vector>

namespace eachwise::detail::binding {

/// Gives the overloads that are now served. One whose schema is not as the table expects stays PyTorch's.
std::vector<std::string> override_kernels(bool on_cpu_too);

void restore_kernels();

}  // namespace eachwise::detail::binding
