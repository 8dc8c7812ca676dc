// Puts the list operations in place of PyTorch's kernels.
#pragma once

#include <string>
#include <vector>

namespace eachwise::detail::binding {

class tensor_procedure;

/// One overload of one of PyTorch's operators, and the procedure that is to serve it for as long as the process lives.
struct overload {
  tensor_procedure* procedure;
  std::string name;
  std::string variant;
};

/// Gives the overloads that are now served. One whose schema does not fit its procedure's inputs stays PyTorch's.
std::vector<std::string> override_kernels(const std::vector<overload>& wanted, bool on_cpu_too);

void restore_kernels();

}  // namespace eachwise::detail::binding
