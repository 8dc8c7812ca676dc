// A call's first argument: `cpu`, a stream, or `on(stream)`.
#pragma once

#include "cpu.cuh"

#if defined(__CUDACC__)
#include "gpu.cuh"
#endif

namespace eachwise::detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

template <class Where>
auto target_of([[maybe_unused]] const char* function, const Where& where) {
  if constexpr (same<Where, cpu_target>) {
    return where;
  } else {
#if defined(__CUDACC__)
    if constexpr (requires { where.chosen; }) {
      if constexpr (same<Where, gpu_target<policy>>) check_policy(function, where.chosen);
      return where;
    } else if constexpr (integer<Where>) {
      // A literal 0, CUDA's usual spelling of the default stream, arrives as an int.
      if (where != 0) fail(function, ": the first argument must be a stream, ew::on(stream) or ew::cpu");
      return on(nullptr);
    } else if constexpr (stream_wrapper<Where>) {
      return on(where);
    } else {
      static_assert(std::is_convertible_v<Where, cudaStream_t>,
                    "eachwise: the first argument must be a stream, ew::on(stream) or ew::cpu");
      return on(where);
    }
#else
    static_assert(never<Where>, "eachwise: only ew::cpu is available here; compile this file with nvcc to use a GPU");
#endif
  }
}

}  // namespace
}  // namespace eachwise::detail
