// One pass, ready to run: its kernels for the GPU, each compiled when first needed, and its evaluator for the host.
#pragma once

#include <eachwise/plan/schedule.hpp>
#include <mutex>
#include <string>
#include <string_view>

#include "context.hpp"
#include "cpu_evaluator.hpp"
#include "driver.hpp"

namespace eachwise::detail::engine {

class pass_runner {
 public:
  pass_runner(const graph& g, const pass& p, std::string_view label);

  /// Cuts a job for a pass over the elements into tiles. The job must outlive the schedule.
  [[nodiscard]] schedule plan(context& where, const job& work) const;
  void run_elements(context& where, const job& work, const schedule& tiles) const;
  void run_items(context& where, const job& work, std::span<const table_entry> entries) const;

 private:
  class pass_launcher;

  struct known_kernel {
    int arch;
    kernel_variant variant;
    int size_class;
    loaded_kernel* handle;
  };

  [[nodiscard]] policy policy_for(const context& where, const job& work) const;
  loaded_kernel* kernel_for(int arch, const launch& shape) const;
  void fill_lookup(context& where, const job& work, void* lookup) const;

  const pass& pass_;
  std::string source_;
  std::string tabulate_source_;
  workload load_;
  cpu_pass on_cpu_;
  mutable std::mutex mutex_;
  mutable std::vector<known_kernel> kernels_;
};

/// Compiles the kernels of several passes side by side, ahead of their launches.
void compile_together(int device, std::span<const pass_report> passes);

}  // namespace eachwise::detail::engine
