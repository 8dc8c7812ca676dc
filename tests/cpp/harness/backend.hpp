// Where a test runs: on the GPU if nvcc compiles it, and on ew::cpu if not.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <eachwise/eachwise.cuh>
#include <memory>
#include <string>
#include <vector>

#if defined(__CUDACC__)
#include <cuda/std/complex>
#include <cuda/std/optional>
#define TEST_FN __host__ __device__
#else
#include <complex>
#include <optional>
#include <tuple>
#define TEST_FN
#endif

namespace ew = eachwise;

namespace test {

using i8 = std::int8_t;
using u8 = std::uint8_t;
using i16 = std::int16_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using i64 = long long;
using u64 = unsigned long long;

#if defined(__CUDACC__)
namespace lib = cuda::std;
using f16 = __half;
using bf16 = __nv_bfloat16;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// A blocking stream, so that copies are ordered against it.
inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  return stream;
}

inline cudaStream_t target() {
  static cudaStream_t stream = new_stream();
  return stream;
}

inline std::shared_ptr<void> allocate(std::size_t bytes) {
  void* address = nullptr;
  check(cudaMalloc(&address, bytes));
  return {address, cudaFree};
}

inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}
#else
namespace lib = std;
using f16 = ew::detail::float16;
using bf16 = ew::detail::bfloat16;

inline auto target() { return ew::cpu; }

inline std::shared_ptr<void> allocate(std::size_t bytes) {
  constexpr std::align_val_t alignment{256};
  return {operator new(bytes, alignment), [](void* address) { operator delete(address, alignment); }};
}

inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}
#endif

/// std::vector<bool> has no bytes to copy.
template <class T>
using host_vector = std::vector<std::conditional_t<std::is_same_v<T, bool>, u8, T>>;

/// Exactly `size` elements in the target's memory, so that a sanitizer sees any access past them.
template <class T>
class buffer {
 public:
  /// Every byte starts as 0xA5, so that an element which is never written shows.
  explicit buffer(std::size_t size) : size_(size), memory_(allocate(size * sizeof(T))) {
    copy_bytes(data(), std::vector<u8>(size * sizeof(T), 0xA5).data(), size * sizeof(T));
  }
  explicit buffer(const host_vector<T>& values) : size_(values.size()), memory_(allocate(size_ * sizeof(T))) {
    copy_bytes(data(), values.data(), size_ * sizeof(T));
  }

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] i64 size() const { return static_cast<i64>(size_); }

  [[nodiscard]] host_vector<T> read() const {
    host_vector<T> values(size_);
    copy_bytes(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  std::size_t size_;
  std::shared_ptr<void> memory_;
};

template <class F>
auto generate(i64 n, const F& f) {
  host_vector<decltype(f(n))> values(n);
  for (i64 i = 0; i < n; ++i) values[i] = f(i);
  return values;
}

/// f of the inputs' elements, computed by ew::transform.
template <class Out, class F, class First, class... Rest>
host_vector<Out> transformed(F f, const std::vector<First>& first, const std::vector<Rest>&... rest) {
  const buffer<Out> out(first.size());
  ew::transform(target(), out.size(), ew::in(buffer<First>(first).data(), buffer<Rest>(rest).data()...),
                ew::out(out.data()), f);
  return out.read();
}

/// The message of the ew::error that the call throws.
template <class Call>
std::string error_of(const Call& call) {
  try {
    call();
  } catch (const ew::error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace test
