// The items of a call that share a device and a program, and so a launch.
#pragma once

#include "device_context.hpp"
#include "item_reader.hpp"
#include "workspace.hpp"

namespace eachwise::detail::binding {

class group {
 public:
  /// For items like the one that `first` has just read, and at most `capacity` of them.
  group(const list_call& call, const item_reader& first, const recipe& how, std::size_t capacity);

  const c10::Device device;
  const recipe& how;

  [[nodiscard]] bool takes(const item_reader& item) const {
    return item.device == device && item.signature == signature_;
  }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Where the next items are to be written, before `add` counts them in.
  [[nodiscard]] item_rows next_rows() const { return {column(0) + size_, capacity_ * number_words, sizes_ + size_}; }
  void add(std::size_t first, std::size_t count);

  /// Puts each item's new tensors in their places; or for a total, the operation's few. Only the first call allocates.
  void allocate_results(const device_context& where, outcome& done);

  /// The items before `end` that have not been taken yet. Numbers on the host are read now, since an earlier item may
  /// have written to one.
  engine::batch take_until(std::size_t end);

  /// Counts the writes to the items last taken.
  void bump_versions() const;

  [[nodiscard]] explanation::group describe() const;

 private:
  static constexpr std::size_t number_words = 2;

  [[nodiscard]] bool is_on_host(std::size_t slot) const;
  [[nodiscard]] u64* column(std::size_t slot) const { return words_.data() + slot * capacity_ * number_words; }
  void read_number(std::size_t k, std::size_t item, u64* words) const;

  const list_call& call_;
  item_signature signature_;
  std::size_t capacity_;
  std::size_t size_ = 0;
  by_argument<engine::slot_data> slots_;
  bool allocated_ = false;
  workspace<u64> words_;  // a column for each slot, then the next two
  u64* items_;
  i64* sizes_;
  std::size_t taken_from_ = 0;
  std::size_t taken_to_ = 0;
};

}  // namespace eachwise::detail::binding
