// A call with its types erased: what both launchers hand to the planner.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "../device/types/language.hpp"

namespace eachwise::detail {

/// T, but only once `When` is known. Every file parses these headers, and nvcc is slow to instantiate the standard
/// library's containers and algorithms. On such a type, that waits until a call needs them.
template <class T, class When>
using late = choose_t<never<When>, void, T>;

inline constexpr std::size_t max_items = 1'000'000;

/// One input or output, with a source (see inputs.hpp and outputs.hpp) for each item.
struct operand {
  const void* sources = nullptr;
  u32 source_bytes = 0;
  u32 stride = 0;         ///< between the items' sources; 0 if they share one
  u32 element_bytes = 0;  ///< non-zero for arrays, whose source is their address
  u32 alignment = 1;
  bool written = false;
  u32 spacing = 0;  ///< of an output of `item_kernel` whose items share an array: the bytes of an element

  [[nodiscard]] bool is_array() const { return element_bytes != 0; }
  [[nodiscard]] const u8* source(std::size_t item) const { return static_cast<const u8*>(sources) + item * stride; }
  [[nodiscard]] u64 address(std::size_t item) const {
    u64 pointer = 0;
    std::memcpy(&pointer, source(item), sizeof pointer);
    return pointer;
  }
};

/// The items and operands of one call.
struct job {
  std::span<const i64> sizes;
  std::span<const operand> operands;  ///< inputs, then outputs
  const float* skip = nullptr;        ///< see table_header

  /// The first operand whose sources are those of operand k, as an in-place output's are its input's.
  [[nodiscard]] std::size_t first_twin(std::size_t k) const {
    const operand& b = operands[k];
    for (std::size_t j = 0; j < k && b.is_array(); ++j) {
      const operand& a = operands[j];
      if (a.element_bytes != b.element_bytes || a.stride != b.stride) continue;
      const std::size_t bytes = a.stride == 0 ? a.source_bytes : a.stride * sizes.size();
      if (a.sources == b.sources || std::memcmp(a.sources, b.sources, bytes) == 0) return j;
    }
    return k;
  }
};

}  // namespace eachwise::detail
