// CUDA's number types are described in the header below. This path stays for programs that include it.
#pragma once

#include "device/types/number.hpp"
