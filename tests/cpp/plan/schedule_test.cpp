// Walks the tables of each launch as the kernels do, over addresses that are never touched.
#include <eachwise/plan/schedule.hpp>

#include "harness/policies.hpp"
#include "harness/reference.hpp"

namespace test {
namespace {

namespace plan = ew::detail;

struct array_list {
  u32 element_bytes;
  bool written;
  std::vector<u64> addresses;
};

/// Checks that the launches cover every element once, with aligned accesses that stay inside the arrays.
class walker final : public plan::launcher {
 public:
  /// Operand k of item i starts offset(i, k) elements past an aligned address. The last operand is the output.
  walker(std::vector<i64> sizes, const std::vector<u32>& element_bytes, const auto& offset, bool reduces = false)
      : sizes_(std::move(sizes)) {
    load_.reduces = reduces;
    for (const u32 bytes : element_bytes) {
      const auto k = std::ssize(arrays_);
      const bool written = !reduces && k + 1 == std::ssize(element_bytes);
      load_.add_array(static_cast<int>(bytes), written);
      arrays_.push_back({bytes, written, generate(std::ssize(sizes_), [&](i64 i) -> u64 {
                           return ((i * 8 + k + 1) << 42) + offset(i, k) * bytes;
                         })});
    }
  }

  /// Gives the number of launches.
  int walk(const ew::policy& policy = {}, const plan::table_format& format = {}, const std::vector<u32>& breaks = {}) {
    std::vector<plan::operand> operands;
    operands.reserve(arrays_.size());
    for (const array_list& array : arrays_) {
      operands.push_back({array.addresses.data(), 8, 8, array.element_bytes, 1, array.written});
    }
    const plan::job work{sizes_, operands};
    const plan::schedule tiles(work, load_, policy, {90, 132, 227 << 10}, *this);
    breaks_ = breaks;
    format_ = format;
    next_item_ = tiles_ = launches_ = 0;
    tiles.launch_tiles(*this, format, breaks);
    for (; next_item_ < sizes_.size(); ++next_item_) EXPECT_EQ(sizes_[next_item_], 0) << "item left out";
    EXPECT_EQ(tiles_, tiles.tiles());
    if (load_.reduces) {
      EXPECT_LE(tiles_, plan::most_partials + sizes_.size()) << "more than scratch_bytes allows for";
    }
    return launches_;
  }

  void start(const plan::launch& kernel) override {
    ++launches_;
    // A launch takes only this many bytes with it.
    const auto* words = reinterpret_cast<const u64*>(kernel.table);
    std::vector<u64> copy(words, words + plan::table_bytes(kernel.size_class, format_.functor_bytes) / 8);
    copy.resize(1 << 13, ~u64{0});
    const auto& table = *reinterpret_cast<const plan::table_header*>(copy.data());
    ASSERT_LE(table.tiles, 0x7FFFFFFFU);
    ASSERT_TRUE(kernel.rows == 1 || (kernel.threads == 32 * kernel.rows && kernel.size_class != 0));
    if (load_.reduces) {
      ASSERT_EQ(table.tiles_before, tiles_);
    }
    tiles_ += table.tiles;
    if ((table.flags & plan::overlaps_last) != 0) {
      ASSERT_NE(last_flags_, u32{plan::releases_at_once}) << "this launch could start before earlier work has ended";
    }
    last_flags_ = table.flags;
    kernel.size_class == 0 ? walk_table(kernel, plan::table_reader<true>{table})
                           : walk_table(kernel, plan::table_reader<false>{table});
  }

 private:
  template <class Reader>
  void walk_table(const plan::launch& kernel, const Reader& table) {
    for (u32 slot = 0; slot < table.header.items; ++slot) {
      const u64 item = (*table.source(0, 0, slot) >> 45);
      for (; next_item_ < item; ++next_item_) ASSERT_EQ(sizes_.at(next_item_), 0) << "item left out";
      ASSERT_EQ(item, next_item_++);
      if (std::ranges::binary_search(breaks_, item)) {
        ASSERT_EQ(slot, 0U) << "item " << item << " must start a launch";
        ASSERT_EQ(table.header.flags & plan::overlaps_last, 0U);
      }
      for (u32 k = 0; k < arrays_.size(); ++k) {
        ASSERT_EQ(*table.source(static_cast<int>(k), 8 * k, slot), arrays_[k].addresses[item]);
      }
      const u32 first = table.first_tile(slot);
      const u32 tiles = table.first_tile(slot + 1) - first;
      for (u32 tile = 0; tile < tiles; tile += tile < 200 || tiles - tile < 2000 ? 1 : (tiles - tile) / 8) {
        const plan::tile_position at = table.locate(first + tile);
        ASSERT_TRUE(at.item == slot && at.tile == tile) << "tile " << tile << " of item " << item;
      }
      check_item(kernel, item, table.extent_of(slot), tiles);
    }
    ASSERT_EQ(table.first_tile(table.header.items), table.header.tiles);
  }

  void check_item(const plan::launch& kernel, u64 item, plan::extent shape, u32 tiles) const {
    const u64 lane = load_.lane_elements(kernel.variant.vector_bytes);
    const u64 size = sizes_[item];
    ASSERT_EQ(shape.vectors() * lane + shape.loose(), size);
    ASSERT_LE(shape.head(), shape.loose());

    const u64 steps = kernel.table->steps;
    const u64 tile_vectors = (load_.reduces ? steps * kernel.threads / kernel.rows : 32) * kernel.variant.vectors;
    const u64 tile_loose = load_.reduces ? tile_vectors * lane : 32 * steps;
    ASSERT_TRUE(kernel.tile.vectors == tile_vectors && kernel.tile.loose_elements == tile_loose);
    const u64 own_loose = load_.reduces && shape.vectors() != 0 ? 0 : shape.loose();
    ASSERT_EQ(tiles, plan::divide_up(shape.vectors(), tile_vectors) + plan::divide_up(own_loose, tile_loose));
    if (shape.vectors() == 0) return;

    for (const array_list& array : arrays_) {
      const u64 start = array.addresses[item];
      const u64 begin = start + u64{shape.head()} * array.element_bytes;
      const u64 end = begin + shape.vectors() * lane * array.element_bytes;
      const u64 width = plan::access_bytes(static_cast<int>(lane * array.element_bytes));
      ASSERT_TRUE(begin % width == 0 || (kernel.variant.shifted && !array.written)) << "misaligned in item " << item;
      ASSERT_GE(begin / width * width, start);
      ASSERT_LE(plan::round_up(end, width), start + size * array.element_bytes);
    }
  }

  std::vector<i64> sizes_;
  std::vector<array_list> arrays_;
  std::vector<u32> breaks_;
  plan::workload load_;
  plan::table_format format_;
  u64 next_item_ = 0;
  u64 tiles_ = 0;
  u32 last_flags_ = 0;
  int launches_ = 0;
};

constexpr auto aligned = [](i64 /*item*/, i64 /*operand*/) { return 0; };
constexpr auto anywhere = [](i64 item, i64 operand) {
  return scramble(8 * item + operand) % 3 == 0 ? 0 : scramble(-8 * item - operand) % 140;
};

std::vector<i64> ragged(i64 count, i64 longest) {
  return generate(count, [=](i64 k) { return scramble(k) % (1 + (longest >> scramble(-k) % 12)); });
}

TEST(Schedule, CoversEveryElementOnceAtAnyAlignmentWithAnyPolicy) {
  const std::vector<std::vector<u32>> signatures{{1},    {1, 1},  {2, 2, 2}, {4, 4},    {1, 8, 2}, {8, 1},
                                                 {3, 3}, {12, 4}, {4, 12},   {3, 6, 2}, {16, 2},   {96, 96}};
  for (const auto& widths : signatures) {
    for (const bool reduces : {false, true}) {
      walker list(ragged(400, 200'000), widths, anywhere, reduces);
      for (const ew::policy& policy : policies()) {
        // A reduction is compiled with plain loads alone.
        if (reduces && policy.load != ew::load_method::vectors) continue;
        SCOPED_TRACE(testing::Message() << policy << testing::PrintToString(widths));
        ASSERT_GE(list.walk(policy), 1);
      }
    }
  }
}

TEST(Schedule, CoversListsOfEveryLength) {
  const auto non_empty = [](i64 count) { return generate(count, [](i64 k) { return i64{1 + scramble(k) % 700}; }); };
  for (const std::vector<u32>& widths : {std::vector<u32>{2}, {4, 4, 4}, {2, 2, 4, 4, 4, 4, 2}}) {
    for (i64 count = 1, launches = 1; launches < 2 || count % 16 != 0; ++count) {
      const int now = walker(non_empty(count), widths, aligned).walk();
      ASSERT_TRUE(now == launches || now == launches + 1) << count << " items";
      launches = now;
    }
  }
}

TEST(Schedule, LeavesRoomForALargeFunctor) {
  for (const int functor_bytes : {24, 17'000, 30'000}) {
    EXPECT_GT(walker(ragged(5000, 5000), {4, 4}, anywhere).walk({}, {1, plan::table_classes - 1, functor_bytes}), 1);
  }
}

TEST(Schedule, CoversAReductionOfSeveralLaunches) {
  EXPECT_GT(walker(ragged(6000, 5000), {2}, anywhere, true).walk(), 2);
}

TEST(Schedule, AReductionOfShortItemsTakesFewerLaunches) {
  const auto short_items = generate(10'000, [](i64 k) { return i64{1 + scramble(k) % 700}; });
  EXPECT_EQ(walker(short_items, {2}, aligned, true).walk(), 5);
  // Direct tables and others in one call, with an item of no tile or of several at any place in a table.
  for (const i64 odd_one : {0, 1 << 20}) {
    for (const std::size_t place : {0, 1, 1579, 1580, 1581, 2041, 2042, 2043, 9999}) {
      std::vector<i64> sizes = short_items;
      sizes[place] = odd_one;
      EXPECT_LE(walker(sizes, {2}, anywhere, true).walk(), 6) << place;
    }
  }
}

TEST(Schedule, AModelsParametersTakeOneLaunch) {
  EXPECT_EQ(walker(ragged(800, 1 << 24), {2, 2, 2}, aligned).walk(), 1);
}

TEST(Schedule, EmptyItemsTakeNoLaunch) { EXPECT_EQ(walker(std::vector<i64>(5000), {4, 4}, aligned).walk(), 0); }

TEST(Schedule, StartsALaunchAtEachBreak) {
  EXPECT_EQ(walker(std::vector<i64>(100, 10), {4, 4}, aligned).walk({}, {}, {1, 2, 50, 99}), 5);
}

TEST(Schedule, CountsIn64Bits) {
  EXPECT_EQ(walker({(1LL << 32) + 5, 7, 1LL << 33}, {1, 1}, anywhere).walk(), 1);
  EXPECT_EQ(walker({(1LL << 36) + 5}, {2}, anywhere, true).walk(), 1);
  EXPECT_GT(walker(std::vector(5, 1LL << 38), {1, 1}, aligned).walk(), 1) << "more tiles than one grid holds";
}

}  // namespace
}  // namespace test
