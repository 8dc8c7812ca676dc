// From items with shapes to launches.
#pragma once

#include <array>
#include <map>

#include "block_layout.hpp"
#include "kept_launches.hpp"
#include "team_layout.hpp"

namespace eachwise::detail {

/// Items that share a program. The first operands of `work` are those with strides, each as an address.
template <class Space>
struct basic_shaped_job {
  job work;
  std::span<const Space> spaces;
  std::span<const u32> space_of;  ///< by item
};
using shaped_job = basic_shaped_job<space>;

/// The launches of a program for shapes, in their order, and the kernel of each.
enum team_kind : u8 { row_teams, chunk_teams, finishing_teams, block_teams, band_teams };
inline constexpr const char* team_names[] = {"row_team", "split_team", "split_team", "block_team", "band_team"};

template <class Space>
class basic_team_schedule {
  using layout_type = late<team_layout, Space>;
  using rows_type = late<teams::rows<axis>, Space>;
  using launches_type = late<kept_launches, Space>;

 public:
  basic_team_schedule(const basic_shaped_job<Space>& items, const team_workload& load, const card& gpu,
                      table_format format)
      : gpu_(gpu), format_(format) {
    const auto is_split = [&](const Space& item) { return load.reduces && !item.suits_teams(); };
    const bool any_is_split = std::ranges::any_of(items.spaces, is_split);
    u64 elements = 0;
    for (const u32 each : items.space_of) elements += items.spaces[each].rows() * items.spaces[each].row_length();
    // Two waves of blocks, unless a thread's sum would get long.
    const u64 threads = u64{2} * std::max(gpu.multiprocessors, 1) * row_for(gpu.arch).threads_per_sm;
    const u64 vectors_a_thread = std::clamp<u64>(elements / load.lane_elements / threads, 8, 256);

    const bool are_whole = std::ranges::all_of(items.spaces, [&](const Space& item) {
      return !is_split(item) || teams::whole_strip(item, load, vectors_a_thread) != 0;
    });

    // By space, and by where the operands lie in a vector.
    std::map<std::pair<u32, std::vector<u64>>, rows_type> in_teams;
    std::map<std::pair<u32, std::vector<u64>>, std::pair<layout_type, layout_type>> in_chunks;
    std::vector<std::pair<u32, const rows_type*>> team_items;
    std::array<std::vector<placed>, std::size(team_names)> by_kernel;
    std::map<std::pair<u32, std::vector<u64>>, std::optional<layout_type>> of_blocks;
    const u64 block_rounds = std::clamp<u64>(elements / load.lane_elements / threads / 4, 1, 8);
    u32 widest = 1;
    std::vector<u64> addresses(load.element_bytes.size());
    for (u32 item = 0; item < items.space_of.size(); ++item) {
      const u32 which = items.space_of[item];
      const Space& own = items.spaces[which];
      if (own.rows() == 0) continue;
      for (std::size_t k = 0; k < addresses.size(); ++k)
        addresses[k] = load.element_bytes[k] == 0 ? 0 : items.work.operands[k].address(item) % 16;
      // Items go the same way if they can, to save a launch. But a split takes a block for each row.
      if (is_split(own) || (any_is_split && own.rows() < 1024)) {
        const auto [found, is_new] = in_chunks.try_emplace({which, addresses});
        if (is_new) found->second = teams::split(own, load, addresses, vectors_a_thread, are_whole);
        by_kernel[chunk_teams].push_back({item, &found->second.first, partials_});
        if (found->second.first.partials != 0)
          by_kernel[finishing_teams].push_back({item, &found->second.second, partials_});
        partials_ += found->second.first.partials;
      } else {
        if (load.updates_scales && own.bands == 0) {
          const auto [found, is_new] = of_blocks.try_emplace({which, addresses});
          if (is_new) found->second = teams::in_blocks(own, load, addresses, block_rounds);
          if (found->second) {
            by_kernel[block_teams].push_back({item, &*found->second, 0});
            continue;
          }
        }
        team_items.emplace_back(item, &in_teams.try_emplace({which, addresses}, own, load, addresses).first->second);
        widest = std::max(widest, team_items.back().second->team());
      }
    }
    const u32 block = load.reduces && widest > 32 ? widest * static_cast<u32>(divide_up(128, widest)) : 128;
    const u32 block_threads[] = {block, split_threads, split_threads, block_team_threads(load.block_lanes),
                                 band_threads(widest)};
    const bool has_bands = !load.column_sums.empty();
    // A long row's stash leaves room for one block on a multiprocessor, which short rows would not fill.
    const bool stashes = gpu.shared_bytes > int{stash_bytes + static_shared_bytes} &&
                         std::ranges::all_of(in_teams, [](const auto& each) { return each.second.would_stash(); });
    announces_all_ = std::ranges::any_of(in_teams, [](const auto& each) { return each.second.would_stash(); });
    std::map<const rows_type*, layout_type> in_blocks;
    for (const auto& [key, rows] : in_teams) {
      in_blocks.emplace(&rows, has_bands ? rows.in_bands_of(band_threads(widest), gpu.shared_bytes)
                                         : rows.in_blocks_of(block, stashes));
    }
    for (const auto& [item, rows] : team_items)
      by_kernel[has_bands ? band_teams : row_teams].push_back({item, &in_blocks.at(rows), 0});
    for (std::size_t k = 0; k < kernels.size(); ++k) {
      write(kernels[k], items.work, by_kernel[k], block_threads[k]);
      for (const placed& each : by_kernel[k]) shared_bytes_[k] = std::max(shared_bytes_[k], each.layout->shared_bytes);
    }
  }

  /// That each reduction needs room for.
  [[nodiscard]] u64 partials() const { return partials_; }

  /// For each block of a kernel.
  [[nodiscard]] u32 shared_bytes(std::size_t kernel) const { return shared_bytes_[kernel]; }

  std::array<launches_type, std::size(team_names)> kernels;

 private:
  struct placed {
    u32 item;
    const layout_type* layout;
    u64 partials_before;
  };

  void write(launches_type& to, const job& work, std::span<const placed> items, u32 threads) const {
    std::vector<late<table_entry, Space>> entries;
    for (const placed& each : items) {
      if (each.layout->tiles > table_writer::max_tiles)
        fail("eachwise: item ", each.item, " has more elements than one launch can cover; split it");
      entries.push_back({{}, each.item, static_cast<u32>(each.layout->tiles)});
    }
    to.begin(work, entries);
    if (entries.empty()) return;
    const table_writer sizer(work, {1, format_.largest_class, format_.functor_bytes});
    for (std::size_t first = 0; first < entries.size();) {
      // The geometries lie at the table's end, each once. These are their distances from there.
      std::map<const layout_type*, std::size_t> distances;
      std::size_t bytes = 0;
      std::size_t count = 0;
      for (; first + count < entries.size(); ++count) {
        const layout_type* const layout = items[first + count].layout;
        const std::size_t more = distances.contains(layout) ? 0 : layout->words.size() * sizeof(u64);
        if (!sizer.has_room(format_.largest_class, count + 1, bytes + more)) break;
        distances.emplace(layout, bytes += more);
      }
      if (count == 0) fail("eachwise: the operands of one item do not fit in a kernel's parameters; use fewer");
      // The class follows from the list's length as far as it can, so that other shapes find their kernel compiled.
      int size_class = work.sizes.size() == 1 ? 1 : work.sizes.size() <= 200 ? 2 : 3;
      while (!sizer.has_room(size_class, count, bytes)) ++size_class;
      const std::size_t end = table_bytes(size_class, format_.functor_bytes);
      for (std::size_t i = first; i < first + count; ++i)
        entries[i].shape = {geometry_link::of(end - distances.at(items[i].layout), items[i].partials_before).bits};

      table_writer writer(work, {size_class, size_class, format_.functor_bytes});
      count = writer.write({entries.data() + first, count});
      table_header& table = writer.table();
      for (const auto& [layout, distance] : distances)
        std::memcpy(reinterpret_cast<u8*>(&table) + end - distance, layout->words.data(),
                    layout->words.size() * sizeof(u64));
      const u32 wave = gpu_.multiprocessors * row_for(gpu_.arch).threads_per_sm / threads;
      table.first_releasing_tile = table.tiles > wave ? table.tiles - wave : 0;
      table.prefetching_tiles = gpu_.arch >= 90 ? (announces_all_ ? table.tiles : wave / 4) : 0;
      if (table.tiles != 0) to.start({{}, size_class, &table, {}, threads / 32, threads, gpu_.arch >= 90, 1, first});
      first += count;
    }
  }

  card gpu_;
  table_format format_;
  bool announces_all_ = false;  // so that a second round does not wait for memory
  u64 partials_ = 0;
  u32 shared_bytes_[std::size(team_names)]{};
};
using team_schedule = basic_team_schedule<space>;

}  // namespace eachwise::detail
