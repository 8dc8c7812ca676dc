// Bad input throws a sentence that names it, and nothing is written.
#include "harness/reference.hpp"

namespace test {
namespace {

class BadInput : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(memory.read(), samples<u32>(1000)); }

  static std::string add(i64 n, const u32* x, const u32* y, u32* sum) {
    return error_of([&] { ew::transform(target(), n, ew::in(x, y), ew::out(sum), ew::add); });
  }

  static std::string add_each(const std::vector<i64>& sizes, const std::vector<u32*>& xs,
                              const std::vector<const u32*>& ys) {
    return error_of([&] { ew::transform_each(target(), sizes, ew::in(xs, ys), ew::out(xs), ew::add); });
  }

  buffer<u32> memory{samples<u32>(1000)};
  u32* a = memory.data();
  u32* b = a + 300;
  u32* c = a + 600;
};

TEST_F(BadInput, Sizes) {
  EXPECT_EQ(add(-1, a, b, c), "transform: n is -1, but a size cannot be negative");
  EXPECT_TRUE(add(1LL << 62, a, b, c).starts_with("transform: n is 4611686018427387904, more than the limit"));
  EXPECT_EQ(add_each({5, -2}, {a, b}, {c, c}), "transform_each: sizes[1] is -2, but a size cannot be negative");
}

TEST_F(BadInput, Addresses) {
  EXPECT_EQ(add(0, nullptr, nullptr, nullptr), "no error");
  EXPECT_EQ(add(3, a, nullptr, c), "transform: input 1 is a null pointer, but n is 3");
  EXPECT_EQ(add(3, a, b, nullptr), "transform: output 0 is a null pointer, but n is 3");
  EXPECT_EQ(add(3, reinterpret_cast<u32*>(reinterpret_cast<u8*>(a) + 2), b, c),
            "transform: input 0 is not aligned to the 4 bytes of its type");
  EXPECT_EQ(add_each({5, 7}, {a, b}, {c, nullptr}),
            "transform_each: item 1 of input 1 is a null pointer, but sizes[1] is 7");
}

struct twice {
  TEST_FN auto operator()(u32 x) const { return lib::make_tuple(x, x); }
};

TEST_F(BadInput, Overlaps) {
  const std::string way_out = "; it must be either the same array or a separate one";
  EXPECT_EQ(add(100, a, b, a + 1), "transform: output 0 partly overlaps input 0" + way_out);
  EXPECT_EQ(add(100, a, b, b - 99), "transform: output 0 partly overlaps input 1" + way_out);
  EXPECT_EQ(add_each({9, 9}, {a, b}, {c, b + 8}),
            "transform_each: item 1 of output 0 partly overlaps input 1" + way_out);
  EXPECT_EQ(error_of([&] { ew::transform(target(), 8, ew::in(a), ew::out(reinterpret_cast<u8*>(a)), ew::identity); }),
            "transform: output 0 partly overlaps input 0" + way_out);
  EXPECT_EQ(error_of([&] { ew::transform(target(), 8, ew::in(a), ew::out(b, b), twice{}); }),
            "transform: output 1 overlaps output 0; give each output its own memory");
}

TEST_F(BadInput, Lists) {
  EXPECT_EQ(add_each({}, {}, {}), "transform_each: sizes is empty, but a list must have at least one item");
  EXPECT_EQ(add_each({5, 5}, {a, b}, {c}), "transform_each: input 1 has 1 items, but sizes has 2");
  constexpr std::size_t too_many = 1'000'001;
  EXPECT_EQ(
      add_each(std::vector<i64>(too_many, 1), std::vector<u32*>(too_many, a), std::vector<const u32*>(too_many, b)),
      "transform_each: 1000001 items are more than the limit of 1000000; split the list");
}

TEST_F(BadInput, Reductions) {
  const auto norm = [](i64 n, u32* x, void* result, double p) {
    return error_of([&] {
      ew::transform_reduce(target(), n, ew::in(reinterpret_cast<float*>(x)), static_cast<float*>(result), ew::norm(p));
    });
  };
  EXPECT_EQ(norm(-3, a, c, 2), "transform_reduce: n is -3, but a size cannot be negative");
  EXPECT_EQ(norm(3, nullptr, c, 2), "transform_reduce: input 0 is a null pointer, but n is 3");
  EXPECT_EQ(norm(3, a, nullptr, 2), "transform_reduce: the result is a null pointer");
  EXPECT_EQ(norm(3, a, reinterpret_cast<u8*>(c) + 1, 2),
            "transform_reduce: the result is not aligned to the 4 bytes of its type");
  EXPECT_EQ(norm(3, a, c, nan), "transform_reduce: the order of the norm is NaN");
}

}  // namespace
}  // namespace test
