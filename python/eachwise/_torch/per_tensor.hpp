// PyTorch's per-tensor ops. They are called through Python, where tensor subclasses expect to be. Both functions take
// Python's lock themselves.
#pragma once

#include "call.hpp"

namespace eachwise::detail::binding {

at::Tensor run_per_tensor(const list_call& call, std::size_t item);

/// Runs the per-tensor op on stand-ins of one element.
c10::ScalarType probe_result_dtype(const operation& op, const item_signature& signature, std::size_t item);

}  // namespace eachwise::detail::binding
