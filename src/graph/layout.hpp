// Sizes and strides, and what views make of them.
#pragma once

#include <eachwise/device/types/language.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace eachwise::detail::engine {

using shape = std::vector<i64>;

i64 count_of(const shape& sizes);
std::string shape_text(const shape& sizes);

/// A tensor's, in elements.
struct layout {
  shape sizes;
  shape strides;

  /// Whether its elements fill their memory, in some order.
  [[nodiscard]] bool is_dense() const;
  /// Of two elements at one place. It may say so of some strides that interleave without meeting.
  [[nodiscard]] bool may_overlap() const;
  bool operator==(const layout&) const = default;
};

/// Dense, with the dimensions in this order from the innermost; or row-major.
layout dense_layout(const shape& sizes, std::span<const std::size_t> order = {});

/// The layout that PyTorch gives an elementwise result of these operands, which broadcast to `sizes`.
layout layout_after(const shape& sizes, std::span<const layout* const> operands);

/// That of a copy.
layout dense_like(const layout& model);

/// Where some elements lie, one after the other in row-major order. It has no shape, so a reshape leaves it as it is.
struct places {
  struct run {
    i64 size;
    i64 stride;
    bool operator==(const run&) const = default;
  };

  i64 offset = 0;
  std::vector<run> runs;  ///< outermost first; as few as will do

  places() = default;
  explicit places(const layout& tensor);
  void append(run inner);

  /// The runs within each dimension of a shape. Nothing if a dimension would end in the middle of a run.
  [[nodiscard]] std::optional<std::vector<std::vector<run>>> by_dimension(const shape& sizes) const;

  /// Whether no element of the other is one of these. False if that is hard to tell.
  [[nodiscard]] bool is_apart_from(const places& other) const;
  bool operator==(const places&) const = default;
};

/// A view other than a reshape: each of its dimensions steps along one of its source's, or along none.
struct selection {
  static constexpr int repeats = -1;

  struct pick {
    int source;
    i64 step = 1;
  };
  std::vector<pick> picks;
  shape starts;  ///< in each of the source's dimensions

  /// Of a whole tensor with so many dimensions, after which `leading` more repeat it.
  static selection whole(std::size_t rank, std::size_t leading = 0);
};

/// Nothing if no strides describe the result. Neither shape is empty.
std::optional<places> selected(const places& source, const shape& from, const selection& view, const shape& to);
std::optional<places> broadcast(const places& source, const shape& from, const shape& to);

}  // namespace eachwise::detail::engine
