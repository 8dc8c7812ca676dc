// The CUDA driver, loaded when a GPU is first used.
#pragma once

#include <eachwise/plan/launch.hpp>

#include "nvrtc.hpp"

namespace eachwise::detail::engine {

const card& driver_card(int device);

/// Serves every device of its architecture, and is never unloaded.
struct loaded_kernel;
loaded_kernel* load_kernel(const compiled_kernel& kernel);

/// The blocks of a kernel that a multiprocessor holds at once.
u32 resident_blocks(int device, loaded_kernel* kernel, u32 threads);

/// The device is the calling thread's current one. Every kernel has two parameters.
void launch_on(int device, void* stream, loaded_kernel* kernel, const grid& shape, const void* first,
               const void* second);

}  // namespace eachwise::detail::engine
