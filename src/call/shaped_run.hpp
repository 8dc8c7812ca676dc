// The launches for a batch of items with shapes. A later batch of the same forms keeps them.
#pragma once

#include "graph/nests.hpp"
#include "item_form.hpp"
#include "prepared_run.hpp"

namespace eachwise::detail::engine {

class shaped_run final : public planned_run {
 public:
  shaped_run(const recipe& how, int device) : how_(how), device_(device) {}

  /// As `prepared_run::prepare`.
  void prepare(const batch& items, std::span<const form_pointer> forms);

  void reserve(context& where, total* part_of) override;
  void run(context& where) override;
  [[nodiscard]] std::vector<pass_report> describe() const override;

 private:
  struct planned_nest {
    const nest_program* code = nullptr;
    std::vector<std::vector<i64>> counts;  ///< by item, as the addresses are
    std::vector<std::vector<u64>> addresses;
    std::vector<reducer_source> reductions;
    std::vector<operand> operands;
    std::optional<host_values> values;
    std::optional<team_schedule> launches;
  };

  void cut(std::span<const form_pointer> forms);
  void connect(std::size_t index, u64 scratch);
  [[nodiscard]] shaped_job job_of(std::size_t index) const;

  const recipe& how_;
  int device_;
  batch items_;
  std::vector<form_pointer> distinct_;
  std::vector<i64> items_of_form_;
  std::vector<u32> form_of_;  // by item
  nest_plan plan_;
  std::vector<planned_nest> nests_;
  std::vector<std::vector<u64>> scratch_offsets_;  // by memory and item
  u64 scratch_bytes_ = 0;
  bool is_new_ = true;  // planned since it last ran
};

}  // namespace eachwise::detail::engine
