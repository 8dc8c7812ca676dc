#include <cmath>

#include "check.cuh"
#include "device_memory.hpp"

namespace bench {
namespace {

struct same_bits {
  __device__ auto operator()(auto x) const { return x; }
};

void add_output_checksum(const call& c, std::size_t item, int element_bytes, checksum* total) {
  const auto as = [&]<class T>(T) {
    checksum_kernel<<<check_blocks(c.sizes[item]), check_threads, 0, c.stream>>>(
        total, c.sizes[item], same_bits{}, static_cast<const T*>(c.addresses.back()[item]));
  };
  if (element_bytes == 1) as(std::uint8_t{});
  if (element_bytes == 2) as(std::uint16_t{});
  if (element_bytes == 4) as(std::uint32_t{});
  if (element_bytes == 8) as(std::uint64_t{});
}

struct moments {
  double sum, squares;
  checksum largest;  ///< the bits of the largest value plus 1024, which order as the values do
};

__global__ void moments_kernel(moments* total, long long n, scalar kind, const void* data) {
  double sum = 0;
  double squares = 0;
  double largest = 0;
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const double x = kind == scalar::f16    ? static_cast<float>(static_cast<const f16*>(data)[i])
                     : kind == scalar::bf16 ? static_cast<float>(static_cast<const bf16*>(data)[i])
                                            : static_cast<const float*>(data)[i];
    sum += x;
    squares += x * x;
    largest = fmax(largest, x + 1024);
  }
  atomicAdd(&total->sum, sum);
  atomicAdd(&total->squares, squares);
  atomicMax(&total->largest, static_cast<checksum>(__double_as_longlong(largest)));
}

template <class T>
std::vector<T> to_host(const call& c, const void* address, std::size_t count) {
  std::vector<T> copy(count);
  check_cuda(cudaMemcpyAsync(copy.data(), address, count * sizeof(T), cudaMemcpyDeviceToHost, c.stream));
  check_cuda(cudaStreamSynchronize(c.stream));
  return copy;
}

/// Zeroed memory for a check's totals.
template <class T>
T* totals(const call& c, std::size_t count) {
  static const device_memory memory(scratch_bytes);
  check_cuda(cudaMemsetAsync(memory.address(), 0, count * sizeof(T), c.stream));
  return reinterpret_cast<T*>(memory.address());
}

}  // namespace

checker check_by_checksum(const row& described, reference expected) {
  const int bytes = described.arrays.back().element_bytes;
  const bool poison = described.output == writes::new_array;
  return [=](const call& c, const runner& run) {
    checksum* const sums = totals<checksum>(c, 2);
    for (std::size_t item = 0; item < c.sizes.size(); ++item) {
      if (poison) check_cuda(cudaMemsetAsync(c.addresses.back()[item], 0xA5, c.sizes[item] * bytes, c.stream));
      expected(c, item, sums);
    }
    run(c);
    for (std::size_t item = 0; item < c.sizes.size(); ++item) add_output_checksum(c, item, bytes, sums + 1);
    const auto found = to_host<checksum>(c, sums, 2);
    return found[0] == found[1];
  };
}

checker check_reduction(scalar kind, reduction which) {
  return [=](const call& c, const runner& run) {
    const std::size_t items = c.sizes.size();
    moments* const exact = totals<moments>(c, items);
    for (std::size_t item = 0; item < items; ++item) {
      moments_kernel<<<check_blocks(c.sizes[item]), check_threads, 0, c.stream>>>(exact + item, c.sizes[item], kind,
                                                                                  c.addresses[0][item]);
    }
    check_cuda(cudaMemsetAsync(c.addresses[1][0], 0xFF, items * sizeof(float), c.stream));
    run(c);
    const auto found = to_host<float>(c, c.addresses[1][0], items);
    const auto expected = to_host<moments>(c, exact, items);
    for (std::size_t item = 0; item < items; ++item) {
      const auto [sum, squares, largest] = expected[item];
      const double norm = std::sqrt(squares);
      const double wanted = which == reduction::sum    ? sum
                            : which == reduction::norm ? norm
                                                       : __builtin_bit_cast(double, largest) - 1024;
      const double tolerance = which == reduction::max ? 1e-9 : 1e-5 * (norm + std::abs(wanted));
      if (!(std::abs(found[item] - wanted) <= tolerance)) return false;
    }
    return true;
  };
}

}  // namespace bench
