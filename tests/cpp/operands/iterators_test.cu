// Thrust's and libcu++'s iterators as inputs and outputs.
#include <thrust/complex.h>
#include <thrust/device_vector.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>
#include <thrust/iterator/zip_iterator.h>

#include <complex>
#include <cuda/std/span>

#include "harness/reference.hpp"

namespace test {
namespace {

template <class Iterator>
constexpr bool takes_the_fast_path =
    ew::detail::is_array_in<decltype(ew::detail::input_source(std::declval<Iterator>()))> &&
    ew::detail::is_array_out<decltype(ew::detail::output_source(std::declval<Iterator>()))>;

TEST(Iterators, ContiguousOnesTakeTheFastPath) {
  EXPECT_TRUE(takes_the_fast_path<thrust::device_ptr<float>>);
  EXPECT_TRUE(takes_the_fast_path<thrust::device_vector<f16>::iterator>);
  EXPECT_TRUE(takes_the_fast_path<cuda::std::span<float>::iterator>);
  EXPECT_FALSE(takes_the_fast_path<thrust::reverse_iterator<float*>>);
  EXPECT_FALSE(takes_the_fast_path<thrust::device_vector<float>::reverse_iterator>);

  const auto x = samples<float>(1001);
  const buffer<float> memory(x);
  const thrust::device_ptr<float> p(memory.data());
  ew::transform(target(), 1001, ew::in(p), ew::out(thrust::device_vector<float>::iterator(p)), ew::neg);
  EXPECT_TRUE(same_bits(memory.read(), looped<float>(std::negate{}, x)));
}

struct triple {
  __host__ __device__ int operator()(int x) const { return 3 * x; }
};

TEST(Iterators, FancyOnesAreInputs) {
  constexpr i64 n = 3001;
  const auto x = samples<bf16>(n);
  const buffer<bf16> in(x);
  const buffer<float> out(n);
  ew::transform(target(), n,
                ew::in(thrust::make_transform_iterator(thrust::make_counting_iterator(5), triple{}),
                       thrust::make_reverse_iterator(thrust::device_ptr<bf16>(in.data() + n))),
                ew::out(out.data()), ew::add);
  EXPECT_TRUE(same_bits(out.read(), generate(n, [&](i64 i) { return 3.0F * (5 + i) + wide(x[n - 1 - i]); })));
}

struct three_results {
  i64 n;
  __device__ auto operator()(i64 i) const { return cuda::std::make_tuple(i * 7 % n, 0, static_cast<int>(i)); }
};

TEST(Iterators, FancyOnesAreOutputs) {
  constexpr i64 n = 3001;
  const buffer<int> order(generate(n, [](i64 i) { return static_cast<int>(i * 7 % n); }));
  const buffer<f16> scattered(n);
  const buffer<int> tripled(n);
  ew::transform(
      target(), n, ew::in(ew::index),
      ew::out(thrust::make_permutation_iterator(scattered.data(), order.data()), thrust::make_discard_iterator(),
              thrust::make_transform_output_iterator(tripled.data(), triple{})),
      three_results{n});
  EXPECT_TRUE(same_bits(scattered.read(), generate(n, nearest<f16, i64>)));
  EXPECT_TRUE(same_bits(tripled.read(), generate(n, [](i64 i) { return static_cast<int>(3 * i); })));
}

struct swap_members {
  __device__ auto operator()(thrust::tuple<i8, double> t) const {
    return thrust::make_tuple(static_cast<i8>(thrust::get<1>(t)), static_cast<double>(thrust::get<0>(t)));
  }
};

TEST(Iterators, ZippedOnesGiveAndTakeTuples) {
  const auto a = samples<i8>(777, 1);
  const auto b = samples<double>(777, 2);
  const buffer<i8> x(a);
  const buffer<double> y(b);
  const auto both = thrust::make_zip_iterator(x.data(), y.data());
  ew::transform(target(), 777, ew::in(both), ew::out(both), swap_members{});
  EXPECT_TRUE(same_bits(x.read(), looped<i8>(std::identity{}, b)));
  EXPECT_TRUE(same_bits(y.read(), looped<double>(std::identity{}, a)));
}

TEST(Iterators, ServeListsAndReductions) {
  const std::vector starts{thrust::make_counting_iterator(1), thrust::make_counting_iterator(-5)};
  const buffer<int> sums(2);
  ew::transform_reduce_each(target(), std::vector{1000, 3}, ew::in(starts),
                            thrust::make_reverse_iterator(sums.data() + 2), ew::add);
  EXPECT_EQ(sums.read(), (std::vector{-12, 500'500}));
}

struct length {
  __device__ float operator()(float3 v) const { return ew::sqrt(v.x * v.x + v.y * v.y + v.z * v.z); }
};

TEST(CudaTypes, ThrustsComplexAndVectorTypesAreElements) {
  using complex = thrust::complex<double>;
  const std::vector<complex> z{{1, 2}, {3, -4}};
  EXPECT_EQ(transformed<complex>(ew::mul, z, z), (std::vector<complex>{{-3, 4}, {-7, -24}}));
  EXPECT_EQ(transformed<float>(length{}, std::vector<float3>(500, {2, 3, 6})), std::vector<float>(500, 7));
}

TEST(CudaTypes, PairsOfHalvesAreElements) {
  const auto a = samples<f16>(2002, 1);
  const buffer<f16> memory(a);
  auto* const pairs = reinterpret_cast<__half2*>(memory.data());
  ew::transform(target(), 1001, ew::in(pairs, pairs), ew::out(pairs), ew::mul);
  EXPECT_TRUE(same_bits(memory.read(), looped<f16>(std::multiplies{}, a, a)));
}

struct host_only {
  float value;
  host_only operator+(host_only other) const { return {value + other.value}; }
};

TEST(HostTypes, RunOnTheCpuInAFileThatNvccCompiles) {
  std::vector<host_only> x{{1}, {2}};
  ew::transform(ew::cpu, 2, ew::in(x.begin(), x.begin()), ew::out(x.begin()), ew::add);
  EXPECT_EQ(x[1].value, 4);

  std::vector<std::complex<float>> z{{1, 2}};
  std::vector<float> size(1);
  ew::transform(ew::cpu, 1, ew::in(z.data()), ew::out(z.data(), size.data()),
                [](std::complex<float> v) { return std::tuple(v * v, std::norm(v)); });
  EXPECT_EQ(z[0], std::complex<float>(-3, 4));
  EXPECT_EQ(size[0], 5);
}

}  // namespace
}  // namespace test
