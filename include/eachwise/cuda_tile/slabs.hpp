// How the CUDA Tile kernel cuts an array: the size of a slab, and which elements are left loose.
#pragma once

#include <optional>

#include "../plan/job.hpp"
#include "../plan/tuning.hpp"

namespace eachwise::detail::tiled {

/// In bytes. Without this promise the compiler loads element by element.
inline constexpr int slab_alignment = 16;

/// The threads that the compiler gives a block.
inline constexpr int slab_threads = 128;
inline constexpr int loose_slab_elements = slab_threads;

constexpr int slab_elements(const workload& load, int vectors) {
  return slab_threads * vectors * load.lane_elements(slab_alignment);
}

/// The vectors for each thread that keep as many bytes in flight as a block of this policy does: 1, 2, 4 or 8.
constexpr int slab_vectors(const policy& p) {
  const int bytes = p.threads * p.vectors * p.vector_bytes;
  int vectors = 1;
  while (vectors < 8 && 2 * vectors * slab_threads * slab_alignment <= bytes) vectors *= 2;
  return vectors;
}

/// The default: the fewest vectors that keep the card's bytes in flight. More are slower, by up to 6% on an H200.
constexpr int slab_vectors(const workload& load, int arch) {
  // Arithmetic does not gain from a faster memory's deeper queue, and a large slab costs it registers.
  const tuning_row row = row_for(load.costly && arch > 90 ? 90 : arch);
  const int elements = load.lane_elements(slab_alignment);
  const auto too_few = [&](int vectors) {
    const int loaded = vectors * elements * load.input_bytes;
    const int moved = loaded + vectors * elements * load.output_bytes;
    // sm_90 starts only 1.65 blocks a nanosecond, so each needs 4 KiB.
    return (loaded != 0 && loaded * row.threads_per_sm < row.bytes_in_flight) || moved * slab_threads < 4096;
  };
  // A thread that is computing has no loads in flight, which shows on heavy functions of 16-bit values.
  int vectors = load.tabulable ? 2 : 1;
  while (vectors < (load.costly ? 2 : 4) && too_few(vectors)) vectors *= 2;
  return vectors;
}

/// Whole slabs from `head` up to `tail`, and loose elements on both sides.
struct slab_cut {
  u64 head, tail;
  u64 slabs, loose_blocks;
};

/// The first position at which every array is aligned, if there is one. The last output starts a cache line there if it
/// can.
inline std::optional<u64> first_aligned(const job& work) {
  constexpr u64 line_bytes = 128;
  std::optional<u64> found;
  for (u64 i = 0; i < line_bytes; ++i) {
    u64 addresses = 0;
    u64 last = 0;
    for (const operand& array : work.operands) {
      if (array.is_array()) addresses |= last = array.address(0) + i * array.element_bytes;
    }
    if (addresses % slab_alignment != 0) continue;
    if (last % line_bytes == 0) return i;
    if (!found) found = i;
  }
  return found;
}

/// Nothing if the arrays are misaligned against each other, or if one launch cannot cover them.
inline std::optional<slab_cut> cut_into_slabs(const job& work, u64 elements) {
  const auto size = static_cast<u64>(work.sizes[0]);
  const std::optional<u64> aligned = first_aligned(work);
  if (!aligned || size == 0) return std::nullopt;
  const u64 head = *aligned < size ? *aligned : size;
  const u64 slabs = (size - head) / elements;
  const u64 loose_blocks = divide_up(size - slabs * elements, loose_slab_elements);
  if (slabs + loose_blocks > 0x7FFFFFFF) return std::nullopt;
  return slab_cut{head, head + slabs * elements, slabs, loose_blocks};
}

}  // namespace eachwise::detail::tiled
