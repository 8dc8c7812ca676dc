// eachwise: elementwise functions and reductions, over one array or lists of them, at the speed of memory.
#pragma once

#include "reduce.cuh"
#include "transform.cuh"

#if defined(__CUDACC__)
#include <cuda/std/tuple>

#include "device/fragment.hpp"
#endif
