// How a call is laid out on the GPU.
#pragma once

#include "types/language.hpp"

namespace eachwise {

/// How a kernel gets its results. Staging in shared memory is not offered, since it won no benchmark (docs/tuning.md).
enum class load_method {
  vectors,    ///< plain loads
  table,      ///< plain loads, and the function's results from a lookup table in shared memory
  cuda_tile,  ///< the CUDA Tile kernel, in a build with EACHWISE_ENABLE_TILE (docs/tile.md)
};

/// A choice that the call or the card cannot honour falls back to the nearest one that it can, with the same results.
struct policy {
  int threads = 256;      ///< in a block: a multiple of 32, up to 1,024
  int vectors = 1;        ///< that a thread loads from each input before it computes: 1, 2, 4 or 8
  int vector_bytes = 16;  ///< of the widest operand: 16, or 32 from sm_100 on
  load_method load = load_method::vectors;
  bool persistent = false;       ///< one wave of blocks that loop over the tiles
  bool dependent_launch = true;  ///< the kernel starts while the one before it drains; sm_90 and later

  bool operator==(const policy&) const = default;
};

namespace detail {

/// The part of a policy that is compiled into a kernel.
template <int LaneElements, int Vectors, bool Shifted, load_method Load = load_method::vectors>
struct variant {
  static constexpr int lane_elements = LaneElements;  ///< consecutive elements that make up a thread's vector
  static constexpr int vectors = Vectors;
  static constexpr bool shifted = Shifted;  ///< inputs may be misaligned against the outputs
  static constexpr load_method load = Load;
};

}  // namespace detail
}  // namespace eachwise
