#include <numeric>

#include "harness/reference.hpp"

namespace test {
namespace {

template <int N, class Scope, class A, class B, class Out>
__global__ void multiply_tile(const A* a, const B* b, Out* out, i64 count) {
  const auto x = ew::fragment<A, N>::load(Scope{}, a, count);
  const auto y = ew::fragment<B, N>::load(Scope{}, b, count);
  x.template map<Out>(ew::mul, y).store(Scope{}, out, count);
}

using warp_scope = std::remove_const_t<decltype(ew::warp)>;
using block_scope = std::remove_const_t<decltype(ew::block)>;

template <int N, class Scope, class A, class B, class Out>
void check_map(int threads) {
  const int tile = N * threads;
  const auto a = samples<A>(tile + 8, 1);
  const auto b = samples<B>(tile + 8, 2);
  const buffer<A> on_a(a);
  const buffer<B> on_b(b);
  for (const int offset : {0, 1, 8}) {
    for (const int count : {0, 1, tile - 1, tile}) {
      auto expected = samples<Out>(tile + 16, 3);
      const buffer<Out> out(expected);
      multiply_tile<N, Scope><<<1, threads>>>(on_a.data() + offset, on_b.data(), out.data() + offset, count);
      for (int i = 0; i < count; ++i) expected[offset + i] = nearest<Out>(wide(a[offset + i]) * wide(b[i]));
      EXPECT_TRUE(same_bits(out.read(), expected)) << N << " a thread, offset " << offset << ", count " << count;
    }
  }
}

TEST(Fragment, LoadsMapsAndStoresAtAnyAlignmentAndCount) {
  check_map<16, warp_scope, bf16, bf16, bf16>(32);
  check_map<8, block_scope, f16, double, float>(96);
  check_map<3, block_scope, f16, f16, f16>(64);
  check_map<6, warp_scope, i8, i16, int>(32);
}

template <int N, class Scope, class T, class Reducer>
__global__ void reduce_tile(const T* tile, i64 count, float fill, Reducer reducer, float* seen) {
  seen[threadIdx.y * blockDim.x + threadIdx.x] =
      ew::fragment<T, N>::load(Scope{}, tile, count, fill).reduce(Scope{}, reducer);
}

/// The result, which every thread must get.
template <int N, class Scope, class T, class Reducer>
float reduce_with(dim3 threads, const std::vector<T>& values, Reducer reducer, float fill = 0) {
  const buffer<T> tile(values);
  const buffer<float> seen(threads.x * threads.y);
  reduce_tile<N, Scope><<<1, threads>>>(tile.data(), tile.size(), fill, reducer, seen.data());
  const auto all = seen.read();
  EXPECT_TRUE(same_bits(all, std::vector<float>(all.size(), all[0])));
  return all[0];
}

TEST(Fragment, ReducesOverAWarpOrABlock) {
  const auto x = samples<bf16>(2048);
  const auto wide_x = looped<double>([](float v) { return v; }, x);
  const double sum = std::accumulate(wide_x.begin(), wide_x.end(), 0.0);
  EXPECT_EQ((reduce_with<64, warp_scope>(32, x, ew::add)), sum);
  for (const dim3 threads : {dim3(256), dim3(288), dim3(16, 64)}) {
    EXPECT_EQ((reduce_with<8, block_scope>(threads, x, ew::add)), sum);
  }
  for (const double p : {2.0, 3.0}) {
    double powers = 0;
    for (const double v : wide_x) powers += std::pow(std::fabs(v), p);
    EXPECT_NEAR((reduce_with<8, block_scope>(256, x, ew::norm(p))) / std::pow(powers, 1 / p), 1, 1e-6);
  }
}

TEST(Fragment, FillsWhatIsPastTheCount) {
  EXPECT_EQ((reduce_with<4, block_scope>(64, values_of<f16>({-7, -5, -6}), ew::maximum, -inf)), -5);
  EXPECT_TRUE(std::isnan(reduce_with<4, block_scope>(64, values_of<f16>({-7, nan, -6}), ew::maximum, -inf)));
}

TEST(Fragment, APackedSumRoundsInTheStorageType) {
  std::vector<bf16> x(2048, nearest<bf16>(1));
  EXPECT_EQ((reduce_with<64, warp_scope>(32, x, ew::packed(ew::add))), 2048);
  x[5] = nearest<bf16>(2);
  EXPECT_EQ((reduce_with<64, warp_scope>(32, x, ew::packed(ew::add))), 2048);
  EXPECT_EQ((reduce_with<64, warp_scope>(32, x, ew::add)), 2049);
}

__global__ void gather_by_index(const bf16* tile, float* out) {
  using fragment = ew::fragment<bf16, 16>;
  const auto x = fragment::load(ew::block, tile);
#pragma unroll
  for (int i = 0; i < 16; ++i) out[fragment::index(ew::block, i)] = x[i];
}

TEST(Fragment, KnowsTheIndexOfEachElement) {
  const auto x = samples<bf16>(16 * 64);
  const buffer<bf16> tile(x);
  const buffer<float> out(x.size());
  gather_by_index<<<1, 64>>>(tile.data(), out.data());
  EXPECT_TRUE(same_bits(out.read(), looped<float>([](float v) { return v; }, x)));
}

/// Fragments are not tied to global memory.
__global__ void through_shared_memory(const float* in, float* out) {
  __shared__ alignas(32) float staged[8 * 64];
  using tile = ew::fragment<float, 8>;
  tile::load(ew::block, in).store(ew::block, staged);
  __syncthreads();
  const unsigned warp = threadIdx.x / 32;
  tile::load(ew::warp, staged + (1 - warp) * 256).store(ew::warp, out + warp * 256);
}

TEST(Fragment, LoadsAndStoresSharedMemory) {
  auto x = samples<float>(512);
  const buffer<float> in(x);
  const buffer<float> out(x.size());
  through_shared_memory<<<1, 64>>>(in.data(), out.data());
  std::rotate(x.begin(), x.begin() + 256, x.end());
  EXPECT_TRUE(same_bits(out.read(), x));
}

}  // namespace
}  // namespace test
