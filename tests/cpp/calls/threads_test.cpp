// Calls from several threads share what is remembered of cards, kernels, scratch pools and overlaps.
#include <numeric>
#include <thread>

#include "harness/reference.hpp"

namespace test {
namespace {

TEST(Threads, EightOnTheirOwnStreams) {
  constexpr i64 items = 300;
  constexpr i64 size = 101;
  constexpr int rounds = 20;
  const auto work = [&](int amount) {
#if defined(__CUDACC__)
    const cudaStream_t where = cudaStreamPerThread;
#else
    const auto where = ew::cpu;
#endif
    const buffer<int> memory(std::vector<int>(items * size, 0));
    const buffer<i64> sums(items);
    const std::vector<i64> sizes(items, size);
    const auto list = generate(items, [&](i64 k) { return memory.data() + k * size; });
    for (int round = 0; round < rounds; ++round) {
      ew::transform_each(where, sizes, ew::in(list, amount), ew::out(list), ew::add);
      ew::transform_reduce_each(where, sizes, ew::in(list), sums.data(), ew::add);
    }
    EXPECT_EQ(sums.read(), std::vector<i64>(items, size * rounds * amount));
  };
  std::vector<std::jthread> threads;
  for (int amount = 1; amount <= 8; ++amount) threads.emplace_back(work, amount);
}

#if !defined(__CUDACC__)
TEST(Threads, ShareACallOnTheCpuAndChangeNoResult) {
  const std::vector<i64> sizes{5, 700'001, 0, 300'000, 700'001};
  const std::vector<float> start = generate(1'000'006, [](i64 i) { return static_cast<float>(i % 1001) / 7; });
  const auto results = [&](int threads) {
    std::vector<float> x = start;
    const std::vector<float*> list{x.data(), &x[5], nullptr, &x[700'006], &x[5]};  // the last waits for the second
    ew::transform_each(ew::cpu.threads(threads), sizes, ew::in(list), ew::out(list), [](float a) { return 2 * a; });
    EXPECT_EQ(x, generate(1'000'006, [&](i64 i) { return start[i] * (i >= 5 && i < 700'006 ? 4 : 2); }));
    std::vector<float> sums(sizes.size() + 1);
    ew::transform_reduce_each(ew::cpu.threads(threads), sizes, ew::in(list), sums.data(), ew::add);
    ew::transform_reduce(ew::cpu.threads(threads), std::ssize(x), ew::in(x.data()), &sums.back(), ew::add);
    EXPECT_NEAR(sums.back() / std::accumulate(x.begin(), x.end(), 0.0), 1, 1e-6);
    return sums;
  };
  EXPECT_EQ(results(1), results(7));
  EXPECT_THROW(static_cast<void>(ew::cpu.threads(0)), ew::error);
}
#endif

}  // namespace
}  // namespace test
