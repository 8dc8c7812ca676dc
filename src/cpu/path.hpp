// Where one operand's elements lie along some axes of an item, and the copies between there and a block.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "graph/element.hpp"

namespace eachwise::detail::engine {

/// Its places are numbered with the first axis fastest.
class path {
 public:
  void clear() { legs_.clear(); }

  /// Adds an outer axis, or lengthens the last one if it continues that.
  void extend(i64 size, i64 stride) {
    if (legs_.empty() || legs_.back().size * legs_.back().stride != stride) legs_.push_back({1, stride});
    legs_.back().size *= size;
  }

  [[nodiscard]] i64 offset_of(i64 place) const {
    i64 offset = 0;
    for (std::size_t k = 0; k < legs_.size() && place != 0; ++k) {
      if (k + 1 == legs_.size()) return offset + place * legs_[k].stride;
      offset += place % legs_[k].size * legs_[k].stride;
      place /= legs_[k].size;
    }
    return offset;
  }

  [[nodiscard]] bool is_one_piece(i64 first, i64 count, i64 element_bytes) const {
    return stride() == element_bytes && (legs_.size() == 1 || first % legs_[0].size + count <= legs_[0].size);
  }

  void gather(u8* block, u64 address, i64 first, i64 count, dtype type) const {
    with_type(type, [&]<class T>(type_tag<T>) { gather_as<word<sizeof(T)>>(block, address, first, count); });
  }

  void scatter(const u8* block, u64 address, i64 first, i64 count, dtype type) const {
    with_type(type, [&]<class T>(type_tag<T>) { scatter_as<word<sizeof(T)>>(block, address, first, count); });
  }

  /// For an operand that counts: its addresses are its values.
  void count_into(u8* block, u64 start, i64 first, i64 count) const {
    for_each_run(start, first, count, [&, step = stride()](u64 at, i64 done, i64 length) {
      for (i64 i = 0; i < length; ++i) set_element(block, done + i, at + i * step);
    });
  }

 private:
  struct leg {
    i64 size;
    i64 stride;
  };

  template <std::size_t Bytes>
  using word = choose_t<Bytes == 2, u16, choose_t<Bytes == 4, u32, choose_t<Bytes == 8, u64, byte_array<int{Bytes}>>>>;

  [[nodiscard]] i64 stride() const { return legs_.empty() ? 0 : legs_[0].stride; }

  /// Calls visit(address, places before, length) for the runs along the first axis that make up `count` places.
  template <class Visit>
  void for_each_run(u64 address, i64 first, i64 count, const Visit& visit) const {
    if (legs_.size() < 2) return visit(address + first * stride(), 0, count);
    const leg inner = legs_[0];
    const leg outer = legs_[1];
    for (i64 done = 0; done < count;) {
      i64 column = (first + done) % inner.size;
      u64 at = address + offset_of(first + done - column);
      for (i64 run = (first + done) / inner.size % outer.size; run < outer.size && done < count; ++run) {
        const i64 length = std::min(count - done, inner.size - column);
        visit(at + column * inner.stride, done, length);
        done += length;
        at += outer.stride;
        column = 0;
      }
    }
  }

  template <class T>
  void gather_as(u8* block, u64 address, i64 first, i64 count) const {
    for_each_run(address, first, count, [block, step = stride()](u64 at, i64 done, i64 length) {
      u8* const to = block + done * sizeof(T);
      const auto* const from = reinterpret_cast<const u8*>(at);
      if (step == sizeof(T)) {
        std::memcpy(to, from, length * sizeof(T));
      } else if (step == 0) {
        const T only = read_as<T>(from);
        for (i64 i = 0; i < length; ++i) write_as(to + i * sizeof(T), only);
      } else {
        for (i64 i = 0; i < length; ++i) write_as(to + i * sizeof(T), read_as<T>(from + i * step));
      }
    });
  }

  template <class T>
  void scatter_as(const u8* block, u64 address, i64 first, i64 count) const {
    for_each_run(address, first, count, [block, step = stride()](u64 at, i64 done, i64 length) {
      auto* const to = reinterpret_cast<u8*>(at);
      const u8* const from = block + done * sizeof(T);
      if (step == sizeof(T)) {
        if (to != from) std::memmove(to, from, length * sizeof(T));
      } else {
        for (i64 i = 0; i < length; ++i) write_as(to + i * step, read_as<T>(from + i * sizeof(T)));
      }
    });
  }

  std::vector<leg> legs_;
};

}  // namespace eachwise::detail::engine
