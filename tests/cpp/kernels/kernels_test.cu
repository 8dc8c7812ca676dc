// Each kernel, and each way through it, on inputs small enough for compute-sanitizer. Guard bands surround the outputs.
#include "harness/placements.hpp"

namespace test {
namespace {

std::vector<placement> short_items(i64 count, int most_offset) {
  return generate(count, [=](i64 k) {
    const auto offset = [&](i64 operand) { return static_cast<int>(scramble(4 * k + operand) % (most_offset + 1)); };
    return placement{k % 11 == 5 ? 0 : i64{scramble(-k) % (k % 50 == 1 ? 9000 : 200)},
                     {offset(0), offset(1), offset(2)}};
  });
}

// One table of each size; several that overlap; and so many that blocks are persistent.
constexpr i64 list_lengths[] = {1, 30, 300, 700, 1500, 3300};

TEST(Kernels, ListsOfEachLength) {
  for (const i64 count : list_lengths) {
    for (const int most_offset : {0, 7}) {
      check_placements<call::list>(target(), short_items(count, most_offset), types<bf16, bf16>{}, types<bf16>{},
                                   ew::add, std::plus{});
    }
  }
}

struct minus_one {
  TEST_FN int operator()() const { return -1; }
};

TEST(Kernels, FillsOfSeveralWaves) {
  check_placements<call::one_by_one>(target(), {{1'200'001, {1}}}, types<>{}, types<int>{}, minus_one{}, minus_one{});
}

struct both_signs {
  TEST_FN auto operator()(float x) const { return lib::make_tuple(x, -x); }
};

TEST(Kernels, LongOutputsThatAreMisalignedAgainstEachOther) {
  const std::vector<placement> items{
      {400'001, {0, 0, 1}}, {77, {1, 1, 1}}, {1, {}}, {129, {0, 2, 1}}, {40'003, {3, 3, 3}}};
  check_placements<call::list>(target(), items, types<float>{}, types<float, float>{}, both_signs{}, both_signs{});
}

struct twice {
  TEST_FN float operator()(float x) const { return 2 * x; }
};

TEST(Kernels, TablesOf16BitResults) {
  const auto where = ew::on(target()).with({.load = ew::load_method::table});
  check_placements<call::one_by_one>(where, {{70'001, {1, 1}}, {40'000, {3, 0}}}, types<f16>{}, types<f16>{},
                                     ew::tabulated(twice{}), twice{});
}

TEST(Kernels, ReductionsAndTheirFinishing) {
  constexpr i64 guard = 64;
  for (const i64 count : list_lengths) {
    auto items = short_items(count, 7);
    items[0].size = count == 30 ? 1'200'001 : 70'001;
    const strip<f16> x(items, 0);
    const auto sizes = generate(count, [&](i64 k) { return items[k].size; });

    // Guard, each item's sum, guard, the total, guard.
    std::vector<float> expected(count + 1 + 3 * guard, 0.5F);
    const buffer<float> results(expected);
    double total = 0;
    for (i64 k = 0; k < count; ++k) {
      double sum = 0;
      for (i64 i = 0; i < sizes[k]; ++i) sum += wide(x.host[x.starts[k] + i]);
      expected[guard + k] = static_cast<float>(sum);
      total += sum;
    }
    expected[count + 2 * guard] = static_cast<float>(total);

    ew::transform_reduce_each(target(), sizes, ew::in(x.views), results.data() + guard, ew::add);
    ew::transform_reduce_each(target(), sizes, ew::in(x.views), ew::total(results.data() + count + 2 * guard), ew::add);
    EXPECT_TRUE(same_bits(results.read(), expected)) << count << " items";
    x.check();
  }
}

}  // namespace
}  // namespace test
