// `on`, and what the calls need from the CUDA runtime: the card's limits, scratch memory and launches.
#pragma once

#include <cuda_runtime.h>

#include <atomic>

#include "plan/schedule.hpp"

namespace eachwise {
namespace detail {

/// In place of a policy: the call picks one for the card and the size.
struct default_policy {};

/// Where and how a call runs. Only a call with a policy of its own compiles every variant of the kernel.
template <class Policy>
struct gpu_target {
  cudaStream_t stream;
  Policy chosen;
  void* memory;
  std::size_t memory_bytes;

  [[nodiscard]] gpu_target<policy> with(const policy& p) const { return {stream, p, memory, memory_bytes}; }

  /// Device memory, aligned to 16 bytes, that the call may overwrite; in place of a stream-ordered allocation.
  [[nodiscard]] gpu_target scratch(void* address, std::size_t bytes) const {
    if (address == nullptr || reinterpret_cast<u64>(address) % 16 != 0) {
      fail("scratch: the address must be non-null and aligned to 16 bytes");
    }
    return {stream, chosen, address, bytes};
  }
};

/// Such as `cuda::stream_ref`.
template <class T>
concept stream_wrapper = same<decltype(some<const T&>().get()), cudaStream_t>;

/// Remembers a non-zero 64-bit value for each device, found at its first use. Threads that race find the same one.
class per_device {
 public:
  template <class Find>
  u64 get(int device, const Find& find) {
    if (device >= remembered) return find();
    u64 value = words_[device].load(std::memory_order_acquire);
    if (u64 none = 0; value == 0 && !words_[device].compare_exchange_strong(none, value = find())) value = none;
    return value;
  }

 private:
  static constexpr int remembered = 32;
  std::atomic<u64> words_[remembered]{};
};

/// The only state that the files of a program or library share, since a pool for each would hold that much more memory.
[[gnu::visibility("hidden")]] inline per_device scratch_pools;

// All that calls the CUDA runtime or leads to a kernel is private to each file, up to the public calls. Files differ in
// their architectures, math options, default stream and copy of the runtime, and a linker would keep one version.
namespace {  // NOLINT(*-in-header)

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so the caller's next check should not find it again
  if (status == cudaErrorInsufficientDriver) {
    fail("eachwise: the NVIDIA driver is missing or too old: install one that supports CUDA ", CUDART_VERSION / 1000);
  }
  fail("eachwise: could not ", action, ": ", cudaGetErrorString(status));
}

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current GPU");
  return device;
}

inline card card_of(int device) {
  static per_device cards;
  const u64 word = cards.get(device, [device] {
    const auto ask = [device](cudaDeviceAttr attribute) {
      int value = 0;
      check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "query the GPU");
      return static_cast<u64>(value);
    };
    const u64 bandwidth = ask(cudaDevAttrMemoryClockRate) * ask(cudaDevAttrGlobalMemoryBusWidth) / 4'000'000;
    return (10 * ask(cudaDevAttrComputeCapabilityMajor) + ask(cudaDevAttrComputeCapabilityMinor)) |
           (ask(cudaDevAttrMultiProcessorCount) << 16) | (ask(cudaDevAttrMaxSharedMemoryPerBlockOptin) / 1024 << 32) |
           (bandwidth << 48);
  });
  const auto field = [word](int i) -> int { return static_cast<u16>(word >> (16 * i)); };
  return {field(0), field(1), field(2) * 1024, field(3)};
}

inline cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "load the kernel");
  return attributes;
}

/// The default pool gives its memory back at each synchronization, which makes the next allocation slow. This one keeps
/// it.
inline cudaMemPool_t scratch_pool(int device) {
  return reinterpret_cast<cudaMemPool_t>(scratch_pools.get(device, [device] {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    cudaMemPool_t pool = nullptr;
    u64 keep_all = ~u64{0};
    // Creating a pool involves no stream, yet would otherwise invalidate a capture in progress.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaError_t status = cudaMemPoolCreate(&pool, &properties);
    if (status == cudaSuccess) status = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all);
    cudaThreadExchangeStreamCaptureMode(&mode);
    check_cuda(status, "create a memory pool (pass memory of your own with ew::on(stream).scratch)");
    return reinterpret_cast<u64>(pool);
  }));
}

/// The caller's memory, or a stream-ordered allocation that is freed behind the call's kernels.
class scratch_memory {
 public:
  template <class Policy>
  scratch_memory(const gpu_target<Policy>& target, int device, std::size_t bytes)
      : stream_(target.stream), address_(target.memory) {
    if (address_ != nullptr && target.memory_bytes < bytes) {
      fail("eachwise: scratch has ", target.memory_bytes, " bytes, but this call needs ", bytes,
           "; see ew::scratch_bytes");
    }
    if (address_ != nullptr || bytes == 0) return;
    check_cuda(cudaMallocFromPoolAsync(&address_, bytes, scratch_pool(device), stream_), "allocate scratch memory");
    owned_ = true;
  }
  scratch_memory(const scratch_memory&) = delete;
  scratch_memory& operator=(const scratch_memory&) = delete;
  ~scratch_memory() {
    if (owned_) cudaFreeAsync(address_, stream_);
  }

  [[nodiscard]] void* address() const { return address_; }

 private:
  cudaStream_t stream_;
  void* address_;
  bool owned_ = false;
};

inline void launch_kernel(const void* kernel, cudaStream_t stream, u32 blocks, u32 threads, u32 shared_bytes,
                          bool dependent, const void* first_argument, const void* second_argument, u32 rows = 1) {
  if (shared_bytes != 0) {
    check_cuda(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes)),
        "reserve shared memory");
  }
  static const int driver = [] {
    int version = 0;
    check_cuda(cudaDriverGetVersion(&version), "query the driver");
    return version;
  }();
  const unsigned attributes = dependent && driver >= first_driver_for_dependent_launch ? 1 : 0;
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads / rows, rows), shared_bytes, stream, &attribute,
                                  attributes};
  void* arguments[] = {const_cast<void*>(first_argument), const_cast<void*>(second_argument)};
  check_cuda(cudaLaunchKernelExC(&config, kernel, arguments), "launch the kernel");
}

}  // namespace
}  // namespace detail

/// A stream, to which `.with(policy)` and `.scratch(address, bytes)` can be chained.
inline detail::gpu_target<detail::default_policy> on(cudaStream_t stream) { return {stream, {}, nullptr, 0}; }

template <detail::stream_wrapper Stream>
detail::gpu_target<detail::default_policy> on(const Stream& stream) {
  return on(stream.get());
}

/// Scratch memory that is enough for any call on this many items, unless it has a shape. `accumulator_bytes` is the sum
/// over its reductions; a built-in reducer takes 24 at most.
constexpr std::size_t scratch_bytes(std::size_t items = 1, std::size_t accumulator_bytes = 24) {
  const std::size_t partials = (detail::most_partials + items) * accumulator_bytes + 8 * items + 256;
  return partials > sizeof(detail::lookup_table) ? partials : sizeof(detail::lookup_table);
}

}  // namespace eachwise
