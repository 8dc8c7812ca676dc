// Compiled kernels on disk. A damaged entry is a miss, and a cache that cannot be written costs only time.
#pragma once

#include <string>

#include "nvrtc.hpp"

namespace eachwise::detail::engine {

/// From the cache, or else compiled and stored there.
compiled_kernel cached_compile(const std::string& source, const std::string& kernel, int arch);

/// Removes the kernels and the CPU's loops that were used longest ago, until the rest fit the cache's limit.
void trim_cache();

}  // namespace eachwise::detail::engine
