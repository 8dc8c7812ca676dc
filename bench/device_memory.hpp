#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace bench {

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class device_memory {
 public:
  explicit device_memory(std::size_t bytes) : bytes_(bytes) { check_cuda(cudaMalloc(&address_, bytes)); }
  device_memory(const device_memory&) = delete;
  device_memory& operator=(const device_memory&) = delete;
  ~device_memory() { cudaFree(address_); }

  [[nodiscard]] char* address() const { return static_cast<char*>(address_); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  void* address_ = nullptr;
  std::size_t bytes_;
};

}  // namespace bench
