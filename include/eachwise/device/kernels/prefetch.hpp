// Prefetches into L2. All of a GPU's accesses pass through that cache, so a line fetched early is never stale, and a
// kernel may ask for it while the one before it still runs.
#pragma once

#include "../operands/inputs.hpp"

namespace eachwise::detail {

/// N elements from i on, where the lanes of a warp ask for consecutive runs. Only arrays have any to fetch.
template <int N, class Source>
EACHWISE_DEVICE void prefetch_run(const Source& source, i64 i) {
  if constexpr (is_array_in<Source>) {
    constexpr u32 run_bytes = N * sizeof(typename Source::element);
    constexpr u32 lanes_in_line = run_bytes < line_bytes ? line_bytes / run_bytes : 1;
    if (threadIdx.x % 32 % lanes_in_line == 0) prefetch_line(source.data + i);
  }
}

}  // namespace eachwise::detail
