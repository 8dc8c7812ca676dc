// `add_transform` for the library that a file in rows/ is being compiled for.
#pragma once

#if defined(BENCH_CUB)
#include "library_cub.cuh"
#else
#include "library_eachwise.cuh"
#endif

namespace ew = eachwise;
