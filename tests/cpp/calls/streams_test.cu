// Order on a stream, graph capture, and scratch memory.
#include <numeric>

#include "harness/graph.hpp"
#include "harness/reference.hpp"

namespace test {
namespace {

/// `count` items of `size` elements, side by side.
struct item_list {
  item_list(i64 count, i64 size)
      : memory(std::vector<int>(count * size, 0)),
        sizes(count, size),
        items(generate(count, [&](i64 k) { return memory.data() + k * size; })) {}

  void add(int amount) const { ew::transform_each(target(), sizes, ew::in(items, amount), ew::out(items), ew::add); }

  buffer<int> memory;
  std::vector<i64> sizes;
  std::vector<int*> items;
};

// A kernel may start before the one before it ends. In a graph the launches come fast enough for a race to show.
TEST(Streams, EachCallSeesTheResultsOfTheOneBefore) {
  for (const i64 n : {1000, 100'000, 4'000'000}) {
    const buffer<int> a(std::vector<int>(n + 1, 0));
    const buffer<int> b(n);
    const auto rounds = [&] {
      for (int round = 0; round < 50; ++round) {
        ew::transform(target(), n, ew::in(a.data() + 1, 1), ew::out(b.data()), ew::add);
        ew::transform(target(), n - 500, ew::in(b.data() + 500, 1), ew::out(a.data() + 1), ew::add);
        ew::transform(target(), 500, ew::in(b.data(), 1), ew::out(a.data() + 1 + n - 500), ew::add);
      }
    };
    rounds();
    graph(rounds).replay();
    EXPECT_TRUE(same_bits(a.read(), generate(n + 1, [](i64 i) { return i == 0 ? 0 : 200; })));
  }
}

TEST(Streams, ACallOfSeveralLaunchesEndsAsAWhole) {
  item_list list(4000, 40);
  const buffer<int> long_item(std::vector<int>(8'000'000, 0));
  list.items[0] = long_item.data();
  list.sizes[0] = long_item.size();
  const buffer<i64> sums(20);
  const graph rounds([&] {
    for (i64 round = 0; round < sums.size(); ++round) {
      list.add(1);
      ew::transform_reduce(target(), 1000, ew::in(long_item.data() + long_item.size() - 1000), sums.data() + round,
                           ew::add);
    }
  });
  rounds.replay();
  EXPECT_EQ(sums.read(), generate(20, [](i64 round) { return 1000 * (round + 1); }));
}

// The list takes several launches in each step, of which the first ends last. All calls share their scratch memory.
TEST(Streams, ReductionsAndTransformsFeedEachOther) {
  constexpr i64 count = 6000;
  constexpr i64 size = 3;
  constexpr int rounds = 12;
  item_list uneven(count, size);
  const buffer<int> long_item(std::vector<int>(4'000'000, 0));
  const buffer<i64> sums(count);
  const buffer<i64> totals(3 * rounds);
  const buffer<u8> scratch(ew::scratch_bytes(count));
  const auto where = ew::on(target()).scratch(scratch.data(), scratch.size());
  uneven.items[0] = long_item.data();
  uneven.sizes[0] = long_item.size();

  const auto enqueue = [&] {
    for (int round = 0; round < rounds; ++round) {
      i64* const total = totals.data() + 3 * round;
      uneven.add(1);
      ew::transform_reduce_each(where, uneven.sizes, ew::in(uneven.items), sums.data(), ew::add);
      ew::transform_reduce(where, count, ew::in(sums.data()), total, ew::add);
      ew::transform_reduce(where, 1, ew::in(total), total + 1, ew::add);
      ew::transform(where, 1, ew::in(total + 1, 1), ew::out(total + 2), ew::add);
    }
  };
  const i64 elements = long_item.size() + (count - 1) * size;
  const auto after = [&](i64 earlier) {
    return generate(3 * rounds, [&](i64 i) { return (earlier + i / 3 + 1) * elements + (i % 3 == 2 ? 1 : 0); });
  };
  enqueue();
  EXPECT_EQ(totals.read(), after(0));
  graph(enqueue).replay();
  EXPECT_EQ(totals.read(), after(rounds));
}

/// Lets the next kernel start, and only then does its work, slowly.
__global__ void add_one_late(int* x, i64 n) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  __nanosleep(20'000);
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) ++x[i];
}

TEST(Streams, CallsWaitForAnotherLibrarysKernelThatReleasesThemEarly) {
  for (const i64 count : {1, 100, 3000}) {
    const item_list list(count, 70);
    const buffer<i64> sums(20);
    const graph rounds([&] {
      for (i64 round = 0; round < sums.size(); ++round) {
        add_one_late<<<8, 256, 0, target()>>>(list.memory.data(), list.memory.size());
        list.add(1);
        add_one_late<<<8, 256, 0, target()>>>(list.memory.data(), list.memory.size());
        ew::transform_reduce_each(target(), list.sizes, ew::in(list.items), ew::total(sums.data() + round), ew::add);
      }
    });
    rounds.replay();
    EXPECT_EQ(sums.read(), generate(20, [&](i64 round) { return 3 * (round + 1) * list.memory.size(); }));
  }
}

TEST(Graphs, ReplayTheCapturedListAfterOtherCalls) {
  const item_list captured(5000, 33);
  const item_list other(5000, 33);
  const graph call([&] { captured.add(1); });
  other.add(10);
  call.replay();
  call.replay();
  EXPECT_TRUE(same_bits(captured.memory.read(), std::vector(5000 * 33, 2)));
  EXPECT_TRUE(same_bits(other.memory.read(), std::vector(5000 * 33, 10)));
  EXPECT_EQ(call.count(cudaGraphNodeTypeMemAlloc) + call.count(cudaGraphNodeTypeMemcpy), 0);
}

TEST(Graphs, AModelsParametersTakeOneLaunchAndTheirSumsTwo) {
  const item_list list(600, 1001);
  const buffer<i64> sums(600);
  const graph transform([&] { list.add(2); });
  const graph reduce(
      [&] { ew::transform_reduce_each(target(), list.sizes, ew::in(list.items), sums.data(), ew::add); });
  EXPECT_EQ(transform.count(cudaGraphNodeTypeKernel), 1);
  EXPECT_EQ(reduce.count(cudaGraphNodeTypeKernel), 2);
  for (const i64 expected : {2002, 4004}) {
    transform.replay();
    reduce.replay();
    EXPECT_EQ(sums.read(), std::vector(600, expected));
  }
}

TEST(Scratch, TheCallersIsUsedInPlaceOfAnAllocation) {
  const item_list list(3000, 7001);
  list.add(1);
  const std::size_t bytes = ew::scratch_bytes(3000, sizeof(i64));
  const buffer<u8> scratch(bytes + 64);
  const buffer<i64> sums(3000);
  const graph call([&] {
    ew::transform_reduce_each(ew::on(target()).scratch(scratch.data(), bytes), list.sizes, ew::in(list.items),
                              sums.data(), ew::add);
  });
  EXPECT_EQ(call.count(cudaGraphNodeTypeMemAlloc), 0);
  call.replay();
  EXPECT_EQ(sums.read(), std::vector<i64>(3000, 7001));
  const auto after = scratch.read();
  EXPECT_EQ(std::count(after.begin() + bytes, after.end(), 0xA5), 64);
}

TEST(Scratch, TheCallersLetsAGraphBeCloned) {
  const buffer<f16> x(std::vector(1 << 22, nearest<f16>(0)));
  const buffer<u8> scratch(ew::scratch_bytes());
  const buffer<float> sum(1);
  const auto capture = [&](const auto& where) {
    return graph([&] {
      ew::transform(where, x.size(), ew::in(x.data()), ew::out(x.data()), ew::tabulated(ew::cos));
      ew::transform_reduce(where, x.size(), ew::in(x.data()), sum.data(), ew::add);
    });
  };
  EXPECT_FALSE(capture(target()).can_be_cloned());
  const graph call = capture(ew::on(target()).scratch(scratch.data(), ew::scratch_bytes()));
  EXPECT_TRUE(call.can_be_cloned());
  call.replay();
  EXPECT_EQ(sum.read()[0], 1 << 22);
}

TEST(Scratch, TooLittleOrMisalignedIsRefused) {
  const buffer<int> x(1 << 20);
  const buffer<u8> scratch(64);
  const buffer<i64> sum(std::vector<i64>{-1});
  const auto with = [&](u8* address) {
    return error_of([&] {
      ew::transform_reduce(ew::on(target()).scratch(address, 16), x.size(), ew::in(x.data()), sum.data(), ew::add);
    });
  };
  EXPECT_NE(with(scratch.data()).find("scratch has 16 bytes, but this call needs"), std::string::npos);
  EXPECT_NE(with(scratch.data() + 4).find("aligned to 16 bytes"), std::string::npos);
  EXPECT_EQ(sum.read()[0], -1);
}

TEST(Streams, TheDefaultOneHasItsUsualSpellings) {
  const buffer<int> x(std::vector(100, 0));
  ew::transform(0, 100, ew::in(x.data(), 1), ew::out(x.data()), ew::add);
  ew::transform(nullptr, 100, ew::in(x.data(), 1), ew::out(x.data()), ew::add);
  ew::transform(cudaStreamPerThread, 100, ew::in(x.data(), 1), ew::out(x.data()), ew::add);
  EXPECT_EQ(x.read(), std::vector(100, 3));
}

}  // namespace
}  // namespace test
