// Loops in the vector instructions of the processor at hand. vector_set.cpp is compiled once for each set of those.
#pragma once

#include <array>
#include <span>

#include "graph/graph.hpp"
#include "graph/reducers.hpp"

namespace eachwise::detail::engine {

/// Vector loops take whole chunks of so many elements, so they have no remainder, and all sets add in the same order.
inline constexpr std::size_t chunk = 64;

/// See `next_chunk`.
inline constexpr std::size_t most_streams = 4;

/// An argument that is the same for all elements is one chunk, with a step of 0.
struct chunk_arguments {
  std::array<const u8*, 3> at{};
  std::array<u32, 3> step{};  ///< in bytes, from one chunk to the next
  std::size_t leap = 1;       ///< see `next_chunk`
};

struct vector_loop {
  /// The result may be in an argument's place.
  void (*run)(u8* out, const chunk_arguments& args, std::size_t chunks, void* library_function) = nullptr;
  void* library_function = nullptr;
  bool is_transcendental = false;  ///< so its last bit may differ from the scalar loop's
};

/// The most elements of a block.
inline constexpr std::size_t block_size = 8 * chunk;

/// Reduces each of some rows, which lie one after the other in a block.
using rows_loop = void (*)(u8* totals, const u8* values, std::size_t rows, std::size_t length);

struct vector_set {
  const char* name;
  const char* compiler_options;
  /// For a function, or a conversion from `argument`. Without a `run` if the scalar loop has to serve.
  vector_loop (*loop_for)(op code, dtype argument, dtype result);
  /// Of 16-bit values, the total is a float.
  fold_loop (*fold_for)(op reduction, dtype type);
  /// Null unless the totals are plain numbers of that type.
  rows_loop (*fold_rows_for)(op reduction, dtype type);
};

/// Those that this processor runs, the widest first.
std::span<const vector_set* const> usable_vector_sets();

/// The first of them, or the one that `settings::cpu_vectors` names.
const vector_set& chosen_vectors();

/// From the SLEEF that `settings::vector_math` names, or null.
void* sleef_function(const char* name, dtype type, int vector_bytes, int tenths_of_an_ulp);

}  // namespace eachwise::detail::engine
