// A library that is loaded at run time and never unloaded.
#pragma once

#include <dlfcn.h>

#include <eachwise/plan/error.hpp>

namespace eachwise::detail::engine {

/// Converts to the type of the function pointer that it initializes.
struct symbol {
  void* address;
  template <class Function>
  operator Function*() const {  // NOLINT(misc-explicit-constructor)
    return reinterpret_cast<Function*>(address);
  }
};

struct shared_library {
  void* handle;
  const char* advice;  ///< the error for a library too old to have a symbol

  symbol operator[](const char* name) const {
    void* address = dlsym(handle, name);
    if (address == nullptr) fail(advice);
    return {address};
  }
};

}  // namespace eachwise::detail::engine
