#include "driver.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "shared_library.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr const char* install_advice =
    "eachwise: the NVIDIA driver is missing or too old: install version 530 or later (CUDA 12.1)";

// The parts of cuda.h that are used, so that building the library needs no toolkit.
enum : int {
  multiprocessor_count = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes_opt_in = 97,
  kernel_registers = 4,
  kernel_shared_bytes = 8,
  programmatic_stream_serialization = 6,
  relaxed_capture = 2,
};

struct launch_attribute {
  int id;
  alignas(8) int value[16];
};

struct launch_config {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  const launch_attribute* attributes;
  unsigned attribute_count;
};

shared_library open_driver() {
  void* handle = dlopen("libcuda.so.1", RTLD_NOW);
  if (handle == nullptr) fail(install_advice);
  return {handle, install_advice};
}

struct driver_api {
  shared_library library = open_driver();
  int (*init)(unsigned) = library["cuInit"];
  int (*version)(int*) = library["cuDriverGetVersion"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*device_count)(int*) = library["cuDeviceGetCount"];
  int (*device_at)(int*, int) = library["cuDeviceGet"];
  int (*attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  int (*current_context)(void**) = library["cuCtxGetCurrent"];
  int (*set_context)(void*) = library["cuCtxSetCurrent"];
  int (*primary_context)(void**, int) = library["cuDevicePrimaryCtxRetain"];
  int (*exchange_capture_mode)(int*) = library["cuThreadExchangeStreamCaptureMode"];
  int (*load_library)(void**, const void*, void*, void*, unsigned, void*, void*,
                      unsigned) = library["cuLibraryLoadData"];
  int (*find_kernel)(void**, void*, const char*) = library["cuLibraryGetKernel"];
  int (*find_function)(void**, void*) = library["cuKernelGetFunction"];
  int (*get_kernel_attribute)(int*, int, void*, int) = library["cuKernelGetAttribute"];
  int (*set_kernel_attribute)(int, int, void*, int) = library["cuKernelSetAttribute"];
  int (*launch)(const launch_config*, void*, const void**, void**) = library["cuLaunchKernelEx"];
  int supported = 0;  ///< the version of CUDA
  std::vector<int> devices;
  std::vector<card> cards;

  void check(int status, const char* action) const {
    if (status == 0) return;
    const char* text = nullptr;
    error_string(status, &text);
    fail("eachwise: could not ", action, ": ", text == nullptr ? "unknown CUDA error" : text);
  }

  driver_api() {
    if (version(&supported) != 0 || supported < 12010) fail(install_advice);
    if (supported / 1000 < nvrtc_version() / 1000) {
      fail("eachwise: the NVIDIA driver is too old for this NVRTC: install one that supports CUDA ",
           nvrtc_version() / 1000);
    }
    check(init(0), "start the CUDA driver");
    int count = 0;
    check(device_count(&count), "count the GPUs");
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      int device = 0;
      check(device_at(&device, ordinal), "find a GPU");
      const auto ask = [&](int which) {
        int value = 0;
        check(attribute(&value, which, device), "query a GPU");
        return value;
      };
      devices.push_back(device);
      cards.push_back({10 * ask(capability_major) + ask(capability_minor), ask(multiprocessor_count),
                       ask(shared_bytes_opt_in),
                       static_cast<int>(i64{ask(memory_clock_khz)} * ask(memory_bus_bits) / 4'000'000)});
    }
  }
};

const driver_api& api() {
  static const auto* const only = new driver_api;
  return *only;
}

/// Loading involves no stream, and must not invalidate a capture in progress.
class relaxed_capture_mode {
 public:
  relaxed_capture_mode() { exchange_(&mode_); }
  relaxed_capture_mode(const relaxed_capture_mode&) = delete;
  relaxed_capture_mode& operator=(const relaxed_capture_mode&) = delete;
  ~relaxed_capture_mode() { exchange_(&mode_); }

 private:
  int (*exchange_)(int*) = api().exchange_capture_mode;
  int mode_ = relaxed_capture;
};

constexpr int remembered_devices = 32;

/// The context that PyTorch works in. It is retained for good.
void* primary_context(int device) {
  static std::atomic<void*> known[remembered_devices];
  void* context = device < remembered_devices ? known[device].load() : nullptr;
  if (context != nullptr) return context;
  api().check(api().primary_context(&context, api().devices.at(device)), "find the CUDA context");
  if (device < remembered_devices) known[device] = context;
  return context;
}

}  // namespace

struct loaded_kernel {
  void* handle;  ///< a CUkernel
  std::atomic<void*> functions[remembered_devices]{};
  std::mutex mutex = {};
  std::vector<u32> shared_bytes = {};  ///< by device

  /// The limit only grows, since another thread may be about to launch with more.
  void allow_shared_memory(int device, u32 bytes) {
    const std::scoped_lock lock(mutex);
    shared_bytes.resize(api().devices.size());
    if (bytes <= shared_bytes.at(device)) return;
    const relaxed_capture_mode relaxed;
    api().check(api().set_kernel_attribute(kernel_shared_bytes, static_cast<int>(bytes), handle, api().devices[device]),
                "reserve shared memory");
    shared_bytes[device] = bytes;
  }

  /// What to launch in the current context. Looking the CUfunction up in each launch costs the driver 0.6 us.
  void* launchable(int device) {
    void* context = nullptr;
    api().check(api().current_context(&context), "find the CUDA context");
    // A thread that has not called the CUDA runtime yet has none.
    if (context == nullptr) api().check(api().set_context(context = primary_context(device)), "set the CUDA context");
    if (device >= remembered_devices || context != primary_context(device)) return handle;
    void* function = functions[device];
    if (function == nullptr) {
      const relaxed_capture_mode relaxed;
      api().check(api().find_function(&function, handle), "load a kernel");
      functions[device] = function;
    }
    return function;
  }
};

const card& driver_card(int device) { return api().cards.at(device); }

loaded_kernel* load_kernel(const compiled_kernel& kernel) {
  const relaxed_capture_mode relaxed;
  void* library = nullptr;
  void* handle = nullptr;
  api().check(api().load_library(&library, kernel.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
              "load a kernel");
  api().check(api().find_kernel(&handle, library, kernel.symbol.c_str()), "load a kernel");
  return new loaded_kernel{handle};
}

u32 resident_blocks(int device, loaded_kernel* kernel, u32 threads) {
  int registers = 0;
  api().check(api().get_kernel_attribute(&registers, kernel_registers, kernel->handle, api().devices.at(device)),
              "query a kernel");
  const card& gpu = driver_card(device);
  const u64 resident_threads = std::min<u64>(row_for(gpu.arch).threads_per_sm, (1 << 16) / round_up(registers, 8));
  return static_cast<u32>(resident_threads / threads);
}

void launch_on(int device, void* stream, loaded_kernel* kernel, const grid& shape, const void* first,
               const void* second) {
  const driver_api& cuda = api();
  void* const function = kernel->launchable(device);
  if (shape.shared_bytes != 0) kernel->allow_shared_memory(device, shape.shared_bytes);
  const launch_attribute dependent{programmatic_stream_serialization, {1}};
  const unsigned attributes = shape.dependent && cuda.supported >= first_driver_for_dependent_launch ? 1 : 0;
  const launch_config config{{shape.blocks, 1, 1}, {shape.threads / shape.rows, shape.rows, 1},
                             shape.shared_bytes,   stream,
                             &dependent,           attributes};
  const void* arguments[] = {first, second};
  cuda.check(cuda.launch(&config, function, arguments, nullptr), "launch a kernel");
}

}  // namespace eachwise::detail::engine
