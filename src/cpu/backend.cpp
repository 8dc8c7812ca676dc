// Runs passes on the host's threads.
#include "backend.hpp"

#include <numeric>

#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

struct any_variant final : launcher {
  [[nodiscard]] bool needs_alignment() const override { return false; }
  void start(const launch& /*kernel*/) override {}
};

class on_cpu final : public backend {
 public:
  on_cpu(const graph& g, const pass_plan& plan)
      : g_(g), plan_(plan), passes_(plan.passes), along_rows_(g, plan, false), across_rows_(g, plan, true) {
    for (const cpu_pass& p : along_rows_.best_for(0)) {
      for (const cpu_pass::endpoint& output : p.outputs)
        has_plain_totals_ = has_plain_totals_ && (output.reducer == nullptr || output.combine.run != nullptr);
    }
  }

  [[nodiscard]] card card_of(int /*device*/) const override { return {}; }
  /// The evaluator reads one layout of table, which the smallest class lacks.
  [[nodiscard]] table_format format() const override { return {1, table_classes - 1, 2}; }

  [[nodiscard]] schedule plan(std::size_t pass, int /*device*/, const job& work) const override {
    along_rows_.best_for(std::reduce(work.sizes.begin(), work.sizes.end()));
    // Tiles of 64 KiB for each array: long enough for the hardware's prefetcher, and many to share out.
    return {work, passes_[pass].load, {.threads = 32, .vectors = 128, .dependent_launch = false}, {}, any_variant{}};
  }

  void run(std::size_t pass, context& where, const job& work, std::span<const launch> launches) const override {
    const cpu_pass& p = along_rows_.best_for(0)[pass];
    std::vector<u16> results;
    if (pays_to_tabulate(passes_[pass].load, work)) results = tabulate(p, *launches[0].table);
    for (const launch& tiles : launches) walk_tiles(p, tiles, results.empty() ? nullptr : results.data(), where);
  }

  std::size_t run(const nest_ports& ports, context& where, const shaped_job& items,
                  const team_schedule& /*planned*/) const override {
    walk_rows({g_, plan_, ports, along_rows_, across_rows_, has_plain_totals_}, items, where);
    return 1;
  }

 private:
  static bool pays_to_tabulate(const workload& load, const job& work) {
    const auto varies_by_item = [](const operand& each) { return !each.is_array() && each.stride != 0; };
    // One division or square root takes less than a lookup.
    const bool is_long = load.costly && load.instructions > costly_instructions + 2;
    return load.tabulable && is_long && std::reduce(work.sizes.begin(), work.sizes.end()) >= 1 << 19 &&
           (work.sizes.size() == 1 || std::ranges::none_of(work.operands, varies_by_item));
  }

  const graph& g_;
  const pass_plan& plan_;
  const std::vector<pass>& passes_;
  cpu_passes along_rows_;
  cpu_passes across_rows_;
  bool has_plain_totals_ = true;
};

}  // namespace

std::unique_ptr<backend> cpu_backend(const graph& g, const pass_plan& plan) {
  return std::make_unique<on_cpu>(g, plan);
}

}  // namespace eachwise::detail::engine
