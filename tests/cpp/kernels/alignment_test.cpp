// Every alignment of each operand, and tails of every length. compute-sanitizer runs these too.
#include "harness/placements.hpp"

namespace test {
namespace {

struct triad {
  TEST_FN float operator()(float b, float c) const { return b + 3 * c; }
};

struct mixed_widths {
  TEST_FN auto operator()(i8 a, double b) const { return lib::make_tuple(a * b, a - 1); }
};

struct rotate_channels {
  template <class Pixel>
  TEST_FN Pixel operator()(Pixel p) const {
    return {p.g, p.b, p.r};
  }
};

struct green {
  TEST_FN float operator()(rgb32 p) const { return p.g; }
};

struct seven {
  TEST_FN int operator()() const { return 7; }
};

constexpr auto plus = [](auto a, auto b) { return a + b; };

TEST(Alignment, Bytes) {
  check_placements<call::one_by_one>(target(), every_placement(3, 32), types<u8, u8>{}, types<u8>{}, ew::add, plus);
}

TEST(Alignment, PackedHalves) {
  const auto items = every_placement(3, 16);
  check_placements<call::one_by_one>(target(), items, types<bf16, bf16>{}, types<bf16>{}, ew::add, plus);
  check_placements<call::list>(target(), items, types<bf16, bf16>{}, types<bf16>{}, ew::add, plus);
}

TEST(Alignment, Floats) {
  check_placements<call::list>(target(), every_placement(3, 8), types<float, float>{}, types<float>{}, triad{},
                               triad{});
}

TEST(Alignment, MixedWidthsAndTwoOutputs) {
  check_placements<call::one_by_one>(target(), every_placement(4, 8), types<i8, double>{}, types<f16, int>{},
                                     mixed_widths{}, mixed_widths{});
}

TEST(Alignment, ThreeByteStructs) {
  check_placements<call::one_by_one>(target(), every_placement(2, 16), types<rgb8>{}, types<rgb8>{}, rotate_channels{},
                                     rotate_channels{});
}

TEST(Alignment, TwelveByteStructs) {
  const auto items = every_placement(2, 8);
  check_placements<call::one_by_one>(target(), items, types<rgb32>{}, types<rgb32>{}, rotate_channels{},
                                     rotate_channels{});
  check_placements<call::one_by_one>(target(), items, types<rgb32>{}, types<f16>{}, green{}, green{});
}

TEST(Alignment, Fills) {
  check_placements<call::one_by_one>(target(), every_placement(1, 16), types<>{}, types<i16>{}, seven{}, seven{});
}

TEST(Alignment, Reductions) {
  const auto items = every_placement(2, 8);
  const strip<f16> x(items, 0);
  const strip<float> y(items, 1);
  const auto sizes = generate(std::ssize(items), [&](i64 k) { return items[k].size; });
  const auto expected = generate(std::ssize(items), [&](i64 k) {
    double dot = 0;
    for (i64 i = 0; i < sizes[k]; ++i) dot += wide(x.host[x.starts[k] + i]) * y.host[y.starts[k] + i];
    return static_cast<float>(dot);
  });

  const buffer<float> each(items.size());
  ew::transform_reduce_each(target(), sizes, ew::in(x.views, y.views), each.data(), ew::add, ew::mul);
  EXPECT_TRUE(same_bits(each.read(), expected));

  const buffer<float> alone(items.size());
  for (std::size_t k = 0; k < items.size(); ++k) {
    ew::transform_reduce(target(), sizes[k], ew::in(x.views[k], y.views[k]), alone.data() + k, ew::add, ew::mul);
  }
  EXPECT_TRUE(same_bits(alone.read(), expected));
}

}  // namespace
}  // namespace test
