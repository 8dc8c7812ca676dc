// Each part must get its own kernels and launches, whichever the linker saw first.
#include <cstdio>

#include "parts.hpp"

int main() {
  const outcome older = old_part();
  const outcome newer = new_part();
  if (!older.has_gpu) {
    std::puts("Skipped: this test needs a GPU.");
    return 77;
  }
  const bool own_math = !older.keeps_subnormals && newer.keeps_subnormals;
  std::printf("right sums: %d and %d of 100; math options %s\n", older.right_sums, newer.right_sums,
              own_math ? "kept" : "mixed up");
  return older.right_sums == 100 && newer.right_sums == 100 && own_math ? 0 : 1;
}
