// The operands of a C++ call on a shape: their checks, and the space that they span.
#pragma once

#include "checks.hpp"
#include "space.hpp"

namespace eachwise::detail {

inline constexpr int most_rank = 8;

/// An operand's place in memory. Its strides count elements.
struct strided_array {
  u64 address = 0;
  i64 element_bytes = 0;  ///< 0 if it has no memory
  u32 alignment = 1;
  bool is_written = false;
  bool is_reduced = false;
  i64 strides[most_rank]{};
};

/// Only calls on shapes instantiate this.
template <class Array = strided_array, class Space = space>
class strided_call {
 public:
  strided_call(const call_names& names, std::span<const i64> sizes, std::span<const Array> arrays)
      : names_(names), sizes_(sizes), arrays_(arrays) {
    for (std::size_t k = 0; k < arrays.size(); ++k) {
      if (arrays[k].is_reduced && reduced_ == nullptr) reduced_ = &arrays[k];
      if (arrays[k].element_bytes == 0 || is_empty(arrays[k])) continue;
      check_address(k);
      if (arrays[k].is_written) check_against_itself(k);
      for (std::size_t j = 0; j < k && arrays[k].is_written; ++j) check_pair(k, j);
    }
    for (std::size_t k = 0; k < arrays.size(); ++k) {
      for (std::size_t d = 0; d < sizes.size() && arrays[k].is_reduced; ++d) {
        if (sizes[d] != 1 && (arrays[k].strides[d] == 0) != (reduced_->strides[d] == 0))
          fail(names.function, ": ", names.operand(k),
               " reduces other dimensions than an earlier output; make two calls");
      }
    }
  }

  /// With strides in bytes, or else in elements. Those of an operand without memory stay as they are.
  [[nodiscard]] Space collapsed(bool in_bytes) const {
    Space made;
    bool has_elements = true;
    for (std::size_t d = sizes_.size(); d-- > 0;) {
      const bool is_reduced = reduced_ != nullptr && reduced_->strides[d] == 0;
      if (is_reduced && sizes_[d] == 0) has_elements = false;
      if (sizes_[d] == 1) continue;
      auto& own = made.axes.emplace_back();
      own.size = sizes_[d];
      own.is_reduced = is_reduced;
      for (const Array& each : arrays_)
        own.strides.push_back(each.strides[d] * (in_bytes && each.element_bytes != 0 ? each.element_bytes : 1));
    }
    if (!has_elements) std::erase_if(made.axes, [](const auto& each) { return each.is_reduced; });
    std::size_t guide = 0;
    const auto weight = [&](std::size_t k) {
      return arrays_[k].element_bytes == 0 ? 0
                                           : 2 * made.reach_of(k) + (arrays_[k].is_written && !arrays_[k].is_reduced);
    };
    for (std::size_t k = 1; k < arrays_.size(); ++k) guide = weight(k) > weight(guide) ? k : guide;
    made.collapse(guide);
    if (!has_elements) made.axes.push_back({0, true, decltype(made.axes[0].strides)(arrays_.size())});
    return made;
  }

 private:
  struct range {
    i64 begin, end;
  };

  /// A reduction's result is written even if nothing is reduced into it.
  [[nodiscard]] bool is_empty(const Array& array) const {
    for (std::size_t d = 0; d < sizes_.size(); ++d) {
      if (sizes_[d] == 0 && !(array.is_reduced && array.strides[d] == 0)) return true;
    }
    return false;
  }

  /// Its bytes, without the dimensions that step by a multiple of `period`.
  [[nodiscard]] range range_of(const Array& array, i64 period = 0) const {
    range found{static_cast<i64>(array.address), static_cast<i64>(array.address) + array.element_bytes};
    for (std::size_t d = 0; d < sizes_.size(); ++d) {
      const i64 step = array.strides[d] * array.element_bytes;
      if (sizes_[d] > 1 && (period == 0 || step % period != 0))
        (step < 0 ? found.begin : found.end) += step * (sizes_[d] - 1);
    }
    return found;
  }

  void check_address(std::size_t k) const {
    const Array& array = arrays_[k];
    if (array.address == 0) fail(names_.function, ": ", names_.operand(k), " is a null pointer");
    if (array.address % array.alignment != 0)
      fail(names_.function, ": ", names_.operand(k), " is not aligned to the ", array.alignment, " bytes of its type");
    for (std::size_t d = 0; d < sizes_.size(); ++d) {
      const i64 most = i64{extent::max_size} / (sizes_[d] > 1 ? sizes_[d] - 1 : 1);
      if (array.strides[d] > most || array.strides[d] < -most)
        fail(names_.function, ": stride ", d, " of ", names_.operand(k), " is ", array.strides[d],
             ", which reaches beyond any memory");
    }
  }

  /// Each dimension must step over all that those with smaller strides reach.
  void check_against_itself(std::size_t k) const {
    const Array& array = arrays_[k];
    const auto step = [&](std::size_t d) { return array.strides[d] < 0 ? -array.strides[d] : array.strides[d]; };
    for (std::size_t d = 0; d < sizes_.size(); ++d) {
      i64 reach = 0;
      for (std::size_t other = 0; other < sizes_.size(); ++other)
        reach += other != d && step(other) <= step(d) ? step(other) * (sizes_[other] - 1) : 0;
      if (sizes_[d] > 1 && step(d) <= reach && !(array.is_reduced && step(d) == 0))
        fail(names_.function, ": ", names_.operand(k), " may overlap itself: its stride ", d, " is ", array.strides[d],
             "; to add up, use ew::reduce_into");
    }
  }

  /// Two halves of the same rows, or even and odd elements, are apart within some stride.
  void check_pair(std::size_t k, std::size_t j) const {
    const Array& a = arrays_[k];
    const Array& b = arrays_[j];
    if (b.element_bytes == 0 || is_empty(b)) return;
    if (range_of(a).end <= range_of(b).begin || range_of(b).end <= range_of(a).begin) return;
    bool is_same = a.address == b.address && a.element_bytes == b.element_bytes && !a.is_reduced && !b.is_written;
    for (std::size_t d = 0; d < sizes_.size(); ++d) {
      is_same = is_same && (sizes_[d] == 1 || a.strides[d] == b.strides[d]);
      for (const i64 step : {a.strides[d] * a.element_bytes, b.strides[d] * b.element_bytes}) {
        const i64 period = step < 0 ? -step : step;
        if (period == 0) continue;
        const range own = range_of(a, period);
        const range other = range_of(b, period);
        const i64 distance = ((other.begin - own.begin) % period + period) % period;
        if (own.end - own.begin <= distance && distance + other.end - other.begin <= period) return;
      }
    }
    if (!is_same) {
      fail(names_.function, ": ", names_.operand(k), " overlaps ", names_.operand(j),
           b.is_written ? "; give each output its own memory"
                        : "; it must be either the same array, with the same strides, or a separate one");
    }
  }

  const call_names& names_;
  std::span<const i64> sizes_;
  std::span<const Array> arrays_;
  const Array* reduced_ = nullptr;  // the first output that is
};

}  // namespace eachwise::detail
