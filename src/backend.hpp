// What runs a graph's passes. src/gpu and src/cpu each supply one, and both work from the same tile tables.
#pragma once

#include <eachwise/plan/schedule.hpp>
#include <memory>
#include <string_view>

#include "context.hpp"
#include "graph/passes.hpp"

namespace eachwise::detail::engine {

/// A pass's launches, by its position in the plan.
using launches_by_pass = std::span<const std::span<const launch>>;

class backend {
 public:
  virtual ~backend() = default;

  [[nodiscard]] virtual card card_of(int device) const = 0;
  [[nodiscard]] virtual table_format format() const = 0;

  /// Cuts the job of a pass over the elements into tiles. The job must outlive the schedule.
  [[nodiscard]] virtual schedule plan(std::size_t pass, int device, const job& work) const = 0;

  /// Gets the code for new launches ready, so that nothing has been written if that fails.
  virtual void load(int /*device*/, launches_by_pass /*launches*/) const {}

  virtual void run(std::size_t pass, context& where, const job& work, std::span<const launch> launches) const = 0;
};

/// The graph and the plan must outlive a back end. `label` names the GPU's kernels.
std::unique_ptr<backend> gpu_backend(const graph& g, const pass_plan& plan, std::string_view label);
std::unique_ptr<backend> cpu_backend(const graph& g, const pass_plan& plan);

/// Whether kernels can run on this GPU. Their tables need sm_70.
bool supports_gpu(int device);

}  // namespace eachwise::detail::engine
