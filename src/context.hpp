// What the caller lends to a call while it runs.
#pragma once

#include <cstddef>
#include <functional>

namespace eachwise::detail::engine {

class context {
 public:
  static constexpr int host = -1;

  int device = host;  ///< else the calling thread's current GPU
  void* stream = nullptr;

  /// Device memory, aligned to 16 bytes, for work on the stream that is issued before the context ends.
  virtual void* scratch(std::size_t bytes) = 0;

  /// Calls body(first, end) on ranges that cover 0 to count, perhaps from several threads.
  virtual void parallel_for(long long count, long long grain,
                            const std::function<void(long long, long long)>& body) = 0;

 protected:
  ~context() = default;
};

}  // namespace eachwise::detail::engine
