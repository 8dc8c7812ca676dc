// The two ways through memory: along the tiles of a table, and along the rows of items with shapes.
#pragma once

#include <atomic>
#include <eachwise/plan/team_schedule.hpp>

#include "context.hpp"
#include "evaluator.hpp"

namespace eachwise::detail::engine {

/// Tasks differ in size and threads in speed, so each thread comes back for more. No result depends on who takes what.
struct task_queue {
  std::atomic<i64>& next;
  i64 count;
  i64 at_once;

  bool take(i64& first, i64& end) const {
    first = next.fetch_add(at_once, std::memory_order_relaxed);
    end = std::min(count, first + at_once);
    return first < end;
  }
};

/// Calls work(queue) on as many threads as so many elements are worth.
template <class Work>
void share_out(context& where, i64 tasks, u64 elements, const Work& work) {
  constexpr u64 elements_worth_a_thread = 1 << 15;
  constexpr i64 turns_of_a_thread = 32;
  const i64 threads = std::max<i64>(1, static_cast<i64>(elements / elements_worth_a_thread));
  std::atomic<i64> next{0};
  where.parallel_for(tasks, static_cast<i64>(divide_up(tasks, threads)), [&](i64 first, i64 end) {
    task_queue queue{next, tasks, static_cast<i64>(divide_up(end - first, turns_of_a_thread))};
    work(queue);
  });
}

/// With `results`, the pass is a function of one 16-bit array, and those are its values.
void walk_tiles(const cpu_pass& p, const launch& tiles, const u16* results, context& where);

/// A function's value for every 16 bits, given the numbers of a table's first item.
std::vector<u16> tabulate(const cpu_pass& p, const table_header& table);

struct cpu_nest {
  const graph& g;
  const pass_plan& plan;
  const nest_ports& ports;
  const cpu_passes& along_rows;
  const cpu_passes& across_rows;
  bool has_plain_totals;  ///< every reduction has a `combine`
};

void walk_rows(const cpu_nest& code, const shaped_job& items, context& where);

}  // namespace eachwise::detail::engine
