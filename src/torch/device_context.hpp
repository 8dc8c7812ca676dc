// Lends the engine a device with PyTorch's current stream, its allocator and its thread pool.
#pragma once

#include <ATen/core/TensorBody.h>
#include <c10/core/DeviceGuard.h>

#include "context.hpp"

namespace eachwise::detail::binding {

/// Makes the device current for as long as it lives.
class device_context final : public engine::context {
 public:
  explicit device_context(int number);

  void* scratch(std::size_t bytes) override;
  void parallel_for(long long count, long long grain, const std::function<void(long long, long long)>& body) override;

  /// Lets the scratch memory outlive this.
  void move_scratch_to(c10::SmallVectorImpl<c10::DataPtr>& keeper) {
    for (c10::DataPtr& each : lent_) keeper.push_back(std::move(each));
  }

  [[nodiscard]] at::Tensor empty(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type) const;

  [[nodiscard]] c10::Storage storage(std::size_t bytes) const;

  [[nodiscard]] at::Tensor view(const c10::Storage& storage, c10::ScalarType type, std::size_t offset,
                                c10::IntArrayRef sizes) const;

 private:
  c10::OptionalDeviceGuard guard_;
  c10::Allocator* allocator_;
  c10::DispatchKeySet keys_;
  std::vector<c10::DataPtr> lent_;
};

inline int device_number(c10::Device device) { return device.is_cuda() ? device.index() : engine::context::host; }
inline c10::Device device_of(int number) {
  return number == engine::context::host ? c10::Device(c10::kCPU)
                                         : c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(number));
}

/// Whether the engine runs on this device.
bool is_supported(c10::Device device);

/// False for builds of PyTorch whose "cuda" devices are not NVIDIA's.
bool& cuda_is_nvidia();

}  // namespace eachwise::detail::binding
