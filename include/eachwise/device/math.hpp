// Every built-in function object. g++, nvcc and NVRTC all compile this one definition.
#pragma once

#include "math/arithmetic.hpp"
#include "math/comparison.hpp"
#include "math/elementary.hpp"
#include "math/pack_operators.hpp"
