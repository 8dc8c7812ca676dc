// Checks a result against a plain kernel, one element to a thread, that shares no code with the libraries' kernels.
// The two are compared by checksum, so that the largest sizes need no second output.
#pragma once

#include <utility>

#include "elements.cuh"

namespace bench {

using checksum = unsigned long long;

__host__ __device__ inline checksum mix(checksum x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

__device__ inline void add_to_checksum(checksum* total, checksum part) {
  for (int distance = 1; distance < 32; distance *= 2) part += __shfl_xor_sync(~0U, part, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, part);
}

template <class F, class... In>
__global__ void checksum_kernel(checksum* total, long long n, F f, const In*... in) {
  checksum sum = 0;
#pragma unroll 1
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const auto value = f(in[i]...);
    checksum bits = 0;
    memcpy(&bits, &value, sizeof value);
    sum += mix(bits + 0x9E3779B97F4A7C15ULL * i);
  }
  add_to_checksum(total, sum);
}

inline constexpr int check_threads = 256;
inline unsigned check_blocks(long long n) { return n < (1 << 20) ? 16 : 2048; }

/// Adds the checksum of the right results for one item to `total`.
using reference = std::function<void(const call&, std::size_t item, checksum* total)>;
checker check_by_checksum(const row& described, reference expected);

template <class Out, class... In, class F>
checker check_against(const row& described, inputs<In...> /*types*/, F f) {
  return check_by_checksum(described, [f](const call& c, std::size_t item, checksum* total) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      checksum_kernel<on_elements<Out, F>, In...><<<check_blocks(c.sizes[item]), check_threads, 0, c.stream>>>(
          total, c.sizes[item], {f}, c.pointer<In>(I, item)...);
    }(std::index_sequence_for<In...>{});
  });
}

enum class reduction { sum, max, norm };
/// Compares the float that each item reduces to with the same reduction in double.
checker check_reduction(scalar kind, reduction which);

}  // namespace bench
