// Compiles generated source against the embedded device headers.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace eachwise::detail::engine {

struct embedded_header {
  const char* name;
  const char* text;
};

/// The build writes these two, from include/eachwise/device.
std::span<const embedded_header> embedded_headers();
const char* embedded_headers_digest();

struct compiled_kernel {
  std::string symbol;
  std::string cubin;
};

/// 13000 for CUDA 13.0, as the driver counts.
int nvrtc_version();

/// What to compile for, or 0 if this NVRTC has no code for the card. A card may be newer than NVRTC, as sm_103 and
/// sm_121 are than 12.8, and then runs the code of an earlier card of its major version.
int nvrtc_target(int arch);

std::vector<std::string> nvrtc_options(int arch);

/// A source that has this line is compiled with `--fmad=false`.
inline constexpr const char* without_contraction = "// Products and sums are rounded one by one.\n";

/// `kernel` names an instantiation of a kernel template.
compiled_kernel compile(const std::string& source, const std::string& kernel, int arch);

/// For reading; nothing is launched from it.
std::string compile_to_ptx(const std::string& source, const std::string& kernel, int arch);

}  // namespace eachwise::detail::engine
