// What the library is told once at start-up, and what it counts.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace eachwise::detail::engine {

struct settings {
  std::string kernel_cache;              ///< a folder that only this user can write; empty for none
  std::vector<std::string> nvrtc_paths;  ///< to try in order
};

/// Set before the first kernel is needed.
settings& current_settings();

struct counters {
  std::atomic<unsigned long long> launches{0};
  std::atomic<unsigned long long> compiles{0};
  std::atomic<unsigned long long> cache_loads{0};
};

counters& counted();

}  // namespace eachwise::detail::engine
