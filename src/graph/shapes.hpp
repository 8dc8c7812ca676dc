// The shape and the strides of each variable of a record, for one item, as PyTorch would give them.
#pragma once

#include <eachwise/plan/error.hpp>

#include "layout.hpp"
#include "record.hpp"

namespace eachwise::detail::engine {

/// Of any tensor of an item that the engine takes.
inline constexpr std::size_t most_dimensions = 16;

/// PyTorch raises an IndexError for these, and a RuntimeError for the others.
struct shape_error : std::runtime_error {
  shape_error(const std::string& problem, bool of_index) : std::runtime_error(problem), is_index(of_index) {}
  bool is_index;
};

/// What a step other than an elementwise one does with places.
struct step_shapes {
  shape from;  ///< a view's source; what a reduction gives if it keeps its dimensions
  shape to;
  std::optional<selection> view;  ///< nothing for a reshape
  shape whole;                    ///< what a reduction runs over
  u64 dimensions = 0;             ///< a bit for each that is reduced, or for the one that is joined
  bool copies = false;

  [[nodiscard]] bool has(std::size_t dimension) const { return (dimensions >> dimension & 1) != 0; }
  [[nodiscard]] i64 row_length() const;
};

/// One step, as its row's rule for shapes sees it.
struct shaping {
  const operation& row;
  std::vector<const layout*> tensors;  ///< by parameter; null for what is no tensor
  const shape* integers = nullptr;
  bool keeps_dimensions = false;
  step_shapes made = {};

  /// Applies the rule.
  layout result();

  [[nodiscard]] const layout& self() const { return *tensors[0]; }
  [[nodiscard]] std::size_t rank() const { return self().sizes.size(); }
  /// Integer k as one of so many dimensions. A 0-d tensor takes 0 and -1.
  [[nodiscard]] std::size_t dimension(std::size_t k, std::size_t count) const;
  /// A bit for each dimension that the integers name.
  [[nodiscard]] u64 dimensions() const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw shape_error(concat(row.name, ": ", parts...), false);
  }
  template <class... Parts>
  [[noreturn]] void refuse_index(const Parts&... parts) const {
    throw shape_error(concat(row.name, ": ", parts...), true);
  }
};

struct item_shapes {
  std::vector<layout> variables;  ///< an input of integers has them as its sizes
  std::vector<step_shapes> steps;

  // As in `item_signature`.
  std::vector<u32> copies;
  std::vector<u32> zero_dims;

  bool overlaps_itself = false;  ///< something that is written does
  bool has_too_many_dimensions = false;
};

/// Throws `shape_error`.
item_shapes shapes_of(const record& steps, const lowered& made, const item_signature& signature,
                      std::vector<layout> inputs);

}  // namespace eachwise::detail::engine
