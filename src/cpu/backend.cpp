// Runs passes on the host's threads.
#include "backend.hpp"

#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

struct any_variant final : launcher {
  void start(const launch& /*kernel*/) override {}
};

class on_cpu final : public backend {
 public:
  on_cpu(const graph& g, const pass_plan& plan) : plan_(plan), passes_(plan.passes) {
    for (const pass& p : passes_) evaluators_.emplace_back(g, p);
  }

  [[nodiscard]] card card_of(int /*device*/) const override { return {}; }
  /// The evaluator reads one layout of table, which the smallest class lacks.
  [[nodiscard]] table_format format() const override { return {1, table_classes - 1, 2}; }

  [[nodiscard]] schedule plan(std::size_t pass, int /*device*/, const job& work) const override {
    return {work, passes_[pass].load, {.vectors = 8, .dependent_launch = false}, {}, any_variant{}};
  }

  void run(std::size_t pass, context& where, const job& /*work*/, std::span<const launch> launches) const override {
    constexpr u64 elements_worth_a_thread = 1 << 15;
    constexpr u64 items_worth_a_thread = 128;
    const bool over_items = passes_[pass].over_items;
    for (const launch& shape : launches) {
      const table_header& table = *shape.table;
      const u64 grain = over_items ? items_worth_a_thread
                                   : divide_up(elements_worth_a_thread, shape.tile.vectors * shape.tile.lane_elements);
      where.parallel_for(over_items ? table.items : table.tiles, static_cast<i64>(grain), [&](i64 first, i64 end) {
        walk_tiles(evaluators_[pass], table, shape.tile, static_cast<u32>(first), static_cast<u32>(end));
      });
    }
  }

  std::size_t run(const nest_ports& ports, context& where, const shaped_job& items,
                  const team_schedule& /*planned*/) const override {
    walk_rows(plan_, evaluators_, ports, items, where);
    return 1;
  }

 private:
  const pass_plan& plan_;
  const std::vector<pass>& passes_;
  std::vector<cpu_pass> evaluators_;
};

}  // namespace

std::unique_ptr<backend> cpu_backend(const graph& g, const pass_plan& plan) {
  return std::make_unique<on_cpu>(g, plan);
}

}  // namespace eachwise::detail::engine
