// What the library is told once at start-up, and what it counts.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

namespace eachwise::detail::engine {

struct settings {
  std::string kernel_cache;              ///< a folder that only this user can write; empty for none
  unsigned long long cache_bytes = 0;    ///< the most that its files may take
  std::vector<std::string> nvrtc_paths;  ///< to try in order
  std::string vector_math;               ///< a library that exports SLEEF's functions
  std::string cpu_vectors;               ///< the name of an instruction set; empty for the widest
  /// Compiles C++ with these options, and gives a handle for `dlsym`, or null.
  std::function<void*(const std::string& source, const char* options)> load_host_code;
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
