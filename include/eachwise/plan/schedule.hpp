// From a job and a policy to kernel launches.
#pragma once

#include <vector>

#include "extents.hpp"
#include "launch.hpp"
#include "table_writer.hpp"

namespace eachwise::detail {

/// A reduction leaves at most this many partial results, and one more for each item.
inline constexpr u64 most_partials = 8192;

/// A call's first launch waits for earlier work, and only then lets the second start. Later ones need not wait; see
/// `enter_kernel`.
constexpr u32 flags_for(bool overlaps) { return overlaps ? overlaps_last | releases_at_once : 0; }

inline constexpr u32 many_rows = 512;

/// Starting a block takes longer than a warp's short tile or item, so where there are many of those they share blocks.
constexpr u32 rows_for(u32 threads, u32 count, int size_class) {
  return threads == 32 && count >= many_rows && size_class != 0 ? 4 : 1;
}

/// A job, cut into tiles.
class schedule {
 public:
  schedule(const job& work, const workload& load, const policy& chosen, const card& gpu, const launcher& kernels)
      : work_(work), gpu_(gpu), chosen_(chosen), reduces_(load.reduces), threads_(chosen.threads) {
    kernel_variant wanted{chosen.vector_bytes, chosen.vectors, false, chosen.load, chosen.persistent};
    variant_ = kernels.nearest(wanted);
    const int lane_elements = load.lane_elements(variant_.vector_bytes);

    extent_finder extents(work, lane_elements, kernels.needs_alignment());
    entries_.reserve(work.sizes.size());
    u64 elements = 0;
    for (std::size_t i = 0; i < work.sizes.size(); ++i) {
      elements += work.sizes[i];
      if (work.sizes[i] != 0 || reduces_) entries_.push_back({extents.of(i), static_cast<u32>(i), 0});
    }
    // A short call of a long function takes as long as one thread does, which is least for one element.
    const bool is_spread = entries_.size() == 1 && !reduces_ && load.costly && load.instructions >= 128 &&
                           elements <= u64{loose_round_elements} * gpu.multiprocessors && kernels.needs_alignment();
    if (is_spread) entries_[0].shape = extent::all_loose(elements);
    wanted.shifted = extents.shifted();
    if (wanted.shifted) {
      const int fewest = load.fewest_shifted_vectors(wanted.vector_bytes);
      wanted.vectors = wanted.vectors < fewest ? fewest : wanted.vectors;
      variant_ = kernels.nearest(wanted);
    }

    if (variant_.load == load_method::table) threads_ = lookup_threads;
    // Letting the next kernel start costs as much as starting a block, which bounds a large fill: so fills skip it.
    releases_ = load.input_bytes != 0 || load.list || variant_.vectors == 1;
    if (reduces_) {
      fit_reduction(elements, lane_elements);
    } else {
      fit_loose_tiles(lane_elements);
    }
    size_tiles(lane_elements);
    fit_prefetch(u64{1} * lane_elements * load.input_bytes);
    count_tiles();
  }

  [[nodiscard]] const policy& chosen() const { return chosen_; }
  [[nodiscard]] const kernel_variant& variant() const { return variant_; }
  [[nodiscard]] u64 tiles() const { return tiles_; }

  /// Launches the tiles. Each item in `breaks` starts a launch that waits for those before it.
  void launch_tiles(launcher& kernels, table_format format, std::span<const u32> breaks = {}) const {
    launch_tiles(kernels, work_, format, breaks);
  }

  /// The same for a job that has this one's arrays, and differs in its other operands.
  void launch_tiles(launcher& kernels, const job& work, table_format format, std::span<const u32> breaks = {}) const {
    // Persistent kernels are for the longest lists, and are compiled for the largest table alone.
    if (variant_.persistent) format.smallest_class = format.largest_class;
    format.may_be_direct = reduces_;
    const bool may_overlap = chosen_.dependent_launch && variant_.load != load_method::table;
    table_writer writer(work, format);
    u32 tiles_before = 0;
    std::size_t first = 0;
    for (std::size_t run = 0; run <= breaks.size(); ++run) {
      std::size_t end = run < breaks.size() ? first : entries_.size();
      while (end < entries_.size() && entries_[end].item < breaks[run]) ++end;
      for (bool follows = false; first < end;) {
        first += writer.write({entries_.data() + first, end - first});
        table_header& table = writer.table();
        if (table.tiles == 0) continue;
        table.tiles_before = tiles_before;
        table.flags = flags_for(follows && may_overlap);
        start(kernels, table, writer.size_class(), first - table.items);
        tiles_before += table.tiles;
        follows = true;
      }
      first = end;
    }
  }

  /// `launch_tiles` for one item that fits the smallest table. A program without lists then compiles none of their
  /// code.
  void launch_single(launcher& kernels) const {
    if (tiles_ == 0) return;
    tile_table<single_table_bytes> table{};
    table.header.tiles = entries_[0].tiles;
    table.header.items = 1;
    write_single(table, work_, entries_[0]);
    start(kernels, table.header, 0, 0);
  }

  /// A reduction's items, each with the number of its partial results.
  [[nodiscard]] std::span<const table_entry> entries() const { return entries_; }

 private:
  void start(launcher& kernels, table_header& table, int size_class, std::size_t first_entry) const {
    table.steps = steps_;
    table.first_releasing_tile = releases_ ? first_to_release(table.tiles, size_class) : ~u32{0};
    table.prefetching_tiles = (table.flags & overlaps_last) != 0 ? 0 : prefetching_tiles_;
    const u32 warps = reduces_ ? table.tiles * (threads_ / 32) : table.tiles;
    const u32 rows = reduces_ ? rows_for(threads_, table.tiles, size_class) : 1;
    kernels.start(
        {variant_, size_class, &table, tile_, warps, threads_ * rows, chosen_.dependent_launch, rows, first_entry});
  }

  /// The next kernel starts once every block has released it or ended, so only the last wave needs to release. Between
  /// kernels with large tables, half a wave more gains 0.6 us; between those with small ones it loses as much.
  [[nodiscard]] u32 first_to_release(u32 tiles, int size_class) const {
    const u32 last = size_class >= 2 ? wave() * 3 / 2 : wave();
    return tiles > last ? tiles - last : 0;
  }

  [[nodiscard]] u32 tile_threads() const { return reduces_ ? threads_ : 32; }

  /// The tiles that the card runs at once, at most.
  [[nodiscard]] u32 wave() const { return gpu_.multiprocessors * row_for(gpu_.arch).threads_per_sm / tile_threads(); }

  /// Outputs that are misaligned against each other make every element loose. If those exceed one wave of threads,
  /// each thread takes several; in a shorter call, a second round of loads would double the time.
  void fit_loose_tiles(int lane_elements) {
    int outputs = 0;
    for (const operand& each : work_.operands) outputs += each.is_array() && each.written ? 1 : 0;
    if (outputs < 2) return;
    u64 loose = 0;
    for (const table_entry& entry : entries_) loose += entry.shape.loose();
    if (loose > u64{wave()} * loose_round_elements) steps_ = lane_elements;
  }

  /// The first tiles prefetch enough to keep memory busy between two kernels. More would hold up the earlier one.
  void fit_prefetch(u64 vector_input_bytes) {
    if (!chosen_.dependent_launch || vector_input_bytes == 0) return;
    const u64 bytes = u64{1} * gpu_.multiprocessors * row_for(gpu_.arch).bytes_in_flight * (reduces_ ? 2 : 3) / 2;
    const u64 tiles = bytes / (vector_input_bytes * variant_.vectors * tile_threads());
    prefetching_tiles_ = tiles < wave() ? static_cast<u32>(tiles) : wave();
  }

  /// Picks a reduction's threads and rounds of loads for each tile. Both are powers of two, and the threads are at most
  /// 256, which any kernel has the registers for.
  void fit_reduction(u64 elements, int lane_elements) {
    const u64 warp_elements = u64{32} * variant_.vectors * lane_elements;
    const u64 mean = entries_.empty() ? 0 : elements / entries_.size();
    u32 threads = 32;
    // In a list of a few waves, the ends of the items leave much of a large block idle.
    const u32 largest = entries_.size() > 1 && elements / lane_elements < 1 << 20 ? 128 : 256;
    const u32 most = many_short_items(elements, entries_.size()) ? 32 : threads_ < largest ? threads_ : largest;
    while (2 * threads <= most && 2 * threads / 32 * warp_elements <= mean) threads *= 2;
    threads_ = threads;
    const u64 step = threads / 32 * warp_elements;
    // Few partial results are added up sooner, but long tiles spread the blocks over memory, which slows it down.
    const auto enough = [&] { return steps_ * step * (steps_ < 4 ? most_partials / 2 : most_partials) >= elements; };
    while (!enough() && steps_ * step < (u64{1} << 30)) steps_ *= 2;
  }

  void size_tiles(u64 lane_elements) {
    const u64 vectors = u64{reduces_ ? steps_ : 1} * tile_threads() * variant_.vectors;
    tile_ = {lane_elements, vectors, reduces_ ? vectors * lane_elements : u64{steps_} * loose_round_elements, reduces_};
  }

  void count_tiles() {
    const int vector_shift = __builtin_ctzll(tile_.vectors);
    const int loose_shift = __builtin_ctzll(tile_.loose_elements);
    const auto shift_up = [](u64 n, int shift) { return (n + (u64{1} << shift) - 1) >> shift; };
    for (table_entry& entry : entries_) {
      u64 tiles = shift_up(entry.shape.vectors(), vector_shift);
      if (tiles == 0 || !tile_.loose_joins_last) tiles += shift_up(entry.shape.loose(), loose_shift);
      if (tiles > table_writer::max_tiles) {
        fail("eachwise: item ", entry.item, " has ", work_.sizes[entry.item],
             " elements, more than one launch can cover; split it");
      }
      entry.tiles = static_cast<u32>(tiles);
      tiles_ += tiles;
    }
  }

  const job& work_;
  card gpu_;
  policy chosen_;
  bool reduces_;
  bool releases_ = true;
  u32 threads_;
  u32 steps_ = 1;
  u32 prefetching_tiles_ = 0;
  u64 tiles_ = 0;
  kernel_variant variant_;
  tile_size tile_;
  std::vector<table_entry> entries_;
};

/// Launches `item_kernel` with a row of threads for each entry, whose `tiles` counts its partial results.
inline void launch_items(launcher& kernels, const job& work, std::span<const table_entry> entries, table_format format,
                         bool dependent) {
  u32 most = 0;
  for (const table_entry& entry : entries) most = entry.tiles > most ? entry.tiles : most;
  u32 threads = 32;
  while (threads < most_item_threads && 4 * threads < most) threads *= 2;

  format.over_items = format.may_be_direct = true;
  table_writer writer(work, format);
  u32 tiles_before = 0;
  for (std::size_t first = 0; !entries.empty(); first += writer.table().items) {
    entries = entries.subspan(writer.write(entries));
    table_header& table = writer.table();
    table.tiles_before = tiles_before;
    // These kernels are too short to hide the start of the next one, unless it may begin during their wait.
    table.flags = flags_for(first != 0 && dependent) | (entries.empty() ? u32{releases_at_once} : 0);
    tiles_before += table.tiles;
    // One thread loads a few partial results at once, and then 32 times fewer blocks have to start.
    const u32 row = most <= 4 && table.items >= many_rows ? 1 : threads;
    const u32 rows = row == 1 ? 64 : rows_for(row, table.items, writer.size_class());
    const auto warps = static_cast<u32>(divide_up(table.items * row, 32));
    kernels.start({{}, writer.size_class(), &table, {}, warps, row * rows, dependent, rows, first});
  }
}

}  // namespace eachwise::detail
