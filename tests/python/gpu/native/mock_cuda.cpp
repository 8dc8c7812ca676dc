// Stands in for the driver and for NVRTC, on a machine with the cards that MOCK_CARDS lists. It runs no kernel, and
// refuses what CUDA's documentation says that the real ones refuse.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr std::array nvrtc_archs{50, 70, 75, 80, 86, 89, 90, 100, 101, 120};  // some of 12.8's

const std::vector<int> cards = [] {
  std::istringstream listed(std::getenv("MOCK_CARDS"));  // NOLINT(concurrency-mt-unsafe)
  std::vector<int> archs;
  for (int arch = 0; listed >> arch;) archs.push_back(arch);
  return archs;
}();

int most_shared_bytes(int arch) {
  return (arch < 80 ? 64 : arch == 80 ? 163 : arch < 90 || arch >= 120 ? 99 : 227) << 10;
}

struct kernel;
struct function {
  kernel* of;
  int device;
};
struct kernel {
  int arch;
  std::array<function, 16> functions;
  std::array<std::atomic<int>, 16> shared_bytes;
};

std::array<char, 16> contexts;
thread_local char* current = nullptr;
thread_local const char* complaint = "no complaint";

int refuse(const char* why) {
  complaint = why;
  return 1;
}

/// Of the mock NVRTC's cubin, or a real one's: that is in a byte of the ELF flags, which depends on the ABI version.
int arch_of(const char* cubin) {
  if (cubin[0] != '\x7f') return std::atoi(cubin);
  return static_cast<unsigned char>(cubin[cubin[8] < 8 ? 48 : 49]);
}

struct launch_attribute {
  int id;
  alignas(8) int value[16];
};

struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  const launch_attribute* attributes;
  unsigned attribute_count;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuDriverGetVersion(int* version) { return *version = 99000, 0; }
int cuGetErrorString(int /*status*/, const char** text) { return *text = complaint, 0; }
int cuDeviceGetCount(int* count) { return *count = static_cast<int>(cards.size()), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuCtxGetCurrent(char** context) { return *context = current, 0; }
int cuCtxSetCurrent(char* context) { return current = context, 0; }
int cuDevicePrimaryCtxRetain(char** context, int device) { return *context = &contexts.at(device), 0; }
int cuLibraryGetKernel(kernel** found, kernel* library, const char* /*name*/) { return *found = library, 0; }
int cuKernelGetAttribute(int* value, int /*which*/, kernel* /*code*/, int /*device*/) { return *value = 32, 0; }

int cuDeviceGetAttribute(int* value, int which, int device) {
  const int arch = cards.at(device);
  *value = which == 75 ? arch / 10 : which == 76 ? arch % 10 : which == 97 ? most_shared_bytes(arch) : 64;
  if (which == 36 || which == 37) *value = which == 36 ? 2'000'000 : 4096;  // the memory's clock and width
  return 0;
}

int cuLibraryLoadData(kernel** library, const char* cubin) {
  *library = new kernel{arch_of(cubin), {}, {}};
  for (int device = 0; device < 16; ++device) (*library)->functions[device] = {*library, device};
  return 0;
}

int cuKernelGetFunction(function** found, kernel* code) {
  if (current == nullptr) return refuse("there is no current context");
  const int arch = cards.at(current - contexts.data());
  if (code->arch > arch || code->arch / 10 != arch / 10 || (code->arch == 101) != (arch == 101))
    return refuse("the cubin is for another card");
  *found = &code->functions.at(current - contexts.data());
  return 0;
}

int cuKernelSetAttribute(int which, int value, kernel* code, int device) {
  if (which != 8) return 0;
  if (value > most_shared_bytes(cards.at(device))) return refuse("the card has less shared memory");
  code->shared_bytes.at(device) = value;
  return 0;
}

/// The stream is a counter of its launches.
int cuLaunchKernelEx(const launch_config* config, function* code) {
  if (current != &contexts.at(code->device)) return refuse("the function is of another context");
  if (config->grid[0] == 0 || config->block[0] == 0 || config->block[0] > 1024) return refuse("the shape is invalid");
  if (static_cast<int>(config->shared_bytes) > std::max(48 << 10, code->of->shared_bytes.at(code->device).load()))
    return refuse("the shared memory was not reserved on this device");
  for (unsigned k = 0; k < config->attribute_count; ++k) {
    if (config->attributes[k].id == 6 && config->attributes[k].value[0] != 0 && code->of->arch < 90)
      return refuse("the kernel cannot wait for the one before it");
  }
  ++*static_cast<long*>(config->stream);
  return 0;
}

// A program is the number of its architecture, and so is its cubin.
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 8, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = nvrtc_archs.size(), 0; }
int nvrtcGetSupportedArchs(int* archs) { return std::ranges::copy(nvrtc_archs, archs), 0; }
int nvrtcCreateProgram(std::string** program) { return *program = new std::string, 0; }
int nvrtcDestroyProgram(std::string** program) { return delete *program, 0; }
int nvrtcGetLoweredName(std::string* /*program*/, const char* name, const char** lowered) { return *lowered = name, 0; }
int nvrtcGetCUBINSize(std::string* program, std::size_t* size) { return *size = program->size() + 1, 0; }
int nvrtcGetCUBIN(std::string* program, char* cubin) {
  return std::memcpy(cubin, program->data(), program->size() + 1), 0;
}

int nvrtcCompileProgram(std::string* program, int count, const char* const* options) {
  int arch = 0;
  for (int k = 0; k < count; ++k) std::sscanf(options[k], "--gpu-architecture=sm_%d", &arch);
  *program = std::to_string(arch);
  return std::ranges::count(nvrtc_archs, arch) == 1 ? 0 : 5;
}
}
// NOLINTEND(readability-identifier-naming)
