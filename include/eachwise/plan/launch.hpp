// One launch of a kernel, as the planner asks for it. The C++ calls, the JIT and the CPU evaluator each supply a
// `launcher` that carries it out.
#pragma once

#include "tuning.hpp"

namespace eachwise::detail {

/// The run-time form of `variant`.
struct kernel_variant {
  int vector_bytes = 16;
  int vectors = 1;
  bool shifted = false;
  load_method load = load_method::vectors;
  bool persistent = false;

  bool operator==(const kernel_variant&) const = default;
};

/// What a whole tile covers: vectors of `lane_elements` each, or else loose elements.
struct tile_size {
  u64 lane_elements = 1;
  u64 vectors = 1;
  u64 loose_elements = 1;
  bool loose_joins_last = false;  ///< an item's head and tail belong to the last tile of its vectors
};

/// Graphs can hold a dependent launch from this driver on, so older ones get ordinary launches. A kernel's results do
/// not depend on which it gets.
inline constexpr int first_driver_for_dependent_launch = 12'030;

/// What the CUDA runtime or driver is told about a launch.
struct grid {
  u32 blocks;
  u32 threads;
  u32 shared_bytes;
  bool dependent;
  u32 rows = 1;  ///< the block's second dimension, into which its threads are divided
};

/// A kernel variant, its tile table, and the threads that its tiles need.
struct launch {
  kernel_variant variant;
  int size_class = 0;
  const table_header* table = nullptr;
  tile_size tile;
  u32 warps = 0;  ///< that the tiles need in all
  u32 threads = 0;
  bool dependent = false;
  u32 rows = 1;                 ///< of a block; see `row_in_grid`
  std::size_t first_entry = 0;  ///< the position of the table's first item among all that were planned

  [[nodiscard]] u32 blocks() const { return static_cast<u32>(divide_up(warps, threads / 32)); }

  /// A kernel that loops over its tiles gets one wave of blocks. `resident()` gives the number of its blocks that a
  /// multiprocessor holds.
  template <class Resident>
  [[nodiscard]] grid grid_on(const card& gpu, const Resident& resident) const {
    const bool looks_up = variant.load == load_method::table;
    const u32 most = looks_up ? gpu.multiprocessors : variant.persistent ? gpu.multiprocessors * resident() : blocks();
    return {blocks() < most ? blocks() : most, threads, looks_up ? u32{sizeof(lookup_table::result)} : 0, dependent,
            rows};
  }
};

/// Finds or compiles the kernel for a launch, and starts it.
class launcher {
 public:
  /// The variant closest to the wanted one that there is a kernel for. It keeps `shifted`.
  [[nodiscard]] virtual kernel_variant nearest(const kernel_variant& wanted) const { return wanted; }
  [[nodiscard]] virtual bool needs_alignment() const { return true; }
  virtual void start(const launch& kernel) = 0;

 protected:
  ~launcher() = default;
};

}  // namespace eachwise::detail
