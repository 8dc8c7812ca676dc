// The two ways in which the host goes through a call's elements. Both are safe to call from several threads.
#pragma once

#include <eachwise/plan/team_schedule.hpp>

#include "context.hpp"
#include "evaluator.hpp"

namespace eachwise::detail::engine {

/// From the same tile table as the GPU: tiles, or for a pass over the items, items, from `first` up to `end`.
void walk_tiles(const cpu_pass& p, const table_header& table, tile_size size, u32 first, u32 end);

/// All passes of a nest, a row at a time.
void walk_rows(const pass_plan& plan, std::span<const cpu_pass> passes, const nest_ports& ports,
               const shaped_job& items, context& where);

}  // namespace eachwise::detail::engine
