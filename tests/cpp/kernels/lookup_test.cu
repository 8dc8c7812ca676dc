// A large call looks a costly 16-bit function up in a table, and must give the bits that a small call computes.
#include "harness/graph.hpp"
#include "harness/reference.hpp"

namespace test {
namespace {

class Lookup : public testing::Test {
 protected:
  static constexpr i64 n = ew::detail::fewest_elements_for_lookup + 77;
  static inline const std::vector<f16> x = generate(n, [](i64 i) { return from_bits<f16>(scramble(i)); });

  void SetUp() override {
    int bytes = 0;
    check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    if (bytes <= 128 << 10) GTEST_SKIP() << "this GPU's shared memory holds no table";
  }

  template <class F>
  static std::vector<f16> computed(F f) {
    const auto results = transformed<f16>(f, every_value<f16>());
    return generate(n, [&](i64 i) { return results[std::bit_cast<u16>(x[i])]; });
  }

  buffer<f16> in{x};
};

TEST_F(Lookup, GivesTheComputedBitsAtAnyAlignment) {
  const auto expected = computed(ew::lgamma);
  for (const int skipped : {0, 3}) {
    const buffer<f16> out(n - skipped);
    const graph call(
        [&] { ew::transform(target(), out.size(), ew::in(in.data() + skipped), ew::out(out.data()), ew::lgamma); });
    EXPECT_EQ(call.count(cudaGraphNodeTypeKernel), 2) << "one fills the table, and one reads it";
    call.replay();
    EXPECT_TRUE(same_bits(out.read(), {expected.begin() + skipped, expected.end()}));
  }
}

struct scaled_lgamma {
  float factor;
  __device__ float operator()(float v) const { return factor * ew::lgamma(v); }
};

TEST_F(Lookup, EachCallHasItsOwnTableAcrossStreamsAndGraphs) {
  const buffer<f16> out[] = {buffer<f16>(n), buffer<f16>(n), buffer<f16>(n)};
  const auto call = [&](cudaStream_t stream, int k) {
    ew::transform(stream, n, ew::in(in.data()), ew::out(out[k].data()), ew::tabulated(scaled_lgamma{1.0F + k}));
  };
  const graph captured([&] { call(target(), 0); });
  const cudaStream_t others[] = {new_stream(), new_stream()};
  for (int round = 0; round < 5; ++round) {
    call(others[0], 1);
    captured.replay();
    call(others[1], 2);
  }
  for (int k = 0; k < 3; ++k) EXPECT_TRUE(same_bits(out[k].read(), computed(ew::tabulated(scaled_lgamma{1.0F + k}))));
  for (cudaStream_t stream : others) check(cudaStreamDestroy(stream));
}

TEST_F(Lookup, UsesTheCallersScratchOrComputesIfItIsTooSmall) {
  const auto expected = computed(ew::lgamma);
  for (const std::size_t bytes : {ew::scratch_bytes(), std::size_t{1024}}) {
    const buffer<u8> scratch(bytes);
    const buffer<f16> out(n);
    const graph call([&] {
      ew::transform(ew::on(target()).scratch(scratch.data(), bytes), n, ew::in(in.data()), ew::out(out.data()),
                    ew::lgamma);
    });
    EXPECT_EQ(call.count(cudaGraphNodeTypeMemAlloc), 0);
    call.replay();
    EXPECT_TRUE(same_bits(out.read(), expected));
  }
}

TEST_F(Lookup, ServesAListOfSeveralLaunches) {
  std::vector<i64> sizes;
  std::vector<f16*> items;
  for (i64 at = 0; at < n; at += sizes.back()) {
    sizes.push_back(std::min<i64>(scramble(at + std::ssize(sizes)) % (n / 2000), n - at));
    items.push_back(in.data() + at);
  }
  ew::transform_each(target(), sizes, ew::in(items), ew::out(items), ew::lgamma);
  EXPECT_TRUE(same_bits(in.read(), computed(ew::lgamma)));
}

}  // namespace
}  // namespace test
