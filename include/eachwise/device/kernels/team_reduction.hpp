// The reductions of a row, across the threads that share it.
#pragma once

#include "team.hpp"

namespace eachwise::detail {

template <class Reducer, int K>
struct team_reduction {
  using element = void;
  using state = state_t<Reducer>;
  Reducer reducer;
  state own = reducer.identity;

  template <class Place, class Results>
  EACHWISE_DEVICE void put(const Place& /*at*/, int /*v*/, const Results& results) {
    own = with_results(reducer, own, results);
  }

  /// After `join_across_team`.
  EACHWISE_DEVICE auto total() { return finished(reducer, own); }

  EACHWISE_DEVICE void join_lane(u32 distance) { own = combine(reducer, own, from_lane(own, distance)); }

  EACHWISE_DEVICE static registers<state, 1>& of_warp(u32 warp) {
    __shared__ registers<state, 1> states[32];
    return states[warp];
  }
};

template <class Out>
concept reduces_in_team = requires(Out out) { out.join_lane(1); };

/// Gives each thread its team's totals, in those of a pass's outputs that are reductions. Every thread of the block
/// calls this. The reductions go step by step together, so that they share their waits and one barrier.
template <class... Out>
EACHWISE_DEVICE void join_across_team(u32 threads, u32 position, Out&... out) {
  const auto for_each = [&](const auto& visit) {
    const auto if_reduction = [&]<class Each>(Each& each) {
      if constexpr (reduces_in_team<Each>) visit(each);
    };
    (if_reduction(out), ...);
  };
  if constexpr ((reduces_in_team<Out> || ...)) {
    u32 width = threads;
    if (threads >= 32) {
      EACHWISE_UNROLL
      for (u32 distance = 1; distance < 32; distance *= 2) for_each([&](auto& each) { each.join_lane(distance); });
      width = threads / 32;
    }
    if (threads > 32) {
      if (threadIdx.x % 32 == 0) for_each([&](auto& each) { each.of_warp(threadIdx.x / 32).set(0, each.own); });
      __syncthreads();
      const u32 rank = threadIdx.x & ~0U >> __clz(static_cast<int>(width - 1));
      const u32 warp = position * width + rank;
      const bool is_there = rank < width && warp < blockDim.x / 32;
      for_each([&](auto& each) { each.own = is_there ? each.of_warp(warp).get(0) : each.reducer.identity; });
    }
#pragma unroll 1
    for (u32 distance = 1; distance < width; distance *= 2) for_each([&](auto& each) { each.join_lane(distance); });
  }
}

}  // namespace eachwise::detail
