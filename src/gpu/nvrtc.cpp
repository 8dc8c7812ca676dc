#include "nvrtc.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include "settings.hpp"
#include "shared_library.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr const char* install_advice =
    "eachwise: NVRTC 12.6 or later was not found: install a CUDA build of PyTorch, or `pip install nvidia-cuda-nvrtc`";

/// NVRTC opens its built-ins by name, and the wheel of 13.0 does not look in its own folder for them.
void open_builtins_beside(const std::string& path, const shared_library& nvrtc) {
  int (*const version)(int*, int*) = nvrtc["nvrtcVersion"];
  int major = 0;
  int minor = 0;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  if (version(&major, &minor) == 0)
    dlopen(concat(folder, "libnvrtc-builtins.so.", major, ".", minor).c_str(), RTLD_NOW);
}

shared_library open_nvrtc() {
  for (const std::string& path : current_settings().nvrtc_paths) {
    const shared_library found{dlopen(path.c_str(), RTLD_NOW), install_advice};
    if (found.handle == nullptr) continue;
    open_builtins_beside(path, found);
    return found;
  }
  fail(install_advice);
}

/// Declared here, so that building the library needs no toolkit.
struct nvrtc_api {
  using size_getter = int (*)(void* program, std::size_t* size);
  using text_getter = int (*)(void* program, char* text);

  shared_library library = open_nvrtc();
  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*count_archs)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*list_archs)(int*) = library["nvrtcGetSupportedArchs"];
  const char* (*error_string)(int) = library["nvrtcGetErrorString"];
  int (*create)(void**, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void**) = library["nvrtcDestroyProgram"];
  int (*add_name)(void*, const char*) = library["nvrtcAddNameExpression"];
  int (*lowered_name)(void*, const char*, const char**) = library["nvrtcGetLoweredName"];
  int (*compile)(void*, int, const char* const*) = library["nvrtcCompileProgram"];
  size_getter log_size = library["nvrtcGetProgramLogSize"];
  text_getter log = library["nvrtcGetProgramLog"];
  size_getter cubin_size = library["nvrtcGetCUBINSize"];
  text_getter cubin = library["nvrtcGetCUBIN"];
  size_getter ptx_size = library["nvrtcGetPTXSize"];
  text_getter ptx = library["nvrtcGetPTX"];
};

const nvrtc_api& api() {
  static const nvrtc_api only;
  return only;
}

void check(int status) {
  if (status != 0) fail("eachwise: NVRTC failed: ", api().error_string(status));
}

/// In ascending order.
std::vector<int> known_archs() {
  int count = 0;
  check(api().count_archs(&count));
  std::vector<int> archs(count);
  check(api().list_archs(archs.data()));
  return archs;
}

/// The architectures of Jetson and DRIVE, whose code runs on no other card, and which run no other card's.
bool is_embedded(int arch) { return std::ranges::count(std::array{53, 62, 72, 87, 88, 101, 110}, arch) != 0; }

class compilation {
 public:
  compilation(const std::string& source, const std::string& kernel, int arch) {
    std::vector<const char*> texts;
    std::vector<const char*> names;
    for (const embedded_header& header : embedded_headers()) {
      texts.push_back(header.text);
      names.push_back(header.name);
    }
    void* created = nullptr;
    check(api().create(&created, source.c_str(), "eachwise.cu", static_cast<int>(names.size()), texts.data(),
                       names.data()));
    program_.reset(created);
    check(api().add_name(created, kernel.c_str()));

    std::vector<std::string> options = nvrtc_options(arch);
    if (source.find(without_contraction) != std::string::npos) options.emplace_back("--fmad=false");
    std::vector<const char*> arguments;
    arguments.reserve(options.size());
    for (const std::string& option : options) arguments.push_back(option.c_str());
    if (api().compile(created, static_cast<int>(arguments.size()), arguments.data()) != 0) {
      fail("eachwise: NVRTC could not compile a kernel for sm_", arch, ":\n", get(api().log_size, api().log).c_str(),
           "\n", source);
    }
  }

  [[nodiscard]] std::string get(nvrtc_api::size_getter size_of, nvrtc_api::text_getter copy) const {
    std::size_t size = 0;
    check(size_of(program_.get(), &size));
    std::string text(size, '\0');
    check(copy(program_.get(), text.data()));
    return text;
  }

  [[nodiscard]] std::string symbol_of(const std::string& kernel) const {
    const char* name = nullptr;
    check(api().lowered_name(program_.get(), kernel.c_str(), &name));
    return name;
  }

 private:
  struct destroyer {
    void operator()(void* program) const { api().destroy(&program); }
  };
  std::unique_ptr<void, destroyer> program_;
};

}  // namespace

int nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(api().version(&major, &minor));
  const int version = 1000 * major + 10 * minor;
  if (version < 12060) fail(install_advice);
  return version;
}

int nvrtc_target(int arch) {
  static const auto* const known = new std::vector<int>(known_archs());
  int target = 0;
  for (const int each : *known) {
    const bool is_older_relative = each < arch && each / 10 == arch / 10 && !is_embedded(each) && !is_embedded(arch);
    if (each == arch || is_older_relative) target = each;
  }
  return target;
}

std::vector<std::string> nvrtc_options(int arch) {
  const int target = nvrtc_target(arch);
  if (target == 0) {
    fail("eachwise: NVRTC ", nvrtc_version() / 1000, ".", nvrtc_version() % 1000 / 10, " cannot compile for sm_", arch,
         ": install a build of PyTorch for a CUDA version that supports this card");
  }
  std::vector<std::string> options{"--std=c++20", "--device-as-default-execution-space",
                                   concat("--gpu-architecture=sm_", target)};
  // Leaves out the declarations of textures and of the device runtime, which take time to parse.
  options.emplace_back("--minimal");
  // NVRTC would otherwise start the driver, to keep a second copy of each kernel.
  if (nvrtc_version() >= 12090) options.emplace_back("--no-cache");
  return options;
}

compiled_kernel compile(const std::string& source, const std::string& kernel, int arch) {
  const compilation done(source, kernel, arch);
  return {done.symbol_of(kernel), done.get(api().cubin_size, api().cubin)};
}

std::string compile_to_ptx(const std::string& source, const std::string& kernel, int arch) {
  std::string ptx = compilation(source, kernel, arch).get(api().ptx_size, api().ptx);
  ptx.pop_back();  // the terminator
  return ptx;
}

}  // namespace eachwise::detail::engine
