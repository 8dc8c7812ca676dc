// The time of one call, in microseconds.
#pragma once

#include "row.hpp"

namespace bench {

/// The median over replays of a graph that calls `run` on every set in turn.
double gpu_time(const runner& run, std::span<const call> sets);

/// The wall time of a plain loop with one synchronization at its end, so that host work counts.
double eager_time(const runner& run, std::span<const call> sets);

}  // namespace bench
