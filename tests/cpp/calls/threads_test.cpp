// Calls from several threads share what is remembered of cards, kernels, scratch pools and overlaps.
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

}  // namespace
}  // namespace test
