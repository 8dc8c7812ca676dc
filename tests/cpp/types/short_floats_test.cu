// fp8 as a number, stochastic rounding, and the streams and scopes that go with them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>

#include "harness/backend.hpp"

#if defined(__CUDACC__)
#include <cuda/stream_ref>
#endif

namespace test {
namespace {

struct takes_floats {
  TEST_FN float operator()(float x, float scale) const { return x * scale; }
};
struct takes_codes {
  TEST_FN int operator()(__nv_fp8_e4m3 x) const { return x.__x; }
};

TEST(Fp8, AFunctorGetsFloatsOrCodesAsItAsks) {
  const std::vector codes{__nv_fp8_e4m3(1.5F), __nv_fp8_e4m3(-448.0F)};
  const std::vector scales{__nv_fp8_e5m2(2.0F), __nv_fp8_e5m2(0.5F)};
  EXPECT_EQ(transformed<float>(takes_floats{}, codes, scales), (std::vector{3.0F, -224.0F}));
  EXPECT_EQ(transformed<int>(takes_codes{}, codes), (std::vector{0x3C, 0xFE}));
}

template <class T>
struct rounds_to {
  TEST_FN float operator()(float x, i64 i, i64 seed) const { return ew::round_stochastically<T>(x, i, seed); }
};

/// `x` lies between `below` and `above`, which are neighbours in T.
template <class T>
void check_rounding(float below, float x, float above) {
  const buffer<float> found(40'000);
  std::vector<float> last;
  for (const i64 seed : {0LL, 1LL, 1LL << 32}) {
    ew::transform(target(), found.size(), ew::in(x, ew::index, seed), ew::out(found.data()), rounds_to<T>{});
    const std::vector<float> values = found.read();
    const auto ups = static_cast<double>(std::ranges::count(values, above));
    EXPECT_EQ(ups + static_cast<double>(std::ranges::count(values, below)), found.size()) << x;
    EXPECT_NEAR(ups / static_cast<double>(found.size()), (double{x} - below) / (double{above} - below), 0.01) << x;
    EXPECT_TRUE(x == below || values != last);
    last = values;
  }
}

TEST(StochasticRounding, GivesTheNeighboursWithoutBias) {
  check_rounding<__nv_bfloat16>(1, 1 + 0x1p-9F, 1 + 0x1p-7F);
  check_rounding<__nv_bfloat16>(-3, -3, -2);
  check_rounding<__half>(-2, -2 + 0x3p-12F, -2 + 0x1p-10F);
  check_rounding<__half>(0x5p-24F, 0x5.4p-24F, 0x6p-24F);
  check_rounding<__nv_fp8_e4m3>(416, 419.2F, 448);
  check_rounding<__nv_fp8_e4m3>(0, 0x1p-11F, 0x1p-9F);
  check_rounding<__nv_fp8_e5m2>(1.75F, 1.9F, 2);
  EXPECT_TRUE(std::isnan(ew::round_stochastically<__half>(NAN, 1, 2)));
  EXPECT_EQ(ew::round_stochastically<__nv_bfloat16>(-INFINITY, 1, 2), -INFINITY);
}

#if defined(__CUDACC__)

TEST(StreamRef, StandsForItsStream) {
  const buffer<float> x(std::vector{1.0F});
  const cuda::stream_ref stream(target());
  ew::transform(stream, 1, ew::in(x.data()), ew::out(x.data()), ew::neg);
  EXPECT_EQ(x.read()[0], -1);
  EXPECT_EQ(ew::on(stream).stream, target());
}

/// Groups beyond the last leave at once, and the others must not wait for them.
template <int Threads>
__global__ void subtract_sums(float* values, int groups) {
  const int group = static_cast<int>(threadIdx.x) / Threads;
  if (group >= groups) return;
  const auto mine = ew::fragment<float, 8>::load(ew::subwarp<Threads>, values + group * 8 * Threads);
  const float sum = mine.reduce(ew::subwarp<Threads>, ew::add);
  mine.map([sum](float x) { return x - sum; }).store(ew::subwarp<Threads>, values + group * 8 * Threads);
}

template <int Threads>
void check_subwarp() {
  constexpr int groups = 64 / Threads - 1;
  constexpr int tile = 8 * Threads;
  const buffer<float> values(generate(groups * tile, [](i64 i) { return static_cast<float>(i); }));
  subtract_sums<Threads><<<1, 64>>>(values.data(), groups);
  EXPECT_EQ(values.read(), generate(groups * tile, [](i64 i) {
              const auto whole = i - i / tile * tile * tile - tile * (tile - 1) / 2;
              return static_cast<float>(whole);
            }));
}

TEST(Subwarp, EachReducesItsOwnTile) {
  check_subwarp<1>();
  check_subwarp<4>();
  check_subwarp<16>();
}

#endif

}  // namespace
}  // namespace test
