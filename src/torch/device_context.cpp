#include "device_context.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>

#include "backend.hpp"

namespace eachwise::detail::binding {

device_context::device_context(int number)
    : allocator_(number == host ? c10::GetCPUAllocator() : at::detail::getCUDAHooks().getCUDADeviceAllocator()),
      keys_(number == host ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA) {
  device = number;
  if (number == host) return;
  guard_.reset_device(device_of(number));
  stream = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(device_of(number)).native_handle();
}

void* device_context::scratch(std::size_t bytes) {
  // The caching allocator reuses a freed block only for later work on the same stream.
  return lent_.emplace_back(allocator_->allocate(bytes)).get();
}

void device_context::parallel_for(long long count, long long grain,
                                  const std::function<void(long long, long long)>& body) {
  at::parallel_for(0, count, grain, body);
}

at::Tensor device_context::empty(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type) const {
  return at::detail::empty_strided_generic(sizes, strides, allocator_, keys_, type);
}

c10::Storage device_context::storage(std::size_t bytes) const {
  return {c10::Storage::use_byte_size_t{}, static_cast<int64_t>(bytes), allocator_, true};
}

at::Tensor device_context::view(const c10::Storage& storage, c10::ScalarType type, std::size_t offset,
                                c10::IntArrayRef sizes) const {
  auto impl = c10::make_intrusive<c10::TensorImpl>(c10::Storage(storage), keys_, c10::scalarTypeToTypeMeta(type));
  impl->set_sizes_contiguous(sizes);
  impl->set_storage_offset(static_cast<i64>(offset));
  return at::Tensor(std::move(impl));
}

bool& cuda_is_nvidia() {
  static bool only = true;
  return only;
}

bool is_supported(c10::Device device) {
  return device.is_cpu() || (device.is_cuda() && cuda_is_nvidia() && engine::supports_gpu(device.index()));
}

}  // namespace eachwise::detail::binding
