// Refuses a bad C++ call before anything is launched.
#pragma once

#include <string>

#include "../device/kernels/tile_table.hpp"
#include "error.hpp"
#include "job.hpp"

namespace eachwise::detail {

/// How a call's arguments are named in messages.
struct call_names {
  const char* function;
  std::size_t inputs;
  bool list;

  [[nodiscard]] std::string operand(std::size_t k) const {
    return k < inputs ? concat("input ", k) : concat("output ", k - inputs);
  }
  [[nodiscard]] std::string operand(std::size_t k, std::size_t item) const {
    return list ? concat("item ", item, " of ", operand(k)) : operand(k);
  }
  [[nodiscard]] std::string size(std::size_t item) const { return list ? concat("sizes[", item, "]") : "n"; }
};

inline void check_item_count(const char* function, std::size_t items) {
  if (items > max_items)
    fail(function, ": ", items, " items are more than the limit of ", max_items, "; split the list");
}

inline void check_sizes_and_addresses(const call_names& names, const job& work) {
  for (std::size_t i = 0; i < work.sizes.size(); ++i) {
    const i64 size = work.sizes[i];
    if (size < 0) fail(names.function, ": ", names.size(i), " is ", size, ", but a size cannot be negative");
    if (size > i64{extent::max_size}) {
      fail(names.function, ": ", names.size(i), " is ", size, ", more than the limit of ", extent::max_size);
    }
  }
  for (std::size_t k = 0; k < work.operands.size(); ++k) {
    const operand& array = work.operands[k];
    for (std::size_t i = 0; array.is_array() && i < work.sizes.size(); ++i) {
      if (work.sizes[i] == 0) continue;
      if (array.address(i) == 0) {
        fail(names.function, ": ", names.operand(k, i), " is a null pointer, but ", names.size(i), " is ",
             work.sizes[i]);
      }
      if ((array.address(i) & (array.alignment - 1)) != 0) {
        fail(names.function, ": ", names.operand(k, i), " is not aligned to the ", array.alignment,
             " bytes of its type");
      }
    }
  }
}

/// An output may be exactly one of the inputs. Any other overlap would make the result depend on the order of threads.
inline void check_own_overlap(const call_names& names, const job& work, std::size_t item) {
  const auto size = static_cast<u64>(work.sizes[item]);
  for (std::size_t k = names.inputs; k < work.operands.size(); ++k) {
    const operand& out = work.operands[k];
    for (std::size_t j = 0; j < k && out.is_array(); ++j) {
      const operand& other = work.operands[j];
      if (!other.is_array()) continue;
      const u64 a = out.address(item);
      const u64 b = other.address(item);
      if (a >= b + size * other.element_bytes || b >= a + size * out.element_bytes) continue;
      if (other.written) {
        fail(names.function, ": ", names.operand(k, item), " overlaps ", names.operand(j),
             "; give each output its own memory");
      }
      if (a != b || out.element_bytes != other.element_bytes) {
        fail(names.function, ": ", names.operand(k, item), " partly overlaps ", names.operand(j),
             "; it must be either the same array or a separate one");
      }
    }
  }
}

}  // namespace eachwise::detail
