// `reduce_into` beside other outputs, `size_at` and `device_list`.
#include <cmath>
#include <random>

#include "harness/backend.hpp"

#if defined(__CUDACC__)
#include "harness/graph.hpp"
#endif

namespace test {
namespace {

struct scale_and_measure {
  TEST_FN auto operator()(int x, int scale, i64 i) const { return lib::make_tuple(x * scale, x + i, x); }
};

/// Ragged items at any alignment in two buffers, with gaps that nothing may touch.
struct ragged_items {
  std::vector<int> sizes;
  std::vector<i64> starts;
  std::vector<int> values;
  std::vector<short> expected;
  std::vector<i64> sums;
  int largest = std::numeric_limits<int>::min();
  i64 shift;  ///< of the outputs against the inputs

  ragged_items(std::vector<int> own_sizes, i64 own_shift) : sizes(std::move(own_sizes)), shift(own_shift) {
    for (const int size : sizes) {
      starts.push_back(std::ssize(values));
      values.resize(values.size() + std::max(size, 0) + starts.size() % 3);
    }
    expected.assign(values.size() + shift, -1);
    for (std::size_t item = 0; item < sizes.size(); ++item) {
      i64& sum = sums.emplace_back();
      for (i64 i = 0; i < sizes[item]; ++i) {
        const int x = values[starts[item] + i] = static_cast<int>((starts[item] + i) * 7919 % 2003) - 1000;
        expected[starts[item] + i + shift] = static_cast<short>(3 * x);
        sum += x + i;
        largest = std::max(largest, x);
      }
    }
  }

  /// Takes a call of the items' pointers, a scale, and where the sums and the largest value go.
  template <class Call>
  void check(const Call& call) const {
    const buffer<int> x(values);
    const buffer<short> y(std::vector<short>(expected.size(), -1));
    const buffer<int> scale(std::vector{3});
    const buffer<i64> by_item(sizes.size());
    const buffer<int> top(1);
    call(generate(std::ssize(sizes), [&](i64 k) -> const int* { return x.data() + starts[k]; }),
         generate(std::ssize(sizes), [&](i64 k) { return y.data() + starts[k] + shift; }), scale.data(), by_item.data(),
         top.data());
    EXPECT_TRUE(y.read() == expected) << sizes.size() << " items, shift " << shift;
    EXPECT_TRUE(by_item.read() == sums) << sizes.size() << " items, shift " << shift;
    EXPECT_EQ(top.read()[0], largest);
  }
};

std::vector<std::vector<int>> some_lists() {
  std::mt19937 random(3);
  std::vector<int> many(9000);
  for (int& size : many) size = random() % 4 == 0 ? 0 : static_cast<int>(random() % 60);
  std::fill_n(many.begin() + 100, 2000, 0);
  many[5000] = 300'001;
  return {{0}, {1, 0, 0, 513, 7, 70'000, 512, 2048, 0}, many};
}

TEST(ReduceInto, BesideAnArrayForOneItemAndForLists) {
  for (const i64 shift : {0, 1}) {
    for (const int size : {0, 1, 1000, 300'001}) {
      ragged_items({size}, shift).check([&](const auto& xs, const auto& ys, const int* scale, i64* sum, int* top) {
        ew::transform(target(), size, ew::in(xs[0], ew::value_at(scale), ew::index),
                      ew::out(ys[0], ew::reduce_into(sum, ew::add), ew::reduce_into(top, ew::maximum)),
                      scale_and_measure{});
      });
    }
    for (const auto& sizes : some_lists()) {
      ragged_items(sizes, shift).check([&](const auto& xs, const auto& ys, const int* scale, i64* sums, int* top) {
        ew::transform_each(target(), sizes, ew::in(xs, ew::value_at(scale), ew::index),
                           ew::out(ys, ew::reduce_into(sums, ew::add), ew::reduce_into(ew::total(top), ew::maximum)),
                           scale_and_measure{});
      });
    }
  }
}

TEST(SizeAt, IsLimitedToTheCapacity) {
  for (const i64 shift : {0, 1}) {
    for (const auto& [size, capacity] :
         {std::pair{0, 0}, {-5, 0}, {1, 1}, {3, 3}, {1000, 1000}, {5000, 1000}, {300'001, 300'001}}) {
      const buffer<int> count(std::vector{size});
      ragged_items({std::clamp(size, 0, capacity)}, shift)
          .check([&, most = capacity](const auto& xs, const auto& ys, const int* scale, i64* sum, int* top) {
            ew::transform(target(), ew::size_at(count.data(), most), ew::in(xs[0], ew::value_at(scale), ew::index),
                          ew::out(ys[0], ew::reduce_into(sum, ew::add), ew::reduce_into(top, ew::maximum)),
                          scale_and_measure{});
          });
    }
  }
}

TEST(SizeAt, LeavesTheRestOfTheCapacityAloneAndIsReadAtEachReplay) {
  const buffer<u64> count(1);
  const buffer<float> x(std::vector<float>(100'000, 0));
  const auto call = [&] {
    ew::transform(target(), ew::size_at(count.data(), x.size() - 1), ew::in(x.data() + 1, 1.0F), ew::out(x.data() + 1),
                  ew::add);
  };
#if defined(__CUDACC__)
  const graph captured(call);
#endif
  std::vector<float> expected(x.size());
  for (const u64 size : {0ULL, 77ULL, 54'321ULL, ~0ULL}) {
    copy_bytes(count.data(), &size, sizeof size);
#if defined(__CUDACC__)
    captured.replay();
#else
    call();
#endif
    for (u64 i = 0; i < std::min<u64>(size, x.size() - 1); ++i) expected[i + 1] += 1;
    EXPECT_TRUE(x.read() == expected) << size;
  }
}

TEST(DeviceList, RaggedItemsWithAValueAndAResultForEach) {
  auto lists = some_lists();
  lists.insert(lists.end(), {{}, {-4, 9, -1}});
  for (const i64 shift : {0, 1}) {
    for (const auto& sizes : lists) {
      ragged_items(sizes, shift).check([&](const auto& xs, const auto& ys, const int* /*scale*/, i64* sums, int* top) {
        const buffer<int> counts(sizes);
        const buffer<const int*> from(xs);
        const buffer<short*> to(ys);
        const buffer<int> scales(std::vector<int>(sizes.size(), 3));
        ew::transform_each(
            target(), ew::device_list(counts.data(), counts.size()), ew::in(from.data(), scales.data(), ew::index),
            ew::out(to.data(), ew::reduce_into(sums, ew::add), ew::reduce_into(ew::total(top), ew::maximum)),
            scale_and_measure{});
        static_cast<void>(counts.read());  // the buffers must outlive the call
      });
    }
  }
}

TEST(DeviceList, WithoutAReductionInPlace) {
  const buffer<f16> x(std::vector(3'000'000, ew::detail::convert<f16>(1)));
  const std::vector<i64> sizes{2'000'001, 0, 5, 999'990};
  const buffer<i64> counts(sizes);
  const buffer<f16*> items(std::vector<f16*>{x.data(), nullptr, x.data() + 2'000'001, x.data() + 2'000'007});
  const buffer<float> sum(1);
  const auto list = ew::device_list(counts.data(), 4);
  ew::transform_each(target(), list, ew::in(items.data(), 3.0F), ew::out(items.data()), ew::add);
  ew::transform_reduce(target(), x.size(), ew::in(x.data()), sum.data(), ew::add);
  EXPECT_EQ(sum.read()[0], 3'000'000 + 3 * 2'999'996);
}

TEST(ValuesInMemory, BadOnesAreRefused) {
  const buffer<int> x(std::vector{1, 2, 3, 4});
  int* const p = x.data();
  const auto add = [&](const auto& size, const int* value) {
    return error_of([&] { ew::transform(target(), size, ew::in(p, ew::value_at(value)), ew::out(p), ew::add); });
  };
  EXPECT_EQ(add(3, p + 2), "transform: input 1 lies in an output; copy it first");
  EXPECT_EQ(add(3, nullptr), "transform: input 1 is a null pointer");
  EXPECT_EQ(add(ew::size_at(p, 3), p + 3), "transform: the size lies in an output; copy it first");
  EXPECT_EQ(add(ew::size_at(p + 3, -1), p + 3), "transform: the capacity is -1, but it cannot be negative");
  const auto each = [&](i64 items) {
    int* const* none = nullptr;
    return error_of(
        [&] { ew::transform_reduce_each(target(), ew::device_list(p, items), ew::in(none), ew::total(p), ew::add); });
  };
  EXPECT_EQ(each(-1), "transform_reduce_each: the list has -1 items, but that cannot be negative");
  EXPECT_EQ(each(2), "transform_reduce_each: input 0 is a null pointer");
  EXPECT_EQ(x.read(), (std::vector{1, 2, 3, 4}));
}

template <int Bytes>
struct bytes {
  u8 byte[Bytes];
  bool operator==(const bytes&) const = default;
};

template <int Bytes>
void check_copy() {
  const auto values = generate(3001, [](i64 i) {
    bytes<Bytes> made{};
    for (int b = 0; b < Bytes; ++b) made.byte[b] = static_cast<u8>((i * Bytes + b) % 251);
    return made;
  });
  EXPECT_TRUE(transformed<bytes<Bytes>>(ew::identity, values) == values) << Bytes;
}

TEST(Structs, OfAnySizeKeepTheirPlaces) {
  check_copy<6>();
  check_copy<20>();
  check_copy<24>();
  check_copy<28>();
}

}  // namespace
}  // namespace test
