// Runs passes on the host's threads.
#include "backend.hpp"

#include <mutex>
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
  on_cpu(const graph& g, const pass_plan& plan) : g_(g), plan_(plan), passes_(plan.passes) {
    for (const pass& p : passes_) evaluators_.emplace_back(g, p);
  }

  [[nodiscard]] card card_of(int /*device*/) const override { return {}; }
  /// The evaluator reads one layout of table, which the smallest class lacks.
  [[nodiscard]] table_format format() const override { return {1, table_classes - 1, 2}; }

  [[nodiscard]] schedule plan(std::size_t pass, int /*device*/, const job& work) const override {
    join_steps_for(std::reduce(work.sizes.begin(), work.sizes.end()));
    // Tiles of 64 KiB for each array: long enough for the hardware's prefetcher, and many to share out.
    return {work, passes_[pass].load, {.threads = 32, .vectors = 128, .dependent_launch = false}, {}, any_variant{}};
  }

  void run(std::size_t pass, context& where, const job& work, std::span<const launch> launches) const override {
    std::vector<u16> results;
    if (pays_to_tabulate(passes_[pass].load, work)) results = tabulate(best()[pass], *launches[0].table);
    for (const launch& tiles : launches)
      walk_tiles(best()[pass], tiles, results.empty() ? nullptr : results.data(), where);
  }

  std::size_t run(const nest_ports& ports, context& where, const shaped_job& items,
                  const team_schedule& /*planned*/) const override {
    if (ports.load.reduces) std::call_once(is_turned_, [&] { turn(); });
    i64 elements = 0;
    for (const u32 each : items.space_of) elements += items.spaces[each].rows() * items.spaces[each].row_length();
    join_steps_for(elements);
    walk_rows({plan_, ports, best(), across_rows_}, items, where);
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

  /// Compiling takes about 0.3 s, which short calls would never earn back. Other threads do not wait for it.
  void join_steps_for(i64 elements) const {
    if (elements < 1 << 21 || is_joining_.test_and_set()) return;
    joined_ = cpu_pass::with_joined_steps(evaluators_);
    has_joined_ = !joined_.empty();
  }
  [[nodiscard]] std::span<const cpu_pass> best() const { return has_joined_ ? joined_ : evaluators_; }

  void turn() const {
    for (const pass& p : passes_) {
      for (const cpu_pass::endpoint& output : across_rows_.emplace_back(g_, p, true).outputs) {
        if (output.reducer != nullptr && output.combine.run == nullptr) return across_rows_.clear();
      }
    }
  }

  const graph& g_;
  const pass_plan& plan_;
  const std::vector<pass>& passes_;
  std::vector<cpu_pass> evaluators_;
  mutable std::atomic_flag is_joining_;
  mutable std::atomic<bool> has_joined_ = false;
  mutable std::vector<cpu_pass> joined_;
  mutable std::once_flag is_turned_;
  mutable std::vector<cpu_pass> across_rows_;
};

}  // namespace

std::unique_ptr<backend> cpu_backend(const graph& g, const pass_plan& plan) {
  return std::make_unique<on_cpu>(g, plan);
}

}  // namespace eachwise::detail::engine
