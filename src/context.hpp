// What the caller lends to a program while it runs.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace eachwise::detail::engine {

/// One pass of a call that was planned and not run.
struct pass_report {
  std::string policy;
  std::string source;
  std::vector<std::string> kernels;  ///< one for each launch
  unsigned long long bytes = 0;      ///< of arrays, read and written
};

class context {
 public:
  static constexpr int host = -1;

  int device = host;  ///< else the calling thread's current GPU
  void* stream = nullptr;
  std::vector<pass_report>* reports = nullptr;  ///< if set, nothing runs and each pass is described here

  /// Device memory, aligned to 16 bytes, for work on the stream that is issued before the context ends.
  virtual void* scratch(std::size_t bytes) = 0;

  /// Calls body(first, end) on ranges that cover 0 to count, perhaps from several threads.
  virtual void parallel_for(long long count, long long grain,
                            const std::function<void(long long, long long)>& body) = 0;

 protected:
  ~context() = default;
};

}  // namespace eachwise::detail::engine
