#include "vector_loops.hpp"

#include <dlfcn.h>

#include <eachwise/plan/error.hpp>
#include <vector>

#include "settings.hpp"

namespace eachwise::detail::engine {

extern const vector_set vectors_of_16, vectors_of_32, vectors_of_64;

std::span<const vector_set* const> usable_vector_sets() {
  static const std::vector<const vector_set*> usable = [] {
    std::vector<const vector_set*> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
      found.push_back(&vectors_of_64);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&vectors_of_32);
#endif
    found.push_back(&vectors_of_16);
    return found;
  }();
  return usable;
}

const vector_set& chosen_vectors() {
  std::string names;
  for (const vector_set* each : usable_vector_sets()) {
    if (current_settings().cpu_vectors.empty() || current_settings().cpu_vectors == each->name) return *each;
    names += concat(" ", each->name);
  }
  fail("eachwise: EACHWISE_CPU is '", current_settings().cpu_vectors, "', and on this processor must be one of", names);
}

void* sleef_function(const char* name, dtype type, int vector_bytes, int tenths_of_an_ulp) {
  static void* const library = dlopen(current_settings().vector_math.c_str(), RTLD_NOW | RTLD_LOCAL);
  const std::string symbol =
      concat("Sleef_", name, type == dtype::float32 ? "f" : "d", vector_bytes / facts(type).bytes,
             tenths_of_an_ulp < 10 ? "_u0" : "_u", tenths_of_an_ulp);
  return library == nullptr ? nullptr : dlsym(library, symbol.c_str());
}

}  // namespace eachwise::detail::engine
