#include <algorithm>
#include <cmath>
#include <random>

#include "harness/backend.hpp"

#if defined(__CUDACC__)
#include <cuda/std/mdspan>
#endif

namespace test {
namespace {

/// Small whole numbers, whose sums are exact in any order.
template <class T>
host_vector<T> whole_numbers(i64 count, int seed) {
  return generate(count, [=](i64 i) { return ew::detail::convert<T>(static_cast<int>((i * 7919 + seed) % 23) - 11); });
}

/// Three dimensions in a random order in memory, perhaps with gaps, backwards, or repeated.
struct view {
  i64 strides[3]{};
  i64 first = 0;
  i64 size = 1;

  view(const i64 (&sizes)[3], std::mt19937& random, unsigned repeated) {
    int order[] = {2, 1, 0};
    if (random() % 3 == 0) std::shuffle(order, order + 3, random);
    size = random() % 5 == 0 ? 2 : 1;
    for (const int d : order) {
      if ((repeated >> d & 1) != 0) continue;
      const bool is_backwards = random() % 8 == 0 && sizes[d] != 0;
      strides[d] = is_backwards ? -size : size;
      first += is_backwards ? size * (sizes[d] - 1) : 0;
      size = size * std::max<i64>(sizes[d], 1) + (random() % 4 == 0 ? static_cast<i64>(random() % 9) : 0);
    }
    const i64 before = random() % 4 == 0 ? 1 : 0;
    first += before;
    size += before;
  }

  template <class T>
  [[nodiscard]] auto of(const buffer<T>& memory) const {
    return ew::strided(memory.data() + first, strides[0], strides[1], strides[2]);
  }
  [[nodiscard]] i64 at(const i64 (&sizes)[3], i64 i) const {
    return first + i / sizes[2] / sizes[1] * strides[0] + i / sizes[2] % sizes[1] * strides[1] +
           i % sizes[2] * strides[2];
  }
};

constexpr i64 shapes[][3] = {{1, 1, 1},      {3, 5, 7},   {2, 16, 64}, {1, 37, 1001}, {5, 1, 4104}, {300, 2, 8},
                             {1, 2, 40'000}, {9, 700, 3}, {4, 0, 16},  {0, 3, 0},     {6, 33, 24},  {1, 1500, 40}};

struct settings {
  short shift;
  bool is_negated;
};

struct mix {
  TEST_FN auto operator()(float x, float y, float scale, settings own, i64 i) const {
    return lib::make_tuple((own.is_negated ? -x : x) * scale + y + static_cast<float>(own.shift),
                           ew::store_if(i % 3 != 0, i));
  }
};

TEST(Shapes, AnyStridesOfInputsAndOutputs) {
  std::mt19937 random(1);
  const buffer<float> scale(std::vector{2.0F});
  for (int round = 0; round < 4; ++round) {
    for (const auto& sizes : shapes) {
      const view a(sizes, random, 0);
      const view b(sizes, random, random() % 8);
      const view c(sizes, random, 0);
      const i64 count = sizes[0] * sizes[1] * sizes[2];
      const auto xs = whole_numbers<bf16>(a.size, 1);
      const auto ys = whole_numbers<i8>(b.size, 2);
      const buffer<bf16> x(xs);
      const buffer<i8> y(ys);
      std::vector<float> expected(c.size, 99);
      std::vector<int> places(count, -1);
      const buffer<float> z(expected);
      const buffer<int> dense(places);
      ew::transform(target(), ew::shape(sizes[0], sizes[1], sizes[2]),
                    ew::in(a.of(x), b.of(y), ew::value_at(scale.data()), settings{5, true}, ew::index),
                    ew::out(c.of(z), dense.data()), mix{});
      for (i64 i = 0; i < count; ++i) {
        expected[c.at(sizes, i)] =
            5 - 2 * ew::detail::convert<float>(xs[a.at(sizes, i)]) + static_cast<float>(ys[b.at(sizes, i)]);
        places[i] = i % 3 != 0 ? static_cast<int>(i) : -1;
      }
      ASSERT_EQ(z.read(), expected) << sizes[0] << " x " << sizes[1] << " x " << sizes[2] << ", round " << round;
      ASSERT_EQ(dense.read(), places);
    }
  }
}

struct halve_and_count {
  TEST_FN auto operator()(float x) const { return lib::make_tuple(x / 2, x, ew::store_if(x < 9, x)); }
};

TEST(Shapes, ReductionsAlongAnyDimensionsBesideAnUpdate) {
  std::mt19937 random(2);
  for (unsigned reduced = 0; reduced < 8; ++reduced) {
    for (const auto& sizes : shapes) {
      const view a(sizes, random, 0);
      const view b(sizes, random, reduced);
      auto xs = whole_numbers<float>(a.size, 3);
      const buffer<float> x(xs);
      std::vector<float> sums(b.size, 99);
      std::vector<double> largest(b.size, 99);
      const buffer<float> sum(sums);
      const buffer<double> top(largest);
      ew::transform(target(), ew::shape(sizes[0], sizes[1], sizes[2]), ew::in(a.of(x)),
                    ew::out(a.of(x), ew::reduce_into(b.of(sum), ew::add), ew::reduce_into(b.of(top), ew::maximum)),
                    halve_and_count{});
      i64 kept[3];
      for (int d = 0; d < 3; ++d) kept[d] = (reduced >> d & 1) != 0 ? 1 : sizes[d];
      for (i64 i = 0; i < kept[0] * kept[1] * kept[2]; ++i) sums[b.at(kept, i)] = 0, largest[b.at(kept, i)] = -HUGE_VAL;
      for (i64 i = 0; i < sizes[0] * sizes[1] * sizes[2]; ++i) {
        float& value = xs[a.at(sizes, i)];
        sums[b.at(sizes, i)] += value;
        if (value < 9) largest[b.at(sizes, i)] = std::max<double>(largest[b.at(sizes, i)], value);
        value /= 2;
      }
      ASSERT_EQ(sum.read(), sums) << sizes[0] << " x " << sizes[1] << " x " << sizes[2] << ", reduced " << reduced;
      ASSERT_EQ(top.read(), largest);
      ASSERT_EQ(x.read(), xs);
    }
  }
}

TEST(Shapes, APlainResultGetsTheReductionOfEverything) {
  const buffer<float> x(std::vector<float>(12, 2));
  const buffer<float> sum(1);
  ew::transform_reduce(target(), ew::shape(3, 2), ew::in(ew::strided(x.data(), 4, 1)), sum.data(), ew::add);
  EXPECT_EQ(sum.read()[0], 12);
}

TEST(Shapes, PartsOfTheSameRowsAreApartAndOtherOverlapIsRefused) {
  const buffer<int> x(generate(12, [](i64 i) { return static_cast<int>(i); }));
  int* const p = x.data();
  const auto negate = [&](const ew::shape& whole, const auto& from, const auto& to) {
    return error_of([&] { ew::transform(target(), whole, ew::in(from), ew::out(to), ew::neg); });
  };
  const ew::shape three_by_two(3, 2);
  EXPECT_EQ(negate(three_by_two, ew::strided(p, 4, 1), ew::strided(p + 2, 4, 1)), "no error");
  EXPECT_EQ(negate(three_by_two, ew::strided(p, 4, 2), ew::strided(p + 1, 4, 2)), "no error");
  const std::vector expected{0, 0, 0, 0, 4, -4, -4, 4, 8, -8, -8, 8};
  EXPECT_EQ(x.read(), expected);

  const auto has = [](const std::string& text, const char* part) { return text.find(part) != std::string::npos; };
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(p, 4, 1), ew::strided(p + 1, 4, 1)), "output 0 overlaps input 0"));
  EXPECT_TRUE(has(negate(ew::shape(3, 3), ew::strided(p, 3, 1), ew::strided(p, 1, 3)), "output 0 overlaps input 0"));
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(p, 0, 1), ew::strided(p, 2, 1)), "output 0 overlaps input 0"));
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(p, 2, 1), ew::strided(p + 6, 1, 1)), "output 0 may overlap itself"));
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(p, 2, 1), ew::strided(p + 6, 0, 1)), "its stride 0 is 0"));
  EXPECT_TRUE(has(negate(ew::shape(3, -2), ew::strided(p, 2, 1), ew::strided(p, 2, 1)), "extent 1 of the shape is -2"));
  EXPECT_TRUE(has(negate(ew::shape(6), ew::strided(p, 2, 1), ew::strided(p, 2, 1)),
                  "input 0 has 2 strides, but the shape has 1"));
  EXPECT_TRUE(
      has(negate(ew::shape(1LL << 40, 1LL << 40), ew::strided(p, 0, 0), ew::strided(p, 2, 1)), "more elements than"));
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(p, 1LL << 62, 1), ew::strided(p, 2, 1)), "stride 0 of input 0"));
  EXPECT_TRUE(has(negate(three_by_two, ew::strided(static_cast<int*>(nullptr), 2, 1), ew::strided(p, 2, 1)), "null"));
  EXPECT_EQ(x.read(), expected);
}

#if defined(__CUDACC__)

TEST(Shapes, MdspansBroadcast) {
  const buffer<int> x(std::vector{1, 2, 3, 4, 5, 6});
  const buffer<int> y(6);
  using matrix = cuda::std::dextents<int, 2>;
  const cuda::std::mdspan<const int, matrix, cuda::std::layout_left> by_columns(x.data(), 2, 3);
  const auto call = [&](int columns) {
    ew::transform(target(), ew::shape(2, 3), ew::in(by_columns, cuda::std::mdspan(x.data(), columns)),
                  ew::out(cuda::std::mdspan(y.data(), 2, 3)), ew::mul);
  };
  call(3);
  EXPECT_EQ(y.read(), (std::vector{1, 6, 15, 2, 8, 18}));
  EXPECT_EQ(error_of([&] { call(2); }), "transform: extent 0 of input 1 is 2, but the shape has 3");
}

#endif

}  // namespace
}  // namespace test
