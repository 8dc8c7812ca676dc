#include "harness/placements.hpp"

namespace test {
namespace {

/// xs[k] += ys[k], on views into one buffer, against a loop over the items.
struct view_pair {
  i64 size, x, y;
};

void check_add_in_place(const std::vector<view_pair>& items, i64 buffer_size) {
  auto expected = samples<u32>(buffer_size);
  const buffer<u32> memory(expected);
  std::vector<i64> sizes;
  std::vector<u32*> xs;
  std::vector<const u32*> ys;
  for (const auto& [size, x, y] : items) {
    sizes.push_back(size);
    xs.push_back(size == 0 ? nullptr : memory.data() + x);
    ys.push_back(size == 0 ? nullptr : memory.data() + y);
    for (i64 i = 0; i < size; ++i) expected[x + i] += expected[y + i];
  }
  ew::transform_each(target(), sizes, ew::in(xs, ys), ew::out(xs), ew::add);
  EXPECT_TRUE(same_bits(memory.read(), expected)) << items.size() << " items";
}

std::vector<view_pair> separate_items(i64 count, i64 longest) {
  return generate(count,
                  [=](i64 k) { return view_pair{1 + scramble(k) % longest, 2 * k * longest, (2 * k + 1) * longest}; });
}

TEST(TransformEach, SkipsEmptyItems) {
  std::vector<view_pair> items(2001, {0, 0, 0});
  check_add_in_place(items, 10);
  items[1000] = {777, 0, 1000};
  check_add_in_place(items, 2000);
}

// Through every size of table, and into a second launch.
TEST(TransformEach, CoversListsOfEveryLength) {
  for (i64 count = 1; count <= 1400 && !HasFailure(); ++count) {
    const i64 longest = count % 50 == 0 ? 700 : 9;
    check_add_in_place(separate_items(count, longest), 2 * count * longest);
  }
}

TEST(TransformEach, CoversManyItemsAndVeryUnevenOnes) {
  check_add_in_place(separate_items(100'000, 9), 1'800'000);
  auto items = separate_items(300, 10);
  items[150] = {3'000'001, 6000, 3'006'003};
  check_add_in_place(items, 6'006'004);
}

TEST(TransformEach, GivesWhatALoopWouldWhenItemsShareMemory) {
  constexpr i64 n = 100'000;
  check_add_in_place({{n, 0, n}, {n, 0, n}, {n, 0, n}}, 2 * n);      // one tensor three times
  check_add_in_place({{n, n, 0}, {n, 2 * n, n}}, 3 * n);             // reads what was written
  check_add_in_place({{n, 0, n}, {n, n, 2 * n}}, 3 * n);             // writes what was read
  check_add_in_place({{n, 0, 2 * n}, {n, n - 1, 2 * n}}, 3 * n);     // one element in common
  check_add_in_place({{n, 0, 0}, {n, n, 2 * n}, {n, 0, n}}, 3 * n);  // an item that is its own second input
  for (int round = 0; round < 2; ++round) {
    check_add_in_place(
        generate(200, [](i64 k) { return view_pair{500, scramble(k) % 9000, 10'000 + scramble(k + 999) % 9000}; }),
        20'000);
  }
  auto items = separate_items(3000, 200);
  items[2900] = items[3];  // in different launches
  check_add_in_place(items, 1'200'000);
}

// Lists this long are remembered in a way of their own, two at a time.
TEST(TransformEach, AVeryLongListIsOrderedAnewWhenItChanges) {
  constexpr i64 count = 400'000;
  const buffer<int> memory(std::vector(2 * count, 1));
  std::vector<int> expected(2 * count, 1);
  std::vector<int> sizes(count, 1);
  auto xs = generate(count, [&](i64 k) { return memory.data() + k; });
  const auto ys = generate(count, [&](i64 k) { return memory.data() + count + k; });
  const auto check = [&] {
    ew::transform_each(target(), sizes, ew::in(xs, ys), ew::out(xs), ew::add);
    for (i64 k = 0; k < count; ++k) {
      for (int i = 0; i < sizes[k]; ++i) expected[xs[k] - memory.data() + i] += expected[count + k + i];
    }
    EXPECT_TRUE(same_bits(memory.read(), expected));
  };
  for (const int first : {7, 7, 8, 7, 8}) {
    xs[7] = memory.data() + first;
    check();
  }
  xs[7] = memory.data() + 7;
  sizes[7] = 2;
  check();
  xs[7] = ys[7] + 1;
  EXPECT_NE(error_of(check).find("item 7 of output 0 partly overlaps input 1"), std::string::npos);
}

struct scale_and_count {
  TEST_FN auto operator()(float x, float own, int common, i64 i) const { return lib::make_tuple(x * own, i + common); }
};

TEST(TransformEach, TakesNumbersForEachItemOrForAll) {
  for (const i64 count : {3, 300, 2000}) {
    const auto items =
        generate(count, [](i64 k) { return placement{scramble(k) % 200, {0, 0, static_cast<int>(k % 2)}}; });
    const strip<bf16> x(items, 0);
    strip<float> scaled(items, 1);
    strip<i16> counted(items, 2);
    const auto sizes = generate(count, [&](i64 k) { return static_cast<int>(items[k].size); });
    const auto factors = samples<float>(count);
    ew::transform_each(target(), std::span(sizes), ew::in(std::span(x.views), factors, 100, ew::index),
                       ew::out(scaled.views, counted.views), scale_and_count{});
    for (i64 k = 0; k < count; ++k) {
      for (i64 i = 0; i < sizes[k]; ++i) {
        scaled.host[scaled.starts[k] + i] = wide(x.host[x.starts[k] + i]) * factors[k];
        counted.host[counted.starts[k] + i] = static_cast<i16>(i + 100);
      }
    }
    scaled.check();
    counted.check();
  }
}

}  // namespace
}  // namespace test
