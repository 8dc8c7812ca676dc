// Memory for the length of a call. The heap would hand a long list's back to the system each time, and fault it in
// again.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace eachwise::detail::binding {

struct spare_block {
  std::unique_ptr<std::byte[]> memory;
  std::size_t bytes = 0;
};

inline std::vector<spare_block>& spare_blocks() {
  thread_local std::vector<spare_block> spare;
  return spare;
}

/// Uninitialized.
template <class T>
class workspace {
 public:
  explicit workspace(std::size_t count) : spare_(spare_blocks()) {
    spare_.reserve(most_kept);
    if (!spare_.empty()) {
      block_ = std::move(spare_.back());
      spare_.pop_back();
    }
    const std::size_t bytes = count * sizeof(T);
    if (block_.bytes < bytes) block_ = {std::make_unique_for_overwrite<std::byte[]>(bytes), bytes};
  }
  workspace(const workspace&) = delete;
  workspace& operator=(const workspace&) = delete;
  ~workspace() {
    if (spare_.size() < most_kept && block_.bytes <= largest_kept) spare_.push_back(std::move(block_));
  }

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(block_.memory.get()); }

 private:
  static constexpr std::size_t most_kept = 4;
  static constexpr std::size_t largest_kept = std::size_t{4} << 20;

  std::vector<spare_block>& spare_;
  spare_block block_;
};

}  // namespace eachwise::detail::binding
