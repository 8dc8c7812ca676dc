// The shifts behind misaligned loads, run on the host: those for 32-byte accesses then need no Blackwell.
#include "harness/reference.hpp"

namespace test {
namespace {

template <class T, int N>
void check_window() {
  using window = ew::detail::window<T, N>;
  const auto values = samples<T>(N + 64);
  const buffer<T> memory(values);
  for (int first = 0; first < 32; ++first) {
    const u32 offset = first * sizeof(T) % window::width;
    const auto elements = window::load(memory.data() + first, offset).elements(offset);
    EXPECT_TRUE(same_bits(generate(N, [&](i64 i) { return elements.get(static_cast<int>(i)); }),
                          {values.begin() + first, values.begin() + first + N}))
        << N << " elements of " << sizeof(T) << " bytes from " << first;
  }
}

TEST(Window, GivesTheElementsAtAnyOffset) {
  check_window<u8, 4>();
  check_window<u8, 16>();
  check_window<u8, 32>();
  check_window<bf16, 4>();
  check_window<bf16, 16>();
  check_window<float, 8>();
  check_window<double, 4>();
  check_window<rgb8, 32>();
  check_window<rgb32, 8>();
}

}  // namespace
}  // namespace test
