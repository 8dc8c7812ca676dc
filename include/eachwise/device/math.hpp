// Every built-in function object. g++, nvcc and NVRTC all compile this one definition.
#pragma once

#include "arithmetic.hpp"
#include "comparison.hpp"
#include "elementary.hpp"
#include "pack_operators.hpp"
