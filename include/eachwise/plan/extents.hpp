// Splits an item into a head, aligned vectors and a tail.
#pragma once

#include "../device/kernels/tile_table.hpp"
#include "../device/operands/registers.hpp"
#include "job.hpp"

namespace eachwise::detail {

/// Finds each item's extent, so that its outputs are aligned, and notes whether its inputs then are.
class extent_finder {
 public:
  /// Without `aligns`, no extent depends on an address.
  extent_finder(const job& work, int lane_elements, bool aligns = true)
      : work_(work), lane_(lane_elements), lane_shift_(__builtin_ctz(lane_elements)) {
    for (const operand& array : work.operands) {
      if (!array.is_array() || !aligns) continue;
      if (anchor_ == nullptr || (array.written && !anchor_->written)) anchor_ = &array;
      // An allocator's own blocks all start on a line, which is quicker to see a list at a time.
      u64 addresses = 0;
      for (std::size_t item = 0; item < work.sizes.size() && all_on_lines_; ++item) addresses |= array.address(item);
      all_on_lines_ = all_on_lines_ && addresses % line_bytes == 0;
    }
  }

  /// Whether any item so far has an input that is misaligned against its outputs.
  [[nodiscard]] bool shifted() const { return shifted_; }

  extent of(std::size_t item) {
    const auto size = static_cast<u64>(work_.sizes[item]);
    if (all_on_lines_) return split(size, 0, 0);
    u64 addresses = 0;
    for (const operand& array : work_.operands) addresses |= array.is_array() ? array.address(item) : 0;
    if (addresses % line_bytes == 0) return split(size, 0, 0);

    u64 head = head_for_anchor(item, size);
    for (u64 tried = 0; !aligned(item, head, true); head = tried++) {
      if (tried == lane_) return extent::all_loose(size);
    }
    if (aligned(item, head, false)) return split(size, head, 0);
    // The aligned loads that cover a misaligned vector reach past it, and must not leave the array.
    while (head < lane_) head += period(size);
    const extent found = split(size, head, lane_);
    shifted_ = shifted_ || found.vectors() != 0;
    return found;
  }

 private:
  static constexpr u64 long_item = 1 << 15;  // worth a longer head, to start each warp on a cache line

  [[nodiscard]] u64 width(const operand& array) const {
    return access_bytes(static_cast<int>(lane_ * array.element_bytes));
  }

  [[nodiscard]] bool aligned(std::size_t item, u64 head, bool outputs) const {
    for (const operand& array : work_.operands) {
      if (!array.is_array() || array.written != outputs) continue;
      if (((array.address(item) + head * array.element_bytes) & (width(array) - 1)) != 0) return false;
    }
    return true;
  }

  [[nodiscard]] u64 period(u64 size) const {
    const u64 line = line_bytes / power_of_two_in(static_cast<int>(anchor_->element_bytes), line_bytes);
    return size >= long_item && line > lane_ ? line : lane_;
  }

  [[nodiscard]] u64 head_for_anchor(std::size_t item, u64 size) const {
    const u32 bytes = anchor_->element_bytes;
    if ((bytes & (bytes - 1)) != 0) return 0;
    return (-anchor_->address(item) >> __builtin_ctz(bytes)) & (period(size) - 1);
  }

  [[nodiscard]] extent split(u64 size, u64 head, u64 margin) const {
    if (size < head + lane_ + margin) return extent::all_loose(size);
    const u64 vectors = (size - head - margin) >> lane_shift_;
    const u64 tail = size - head - (vectors << lane_shift_);
    return size <= loose_round_elements && head + tail != 0 ? extent::all_loose(size) : extent::of(head, vectors, tail);
  }

  const job& work_;
  u64 lane_;
  int lane_shift_;
  const operand* anchor_ = nullptr;  // the first output, or else the first input
  bool all_on_lines_ = true;
  bool shifted_ = false;
};

}  // namespace eachwise::detail
