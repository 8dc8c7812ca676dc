// Shares one item's space among the threads of each kernel for shapes. The kernels' headers explain the fields.
#pragma once

#include <bit>
#include <cstring>

#include "../device/kernels/geometry.hpp"
#include "space.hpp"

namespace eachwise::detail {

/// What a program for shapes was compiled with.
struct team_workload {
  std::vector<u32> element_bytes;  ///< by operand; 0 for one that is not an array in memory
  int lane_elements = 1;
  int vectors = 1;
  int anchor = 0;
  bool reduces = false;
  u32 inputs = 0;               ///< a bit for each of the first operands that is an array and is read
  u32 stashed_bytes = 0;        ///< of a vector, if just one array is held from pass to pass
  bool updates_scales = false;  ///< it reads and stores a cell of each row
  std::vector<std::pair<i64, i64>> block_strides;  ///< by operand, within and across the blocks of `block_team`
  std::vector<u32> column_sums;                    ///< the operands that take the partial sums of `band_team`
  u32 team_threads = most_team_threads;            ///< as in `row_program`
  u32 one_round_threads = most_team_threads;       ///< a plain row that would need more takes at least two
  int block_lanes = 1;                             ///< the elements of a vector in `block_team`
};

/// A geometry with its strides, as a table holds them.
struct team_layout {
  std::vector<u64> words;
  u64 tiles = 0;
  u64 partials = 0;
  u32 shared_bytes = 0;
};

/// Of a block's shared memory, what is left to the reductions of rows.
inline constexpr u32 static_shared_bytes = 8 << 10;

/// The shared memory for one team's sum down the columns.
inline u64 column_sum_bytes(i64 columns) {
  return round_up(padded_column(static_cast<u32>(columns)), 4) * sizeof(float);
}

/// Small blocks wait less for each other's rows, and large ones leave fewer partial sums.
inline u32 band_threads(u32 widest_team) { return widest_team * std::max(1U, 128 / widest_team); }

namespace teams {

template <class Axis>
late<team_layout, Axis> packed(geometry shape, u32 threads, const Axis& columns, const std::vector<Axis>& axes,
                               u64 tiles) {
  shape.team_magic = static_cast<u32>(divide_up(1 << 20, shape.team));
  shape.teams = threads / shape.team;
  shape.columns = columns.size;
  shape.axes = static_cast<u8>(axes.size());
  late<team_layout, Axis> made{std::vector<u64>(sizeof(geometry) / sizeof(u64)), tiles};
  std::memcpy(made.words.data(), &shape, sizeof shape);
  made.words.insert(made.words.end(), columns.strides.begin(), columns.strides.end());
  for (const axis& each : axes) {
    const divisor size = divisor::of(each.size);
    made.words.insert(made.words.end(), {size.value, u64{size.shift} << 32 | size.magic});
    made.words.insert(made.words.end(), each.strides.begin(), each.strides.end());
  }
  return made;
}

/// Removes the axis that vectors run along. For rows that is the reduced one; else the innermost that fills a vector.
template <class Axis>
Axis take_columns(std::vector<Axis>& axes, const team_workload& load, bool of_rows) {
  auto found = std::ranges::find_if(
      axes, [&](const axis& each) { return of_rows ? each.is_reduced : each.size >= load.lane_elements; });
  if (found == axes.end() && !of_rows) found = std::ranges::max_element(axes, {}, &axis::size);
  if (found == axes.end()) return {1, of_rows, std::vector<i64>(load.element_bytes.size())};
  axis columns = std::move(*found);
  axes.erase(found);
  return columns;
}

/// Whether every row of operand k starts where a vector may.
template <class Axis>
bool is_aligned(const std::vector<Axis>& axes, const team_workload& load, const std::vector<u64>& addresses,
                std::size_t k) {
  u64 bits = addresses[k];
  for (const axis& each : axes) bits |= each.strides[k];
  return bits % std::min<u64>(16, u64{load.element_bytes[k]} * load.lane_elements) == 0;
}

template <class Axis>
bool is_plain(const Axis& columns, const std::vector<Axis>& axes, const team_workload& load,
              const std::vector<u64>& addresses) {
  for (std::size_t k = 0; k < addresses.size(); ++k) {
    if (load.element_bytes[k] == 0 || columns.strides[k] == 0) continue;
    if (columns.strides[k] != load.element_bytes[k] || !is_aligned(axes, load, addresses, k)) return false;
  }
  return columns.size % load.lane_elements == 0;
}

template <class Axis>
bool repeats(const Axis& columns, const team_workload& load) {
  for (std::size_t k = 0; k < load.element_bytes.size(); ++k) {
    if (load.element_bytes[k] != 0 && columns.strides[k] == 0) return true;
  }
  return false;
}

/// An item's rows, before the size of the block is known.
template <class Axis>
class rows {
 public:
  /// `addresses` has one for each operand; only their places within 16 bytes count.
  rows(const basic_space<Axis>& item, const team_workload& load, const std::vector<u64>& addresses)
      : load_(load), axes_(item.axes), columns_(take_columns(axes_, load, load.reduces)), bands_(item.bands) {
    shape_.is_plain = is_plain(columns_, axes_, load, addresses);
    shape_.repeats = repeats(columns_, load);
    for (std::size_t k = 0; k < addresses.size(); ++k) {
      const bool is_own = axes_.empty() || axes_[0].strides[k] != 0;
      if (k < 32 && is_own && is_contiguous(k)) shape_.streams |= load.inputs & 1U << k;
    }
    shape_.peels = load.element_bytes[load.anchor] != 0 && is_contiguous(load.anchor) &&
                   columns_.size >= 2 * load.lane_elements && !is_aligned(axes_, load, addresses, load.anchor);
    vectors_ = std::max<u64>(1, columns_.size / load.lane_elements);
    load.reduces ? fit_whole_rows() : fit_chunks();
  }

  [[nodiscard]] u32 team() const { return shape_.team; }
  [[nodiscard]] bool would_stash() const { return load_.stashed_bytes != 0 && shape_.is_plain && shape_.rounds > 1; }

  [[nodiscard]] team_layout in_blocks_of(u32 threads, bool stashes) const {
    geometry shape = shape_;
    const u32 round_bytes = threads * load_.vectors * load_.stashed_bytes;
    if (stashes) shape.stashed_rounds = static_cast<u8>(std::min(shape.rounds, stash_bytes / round_bytes));
    const u64 chunks = load_.reduces ? 1 : divide_up(vectors_, u64{shape.rounds} * load_.vectors * shape.team);
    u64 count = 1;
    for (const axis& each : axes_) count *= each.size;
    shape.split = divisor::of(shape.down_first ? count : chunks);
    shape.rows = count * chunks;
    team_layout made = packed(shape, threads, columns_, axes_, divide_up(shape.rows, threads / shape.team));
    made.shared_bytes = shape.stashed_rounds * round_bytes;
    return made;
  }

  /// For a program with sums down the columns.
  [[nodiscard]] team_layout in_bands_of(u32 threads, u32 shared_bytes) const {
    geometry shape = shape_;
    std::vector<Axis> axes = axes_;
    const auto is_kept = [&](const axis& each) { return each.strides[load_.column_sums[0]] != 0; };
    if (std::ranges::all_of(axes, is_kept)) axes.push_back({1, false, std::vector<i64>(columns_.strides.size())});
    sort_axes(axes, is_kept);
    u64 places = 1;
    for (const axis& each : axes) places *= is_kept(each) ? each.size : 1;
    shape.rows = axes[0].size;
    shape.split = divisor::of(bands_);
    shape.results = places * columns_.size;
    shape.sums_pitch = static_cast<u32>(column_sum_bytes(columns_.size) / sizeof(float));
    const u64 bytes = load_.column_sums.size() * column_sum_bytes(columns_.size);
    const u64 teams = std::min<u64>({threads / shape.team, (shared_bytes - static_shared_bytes) / bytes, shape.rows});
    team_layout made = packed(shape, static_cast<u32>(teams * shape.team), columns_, axes, places * bands_);
    made.shared_bytes = static_cast<u32>(teams * bytes);
    return made;
  }

 private:
  [[nodiscard]] bool is_contiguous(std::size_t k) const { return columns_.strides[k] == load_.element_bytes[k]; }

  /// Fewer threads would read too little of a cache line at once, and be slow about the single elements.
  [[nodiscard]] u64 least_team() const {
    return vectors_ > 1 && columns_.size % load_.lane_elements != 0 ? 4 : std::min<u64>(4, vectors_);
  }

  /// The team follows from the rows' length and alignment alone, so a row's bits do not depend on the other items.
  void fit_whole_rows() {
    const u64 wanted = std::max<u64>(least_team(), divide_up(vectors_, load_.vectors));
    const u64 least_rounds = shape_.is_plain && wanted > load_.one_round_threads ? 2 : 1;
    shape_.rounds = static_cast<u32>(std::max(least_rounds, divide_up(wanted, load_.team_threads)));
    const u64 threads = divide_up(wanted, shape_.rounds);
    shape_.team = static_cast<u32>(threads <= 32 ? std::bit_ceil(threads) : round_up(threads, 32));
  }

  void fit_chunks() {
    constexpr u64 vectors_a_thread = 4;  // over which finding its row is spread
    shape_.team = static_cast<u32>(
        std::min<u64>(32, std::bit_ceil(std::max(least_team(), divide_up(vectors_, vectors_a_thread)))));
    // Where an array is contiguous along another axis, a warp spans that too, and reads whole sectors of both.
    for (std::size_t k = 0; k < load_.element_bytes.size() && !shape_.down_first; ++k) {
      const auto bytes = static_cast<i64>(load_.element_bytes[k]);
      const auto across = std::ranges::find_if(axes_, [&](const axis& each) { return each.strides[k] == bytes; });
      if (bytes == 0 || columns_.strides[k] <= bytes || across == axes_.end()) continue;
      std::rotate(axes_.begin(), across, across + 1);
      shape_.down_first = axes_[0].size >= 16;
      shape_.team = std::min(shape_.team, shape_.down_first ? 4U : 8U);
    }
    const u64 a_thread = std::min(vectors_a_thread, divide_up(vectors_, shape_.team));
    shape_.rounds = static_cast<u32>(divide_up(a_thread, load_.vectors));
  }

  const team_workload& load_;
  std::vector<Axis> axes_;
  Axis columns_;
  u64 bands_;
  u64 vectors_ = 0;
  geometry shape_{};
};

/// The vectors across a strip of kept columns so narrow that one block reduces all its rows; or 0 if there is none.
template <class Axis>
u32 whole_strip(const basic_space<Axis>& item, const team_workload& load, u64 vectors_a_thread) {
  std::vector<Axis> axes = item.axes;
  const Axis columns = take_columns(axes, load, false);
  if (columns.is_reduced) return 0;
  const auto turns = [&](u64 strip) { return divide_up(item.row_length(), split_threads / strip); };
  constexpr u64 least_strip = 2;  // a sector of the cache
  u64 strip = std::min<u64>(32, std::bit_ceil(divide_up(columns.size, load.lane_elements)));
  while (strip > least_strip && turns(strip) > vectors_a_thread) strip /= 2;
  return turns(strip) <= 2 * vectors_a_thread ? static_cast<u32>(strip) : 0;
}

/// The two steps of a split reduction. Each thread of the first takes about `vectors_a_thread`. Narrow strips read
/// memory less well, and pay only where they save the second launch: `may_narrow` says that they would for
/// every item that has to be split.
template <class Axis>
std::pair<late<team_layout, Axis>, team_layout> split(const basic_space<Axis>& item, const team_workload& load,
                                                      const std::vector<u64>& addresses, u64 vectors_a_thread,
                                                      bool may_narrow) {
  std::vector<Axis> axes = item.axes;
  const Axis columns = take_columns(axes, load, false);
  sort_axes(axes, [](const axis& each) { return !each.is_reduced; });
  const auto kept = std::ranges::find(axes, false, &axis::is_reduced);
  const u64 vectors = divide_up(columns.size, load.lane_elements);

  geometry shape{};
  shape.keeps_columns = !columns.is_reduced;
  shape.reduced_axes = static_cast<u8>(kept - axes.begin());
  const u32 whole = may_narrow ? whole_strip(item, load, vectors_a_thread) : 0;
  shape.team = whole != 0 ? whole : static_cast<u32>(std::min<u64>(32, std::bit_ceil(vectors)));
  const u64 strips = divide_up(vectors, shape.team);
  shape.across = divisor::of(shape.keeps_columns ? strips : 1);
  shape.split = divisor::of(shape.keeps_columns ? 1 : strips);
  shape.results = item.rows();
  shape.rows = shape.split.value;
  for (auto each = axes.begin(); each != kept; ++each) shape.rows *= each->size;
  shape.is_plain =
      shape.reduced_axes <= 1 && shape.rows < 1 << 30 && vectors < 1 << 30 && is_plain(columns, axes, load, addresses);
  shape.repeats = repeats(columns, load);
  const u64 turns = divide_up(shape.rows, split_threads / shape.team);
  const u64 chunks = whole != 0 ? 1 : std::max<u64>(1, divide_up(turns, vectors_a_thread));
  shape.chunks = divisor::of(chunks);
  shape.rounds = static_cast<u32>(divide_up(divide_up(turns, chunks), load.vectors));
  const u64 places = shape.keeps_columns ? shape.results / std::max<i64>(1, columns.size) : shape.results;
  // The kernel's plain loop steps along exactly one.
  if (shape.reduced_axes == 0) {
    axes.insert(axes.begin(), {1, true, std::vector<i64>(columns.strides.size())});
    shape.reduced_axes = 1;
  }
  team_layout first = packed(shape, split_threads, columns, axes, places * chunks * shape.across.value);
  first.partials = chunks == 1 ? 0 : chunks * shape.results;

  axes.erase(axes.begin(), axes.begin() + shape.reduced_axes);
  if (shape.keeps_columns) axes.insert(axes.begin(), columns);
  geometry last{};
  last.adds_partials = true;
  last.results = shape.results;
  const u64 widest = chunks <= 16 ? split_threads : chunks <= 128 ? 32 : 8;
  last.team = static_cast<u32>(widest > 32 ? widest : std::min(widest, std::bit_ceil(last.results)));
  const Axis of_chunks{static_cast<i64>(chunks), true, columns.strides};
  return {std::move(first), packed(last, split_threads, of_chunks, axes, divide_up(last.results, last.team))};
}

}  // namespace teams
}  // namespace eachwise::detail
