// The tests of ew::transform and of the functions, with every call that can sent to CUDA Tile.
#define EACHWISE_DETAIL_FORCE_TILE
#include "harness/backend.hpp"

#define OPT_IN(functor) \
  namespace test {      \
  namespace {           \
  struct functor;       \
  }                     \
  }                     \
  template <>           \
  struct ew::cuda_tile<test::functor> {};
OPT_IN(extremes)
OPT_IN(halve_if_positive)
#undef OPT_IN

// NOLINTBEGIN(bugprone-suspicious-include)
#include "calls/transform_test.cpp"
#include "kernels/alignment_test.cpp"
#include "math/arithmetic_test.cpp"
#include "math/elementary_test.cpp"
#include "types/number_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
