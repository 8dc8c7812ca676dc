// Lays a row's operands out in device memory and fills them with random data.
#pragma once

#include "device_memory.hpp"
#include "row.hpp"

namespace bench {

/// The bytes that one call must read and write.
double bytes_moved(const row& described, std::span<const long long> sizes);

/// Sets of operands that together exceed four times the L2 cache, so that no call finds its data there. None if the
/// memory is too small.
std::vector<call> operand_sets(const row& described, std::span<const long long> sizes, const device_memory& memory,
                               std::size_t cache_bytes, cudaStream_t stream);

}  // namespace bench
