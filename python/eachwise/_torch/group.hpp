// The items of a call that share a device and a program, and so a launch.
#pragma once

#include "device_context.hpp"
#include "item_reader.hpp"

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
  [[nodiscard]] std::size_t size() const { return items_.size(); }
  void add(const item_reader& read, std::size_t item);

  /// Puts each item's new tensor in `results`; or for a total, the operation's few.
  void allocate_results(const device_context& where, std::vector<at::Tensor>& results);

  /// The items before `end` that have not been taken yet. Numbers on the host are read now, since an earlier item may
  /// have written to one.
  engine::batch take_until(std::size_t end);

  /// Counts the writes to the items last taken.
  void bump_versions() const;

  [[nodiscard]] explanation::group describe() const;

 private:
  static constexpr std::size_t number_words = 2;

  [[nodiscard]] bool is_on_host(std::size_t slot) const;
  [[nodiscard]] u64* column(std::size_t slot) const { return words_.get() + slot * capacity_ * number_words; }
  void read_number(std::size_t k, std::size_t item, u64* words) const;

  const list_call& call_;
  item_signature signature_;
  std::size_t capacity_;
  std::vector<u32> items_;
  std::vector<i64> sizes_;
  std::unique_ptr<u64[]> words_;  // a column for each slot
  std::vector<engine::slot_data> slots_;
  std::size_t taken_from_ = 0;
  std::size_t taken_to_ = 0;
};

}  // namespace eachwise::detail::binding
