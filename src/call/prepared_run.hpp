// A program's launches for a batch. A later batch that is like it keeps them, with its own addresses and numbers.
#pragma once

#include <eachwise/plan/kept_launches.hpp>
#include <map>
#include <optional>

#include "graph/reducers.hpp"
#include "host_values.hpp"

namespace eachwise::detail::engine {

/// One pass of a call that was planned and not run.
struct pass_report {
  std::string policy;
  u64 bytes = 0;                     ///< of arrays, read and written
  std::vector<std::string> kernels;  ///< one for each launch
  std::string source;
};

/// Several batches that are reduced as if they were one item. Their programs may differ only in what they do before
/// their reductions. They lay their partial results end to end, and the last batch adds them all up.
struct total {
  u64 tiles = 0;
  std::vector<u8*> partials;  ///< for each reduction
};

/// A batch's launches.
class planned_run {
 public:
  virtual ~planned_run() = default;
  /// Gets its kernels and its scratch memory, but for those of a lookup table, and writes nothing.
  virtual void reserve(context& where, total* part_of) = 0;
  virtual void run(context& where) = 0;
  [[nodiscard]] virtual std::vector<pass_report> describe() const = 0;
};

/// For items that are only so many elements.
class prepared_run final : public planned_run {
 public:
  prepared_run(const program& code, int device) : code_(code), device_(device), passes_(code.plan.passes.size()) {}

  /// Plans the launches, unless those of the last batch will do. The batch's memory must last until `run` returns.
  void prepare(const batch& items, total* part_of = nullptr, bool is_last_part = false);

  void reserve(context& where, total* part_of) override;
  void run(context& where) override;
  [[nodiscard]] std::vector<pass_report> describe() const override;

 private:
  struct planned_pass {
    std::vector<operand> operands;           ///< inputs, then outputs
    std::vector<reducer_source> reductions;  ///< by operand
    std::vector<operand> in_tables;          ///< if the results are looked up: the two arrays
    kept_launches launches;
    policy chosen;
    u64 tiles = 0;
  };

  void connect(std::size_t index);
  [[nodiscard]] bool still_fits() const;
  void plan(u64 tiles_before, bool is_total);
  void lend_scratch(context& where, total* part_of);
  [[nodiscard]] job job_of(const planned_pass& p) const;

  const program& code_;
  int device_;
  batch items_;
  std::optional<host_values> values_;
  std::vector<planned_pass> passes_;
  std::map<node_id, std::vector<u8*>> carried_;  // each item's cell of scratch memory
  std::size_t passes_to_run_ = 0;
  u64 tiles_before_ = 0;
  bool is_new_ = true;  // planned since it last ran
};

}  // namespace eachwise::detail::engine
