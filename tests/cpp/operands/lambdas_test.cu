// nvcc gives the host a stand-in for each extended lambda, whose bytes must reach the device in the lambda's layout.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include "harness/reference.hpp"

namespace test {
namespace {

void check_device_lambda_in_a_list(char small, double large) {
  const auto x = samples<float>(6000);
  const buffer<float> memory(x);
  const auto items = generate(2000, [&](i64 k) { return memory.data() + 3 * k; });
  ew::transform_each(target(), std::vector(2000, 3), ew::in(items), ew::out(items),
                     [=] __device__(float v) { return v * small + large; });
  EXPECT_TRUE(same_bits(memory.read(), looped<float>([&](float v) { return v * small + large; }, x)));
}

void check_two_sided_lambda(char small, double large, short last) {
  const auto f = [=] __host__ __device__(float v) { return v * small + large - last; };
  auto x = samples<float>(6000);
  const auto expected = looped<float>(f, x);
  const buffer<float> memory(x);
  const auto items = generate(2000, [&](i64 k) { return memory.data() + 3 * k; });
  ew::transform_each(target(), std::vector(2000, 3), ew::in(items), ew::out(items), ew::costly(f));
  EXPECT_TRUE(same_bits(memory.read(), expected));
  ew::transform(ew::cpu, 6000, ew::in(x.data()), ew::out(x.data()), f);
  EXPECT_TRUE(same_bits(x, expected));
}

void check_lambdas_in_a_reducer(int modulus, char added) {
  const auto op = [=] __host__ __device__(int a, int b) { return (a + b) % modulus; };
  const auto finish = [=] __host__ __device__(int total) { return total + added; };
  const auto device_op = [=] __device__(int a, int b) { return (a + b) % modulus; };
  const auto device_finish = [=] __device__(int total) { return total + added; };
  const int expected = 9999 * 10'000 / 2 % modulus + added;

  const buffer<int> results(2);
  ew::transform_reduce(target(), 10'000, ew::in(ew::index), results.data(), ew::reducer(op, 0, finish));
  ew::transform_reduce(target(), 10'000, ew::in(ew::index), results.data() + 1,
                       ew::reducer(device_op, 0, device_finish));
  EXPECT_EQ(results.read(), std::vector(2, expected));
  int on_host = 0;
  ew::transform_reduce(ew::cpu, 10'000, ew::in(ew::index), &on_host, ew::reducer(op, 0, finish));
  EXPECT_EQ(on_host, expected);
}

void check_lambda_in_an_iterator(int factor) {
  const auto scaled = thrust::make_transform_iterator(thrust::make_counting_iterator(0),
                                                      [=] __host__ __device__(int i) { return i * factor; });
  const buffer<int> out(999);
  ew::transform(target(), 999, ew::in(scaled, 4), ew::out(out.data()), ew::add);
  EXPECT_EQ(out.read(), generate(999, [&](i64 i) { return static_cast<int>(i) * factor + 4; }));
}

TEST(Lambdas, DeviceOnesKeepTheirCapturesBehindAFullTable) { check_device_lambda_in_a_list(3, 0.5); }
TEST(Lambdas, TwoSidedOnesRunOnBothSides) { check_two_sided_lambda(3, 0.5, 7); }
TEST(Lambdas, KeepTheirCapturesInAReducer) { check_lambdas_in_a_reducer(1009, 5); }
TEST(Lambdas, KeepTheirCapturesInAnIterator) { check_lambda_in_an_iterator(11); }

}  // namespace
}  // namespace test
