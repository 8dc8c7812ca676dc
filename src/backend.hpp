// What runs a graph's passes. src/gpu and src/cpu each supply one, and both work from the same tile tables.
#pragma once

#include <eachwise/plan/team_schedule.hpp>
#include <functional>
#include <memory>
#include <string_view>

#include "context.hpp"
#include "graph/passes.hpp"

namespace eachwise::detail::engine {

/// Kernels that are yet to be compiled or read from the cache.
using loading = std::vector<std::function<void()>>;

/// Side by side, so that a first call waits for one compilation and not for all.
void load_all(const loading& kernels);

class backend {
 public:
  virtual ~backend() = default;

  [[nodiscard]] virtual card card_of(int device) const = 0;
  [[nodiscard]] virtual table_format format() const = 0;

  /// Cuts the job of a pass over the elements into tiles. The job must outlive the schedule.
  [[nodiscard]] virtual schedule plan(std::size_t pass, int device, const job& work) const = 0;

  /// Adds what new launches need, so that nothing has been written if loading it fails.
  virtual void find_missing(std::size_t /*pass*/, int /*device*/, std::span<const launch> /*launches*/,
                            loading& /*missing*/) const {}

  virtual void run(std::size_t pass, context& where, const job& work, std::span<const launch> launches) const = 0;

  // The same for a nest, whose passes run together.
  virtual void find_missing(const nest_ports& /*ports*/, int /*device*/, const team_schedule& /*planned*/,
                            loading& /*missing*/) const {}
  /// Gives the number of launches.
  virtual std::size_t run(const nest_ports& ports, context& where, const shaped_job& items,
                          const team_schedule& planned) const = 0;
};

/// The graph and the plan must outlive a back end. `label` names the GPU's kernels.
std::unique_ptr<backend> gpu_backend(const graph& g, const pass_plan& plan, std::string_view label);
std::unique_ptr<backend> cpu_backend(const graph& g, const pass_plan& plan);

/// Whether kernels can run on this GPU. Their tables need sm_70.
bool supports_gpu(int device);

}  // namespace eachwise::detail::engine
