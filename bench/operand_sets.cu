#include "check.cuh"
#include "operand_sets.hpp"

namespace bench {
namespace {

template <class T>
__global__ void random_kernel(T* data, std::size_t n, distribution values, checksum seed) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const checksum bits = mix(seed + 0x9E3779B97F4A7C15ULL * i);
    if constexpr (std::is_same_v<T, checksum>) {
      data[i] = bits;
    } else {
      const float value = values.low + (values.high - values.low) * ((bits >> 40) * 0x1p-24F);
      data[i] = static_cast<T>((bits & 0xFFFFFF) * 0x1p-24F < values.nans ? __int_as_float(0x7FFFFFFF) : value);
    }
  }
}

void fill(const array& described, char* address, std::size_t bytes, checksum seed, cudaStream_t stream) {
  const auto as = [&]<class T>(T) {
    random_kernel<<<2048, 256, 0, stream>>>(reinterpret_cast<T*>(address), bytes / sizeof(T), described.values, seed);
  };
  if (described.kind == scalar::bits) as(checksum{});
  if (described.kind == scalar::f16) as(f16{});
  if (described.kind == scalar::bf16) as(bf16{});
  if (described.kind == scalar::f32) as(float{});
  if (described.kind == scalar::f64) as(double{});
  if (described.kind == scalar::i64) as(0LL);
}

/// The offset of each item, and then the end. Tensors start at multiples of 512 bytes, as PyTorch's do; views follow
/// one another in a flat buffer.
std::vector<std::size_t> offsets_of(const array& described, std::span<const long long> sizes, bool views) {
  const auto aligned = [](std::size_t bytes) { return (bytes + 511) / 512 * 512; };
  const std::size_t element = described.element_bytes;
  std::vector<std::size_t> offsets;
  std::size_t end = 0;
  for (const long long size : sizes) {
    offsets.push_back(views && end != 0 ? end : aligned(end) + described.offset * element);
    end = offsets.back() + size * element;
  }
  offsets.push_back(aligned(end + element));  // the last element has a neighbour too
  return offsets;
}

}  // namespace

double bytes_moved(const row& described, std::span<const long long> sizes) {
  double elements = 0;
  for (const long long size : sizes) elements += static_cast<double>(size);
  int bytes = described.output == writes::one_value ? -described.arrays.back().element_bytes : 0;
  for (const array& each : described.arrays) bytes += each.neighbour ? 0 : each.element_bytes;
  return elements * bytes;
}

std::vector<call> operand_sets(const row& described, std::span<const long long> sizes, const device_memory& memory,
                               std::size_t cache_bytes, cudaStream_t stream) {
  const std::size_t output = described.arrays.size() - 1;
  const double rewritten =
      described.output == writes::first_input ? bytes_moved({"", {described.arrays[0]}}, sizes) : 0;
  const auto count = static_cast<std::size_t>(4.0 * cache_bytes / (bytes_moved(described, sizes) - rewritten)) + 1;
  std::vector<call> sets(count, {stream, sizes, std::vector<std::vector<void*>>(output + 1), memory.address()});

  std::size_t used = 2 * scratch_bytes;
  for (std::size_t k = 0; k <= output; ++k) {
    const array& each = described.arrays[k];
    if (each.neighbour || (k == output && described.output != writes::new_array)) {
      for (call& set : sets) {
        set.addresses[k] = each.neighbour ? std::vector<void*>{set.pointer<char>(k - 1) + each.element_bytes}
                           : described.output == writes::one_value
                               ? std::vector<void*>{memory.address() + scratch_bytes}
                               : set.addresses[0];
      }
      continue;
    }
    const auto offsets = offsets_of(each, sizes, described.sizes == scope::list_views);
    if (used + count * offsets.back() > memory.bytes()) return {};
    if (k != output) fill(each, memory.address() + used, count * offsets.back(), mix(k + 1), stream);
    for (call& set : sets) {
      for (std::size_t i = 0; i < sizes.size(); ++i) set.addresses[k].push_back(memory.address() + used + offsets[i]);
      used += offsets.back();
    }
  }
  return sets;
}

}  // namespace bench
