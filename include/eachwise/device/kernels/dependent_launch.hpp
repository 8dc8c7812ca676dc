// Programmatic dependent launch: a kernel starts, and finds its tile, while the one before it drains.
#pragma once

#include "tile_table.hpp"

namespace eachwise::detail {

EACHWISE_DEVICE void wait_for_previous_kernel() {
#if EACHWISE_ARCH >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

EACHWISE_DEVICE void release_next_kernel() {
#if EACHWISE_ARCH >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// The assembler moves the wait ahead of all that has no effect, so this gives a value an effect that does no harm.
EACHWISE_DEVICE void compute_now([[maybe_unused]] u32 value) {
#if EACHWISE_ARCH >= 900
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0xffffffff; @p nanosleep.u32 0; }" ::"r"(value) : "memory");
#endif
}

/// Drops this multiprocessor's cached copies of global memory, as the wait does.
EACHWISE_DEVICE void drop_cached_lines() {
#if EACHWISE_ARCH >= 900 && __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.acquire.gpu;" ::: "memory");
#elif EACHWISE_ARCH >= 900
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

/// A kernel's first step. A block that does not `release` the next kernel does so by ending.
template <bool Single>
EACHWISE_DEVICE void start_kernel(const table_reader<Single>& table, bool release) {
  if (release && (table.header.flags & releases_at_once) != 0) release_next_kernel();
}

/// Every thread calls this before it touches global memory, even one with nothing to do. False if the call is skipped.
///
/// A launch that overlaps the last does not wait here. It cannot start before every block of the call's first
/// launch has released the second, and each does so only after its own wait, so all work from before the call is
/// complete. But it may run on a multiprocessor where no block has waited, and whose cache is older than that work.
template <bool Single>
EACHWISE_DEVICE bool enter_kernel(const table_reader<Single>& table, bool release) {
  if (!Single && (table.header.flags & overlaps_last) != 0) {
    drop_cached_lines();
  } else {
    wait_for_previous_kernel();
  }
  if (release) release_next_kernel();
#if defined(__CUDACC_RTC__)
  return table.header.skip == nullptr || *table.header.skip == 0;
#else
  return true;  // no C++ call can be skipped, and the test would lengthen the shortest ones
#endif
}

/// An overlapping launch ends after the one before it, so that waiting for the last launch waits for the whole call.
template <bool Single>
EACHWISE_DEVICE void leave_kernel(const table_reader<Single>& table) {
  if (!Single && (table.header.flags & overlaps_last) != 0 && blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
}

}  // namespace eachwise::detail
