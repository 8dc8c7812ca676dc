// The CUDA driver, loaded when a GPU is first used.
#pragma once

#include <eachwise/plan/schedule.hpp>

#include "nvrtc.hpp"

namespace eachwise::detail::engine {

const card& driver_card(int device);

/// A CUkernel, which serves every device of its architecture and is never unloaded.
void* load_kernel(const compiled_kernel& kernel);

/// The device is the calling thread's current one.
void launch_on(int device, void* stream, void* kernel, const launch& shape);

}  // namespace eachwise::detail::engine
