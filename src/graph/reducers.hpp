// The reducer behind a reduction node, with its type erased.
#pragma once

#include <cstddef>

#include "graph.hpp"

namespace eachwise::detail::engine {

inline constexpr std::size_t widest_accumulator = 24;

/// A `partials_out` or a `partials_in`, as bytes.
struct reducer_source {
  alignas(8) u8 bytes[64];
};

/// Reduces a block; for a 2-norm, to the sum of the squares of its values times `scale`.
using fold_loop = void (*)(void* result, const void* values, std::size_t count, double scale);

struct erased_reducer {
  const char* spelling;  ///< of its type, in generated source
  u32 source_bytes;
  u32 accumulator_bytes;
  dtype takes;  ///< the values that `accumulate` is given

  reducer_source (*make_source)(void* partials, double order);

  // The rest is for the CPU evaluator.
  void (*reset)(const void* source, u32 partial);
  void (*accumulate)(const void* source, u32 partial, const void* values, std::size_t count, fold_loop fold);
  void (*finish)(const void* source, u32 first, u32 end, void* result);
};

const erased_reducer& reducer_for(const graph& g, const node& reduction);

}  // namespace eachwise::detail::engine
