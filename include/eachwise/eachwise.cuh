// eachwise: elementwise functions and reductions, over one array or lists of them, at the speed of memory.
#pragma once

#include "device/types/language.hpp"

#if __cplusplus > 201703L  // or else the header above has given the only error
#include "device/math/stochastic.hpp"
#include "reduce.cuh"

#if defined(__CUDACC__)
#include "device/fragment.hpp"

// eachwise itself needs none of these, and they take a fifth of a small file's compile time.
#if !defined(EACHWISE_NO_CONVENIENCE_INCLUDES)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda/std/tuple>
#endif
#endif
#endif
