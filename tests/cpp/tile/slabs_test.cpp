// cuda_tile/slabs.hpp, which needs no nvcc.
#include <eachwise/cuda_tile/slabs.hpp>

#include "harness/reference.hpp"

namespace test {
namespace {

namespace tiled = ew::detail::tiled;

std::optional<tiled::slab_cut> cut_for(i64 size, u64 input, u32 input_bytes, u64 output, u32 output_bytes) {
  const ew::detail::operand operands[] = {{&input, 8, 0, input_bytes}, {&output, 8, 0, output_bytes, 1, true}};
  return tiled::cut_into_slabs({{&size, 1}, operands}, 512);
}

TEST(Slabs, AreAlignedAndLeaveLittleLoose) {
  for (const i64 size : {1, 127, 512, 513, 100'003}) {
    for (u64 in = 0; in < 64; ++in) {
      for (u64 out = 0; out < 64; ++out) {
        // Bytes align every 16 elements and floats every 4.
        const auto cut = cut_for(size, 4096 + in, 1, 8192 + 4 * out, 4);
        ASSERT_EQ(cut.has_value(), in % 4 == out % 4);
        if (!cut) continue;
        const u64 loose = cut->head + size - cut->tail;
        EXPECT_EQ(cut->tail - cut->head, 512 * cut->slabs);
        EXPECT_LE(cut->tail, static_cast<u64>(size));
        EXPECT_LT(loose, 128U + 512U);
        EXPECT_EQ(cut->loose_blocks, (loose + 127) / 128);
        EXPECT_TRUE(cut->slabs == 0 || ((in + cut->head) % 16 == 0 && (out + cut->head) % 4 == 0));
      }
    }
  }
}

TEST(Slabs, StartTheOutputOnACacheLine) {
  EXPECT_EQ(cut_for(9000, 4098, 2, 8194, 2).value_or(tiled::slab_cut{}).head, 63U);
}

TEST(Slabs, AreNotCutWhenOneLaunchCannotCoverThem) {
  EXPECT_FALSE(cut_for(0, 4096, 1, 4096, 1));
  EXPECT_TRUE(cut_for((i64{1} << 40) - 512, 4096, 1, 4096, 1));
  EXPECT_FALSE(cut_for(i64{1} << 40, 4096, 1, 4096, 1));
}

TEST(Slabs, FollowTheBytesInFlightUnlessArithmeticBounds) {
  ew::detail::workload load;
  load.add_array(4, true);
  EXPECT_EQ(tiled::slab_elements(load, tiled::slab_vectors(load, 90)), 1024) << "a fill writes 4 KiB";
  load.add_array(4, false);
  EXPECT_EQ(tiled::slab_elements(load, tiled::slab_vectors(load, 90)), 512);
  EXPECT_EQ(tiled::slab_elements(load, tiled::slab_vectors(load, 100)), 1024);
  load.costly = true;
  EXPECT_EQ(tiled::slab_elements(load, tiled::slab_vectors(load, 100)), 512);
}

TEST(Slabs, HoldWhatABlockOfThePolicyDoes) {
  EXPECT_EQ(tiled::slab_vectors({.threads = 32}), 1);
  EXPECT_EQ(tiled::slab_vectors({.threads = 256, .vectors = 2}), 4);
  EXPECT_EQ(tiled::slab_vectors({.threads = 1024, .vectors = 8}), 8);
}

}  // namespace
}  // namespace test
