// Launches that are planned once and started many times. Their tables are kept, and only what moved is written again.
#pragma once

#include <vector>

#include "schedule.hpp"

namespace eachwise::detail {

template <class When>
class basic_kept_launches final : public launcher {
 public:
  /// Forgets the last plan. The launches that follow must be those of these entries of this job.
  void begin(const job& work, std::span<const table_entry> entries) {
    launches_.clear();
    tables_.clear();
    items_.resize(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i) items_[i] = entries[i].item;
    twins_.resize(work.operands.size());
    for (std::size_t k = 0; k < twins_.size(); ++k) twins_[k] = work.first_twin(k);
  }

  void start(const launch& kernel) override {
    const auto* words = reinterpret_cast<const u64*>(kernel.table);
    const std::size_t count = table_bytes(kernel.size_class) / sizeof(u64);
    const std::vector<u64>& copy = tables_.emplace_back(words, words + count);
    launches_.emplace_back(kernel).table = reinterpret_cast<const table_header*>(copy.data());
  }

  /// Operands that had the same addresses share a column of the tables, so they must still have.
  [[nodiscard]] bool has_columns_for(const job& work) const {
    for (std::size_t k = 0; k < twins_.size(); ++k) {
      if (twins_[k] != k && twins_[k] != work.first_twin(k)) return false;
    }
    return true;
  }

  /// Writes operand k's sources again. An array must have kept its place within a cache line, which set its extent.
  void patch(const job& work, std::size_t k) {
    const operand moved = work.operands[k];
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      const table_header& header = *launches_[i].table;
      u8* const table = reinterpret_cast<u8*>(tables_[i].data());
      column where{sizeof(table_header) + sizeof(extent), 0};
      if (launches_[i].size_class == 0) {
        for (std::size_t j = 0; j < k; ++j) where.offset += round_up(work.operands[j].source_bytes, 8);
      } else {
        std::memcpy(&where, table + sizeof(table_header) + sizeof(column) * k, sizeof where);
      }
      const u32* const items = items_.data() + launches_[i].first_entry;
      const std::size_t rows = where.stride == 0 ? 1 : header.items;
      for (std::size_t row = 0; row < rows; ++row)
        copy_source(table + where.offset + row * where.stride, moved, items[row]);
    }
  }

  void set_skip(const float* skip) {
    for (std::vector<u64>& table : tables_)
      std::memcpy(reinterpret_cast<u8*>(table.data()) + offsetof(table_header, skip), static_cast<const void*>(&skip),
                  sizeof skip);
  }

  [[nodiscard]] std::span<const launch> all() const { return launches_; }

 private:
  late<std::vector<launch>, When> launches_;
  late<std::vector<std::vector<u64>>, When> tables_;
  late<std::vector<u32>, When> items_;
  late<std::vector<std::size_t>, When> twins_;
};
using kept_launches = basic_kept_launches<void>;

}  // namespace eachwise::detail
