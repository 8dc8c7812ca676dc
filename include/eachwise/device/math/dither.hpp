// Stochastic rounding to bfloat16. The noise is a function of its arguments, so replicas and resumed runs agree.
// Checkpoints rely on it: a change here changes how a resumed run continues.
#pragma once

#include "../types/half.hpp"

namespace eachwise::detail {

/// Each bit of x flips about half of the result's. The multipliers are those of MurmurHash3's finalizer.
EACHWISE_FN u32 avalanche(u32 x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

/// One of the two bfloat16 values around x, the nearer one more often, so that the mean is x. Different counters, and
/// different streams, give unrelated choices.
EACHWISE_FN bfloat16 dither(float x, i32 counter, i32 stream) {
  const u32 noise = avalanche(static_cast<u32>(counter) + avalanche(static_cast<u32>(stream))) >> 16;
  const u32 bits = x != x ? 0x7FC00000 : bit_cast<u32>(x);  // the noise must not carry out of a NaN
  return bit_cast<bfloat16>(static_cast<u16>((bits + noise) >> 16));
}

}  // namespace eachwise::detail
