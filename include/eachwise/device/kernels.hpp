// The kernels. C++ callers instantiate them with their own functors, and the JIT with generated ones.
#pragma once

#include "kernels/item_kernel.hpp"
#include "kernels/tile_kernel.hpp"
#include "operands/norm.hpp"
