// Sizes past 2^31 and 2^32. Plain kernels check the results.
#include "harness/reference.hpp"

namespace test {
namespace {

__global__ void count_wrong_bytes(const u8* bytes, i64 n, int added, u64* wrong) {
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    if (bytes[i] != static_cast<u8>(scramble(i) + added)) atomicAdd(wrong, 1);
  }
}

struct add_scrambled_index {
  __device__ u32 operator()(u8 x, i64 i) const { return x + scramble(i); }
};

class Large : public testing::Test {
 protected:
  static constexpr i64 n = (1LL << 32) + 1001;

  void SetUp() override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    if (free < n + (1 << 28)) GTEST_SKIP() << "needs 4.3 GiB of free GPU memory";
    memory = allocate(n + 1);
    check(cudaMemset(memory.get(), 0, n + 1));
  }

  std::shared_ptr<void> memory;
};

TEST_F(Large, EveryByteIsWrittenOnce) {
  u8* const bytes = static_cast<u8*>(memory.get()) + 1;
  const buffer<u64> wrong(std::vector<u64>{0});
  ew::transform(target(), n, ew::in(bytes, ew::index), ew::out(bytes), add_scrambled_index{});
  count_wrong_bytes<<<1024, 256>>>(bytes, n, 0, wrong.data());
  EXPECT_EQ(wrong.read()[0], 0U);

  const std::vector<u8*> parts{bytes, bytes + 500};
  ew::transform_each(target(), std::vector<i64>{500, n - 500}, ew::in(parts, 3), ew::out(parts), ew::add);
  count_wrong_bytes<<<1024, 256>>>(bytes, n, 3, wrong.data());
  EXPECT_EQ(wrong.read()[0], 0U);
}

TEST_F(Large, ReductionsSeeEveryElement) {
  auto* const halves = static_cast<f16*>(memory.get());
  constexpr i64 last = 1LL << 31;
  const f16 three = nearest<f16>(3);
  copy_bytes(halves + last, &three, sizeof three);
  const buffer<float> norm(1);
  ew::transform_reduce(target(), last + 1, ew::in(halves), norm.data(), ew::norm(2));
  EXPECT_EQ(norm.read()[0], 3);

  check(cudaMemset(memory.get(), 1, n));
  const buffer<i64> count(1);
  ew::transform_reduce(target(), n, ew::in(static_cast<u8*>(memory.get())), count.data(), ew::add);
  EXPECT_EQ(count.read()[0], n);
}

}  // namespace
}  // namespace test
