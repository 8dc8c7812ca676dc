// Picks the policy for a call. docs/tuning.md has the measurements behind the numbers.
#pragma once

#include <string>

#include "../device/kernels/tile_table.hpp"
#include "../device/policy.hpp"
#include "error.hpp"

namespace eachwise {

inline std::string to_string(const policy& p) {
  const char* load = p.load == load_method::vectors     ? "vectors"
                     : p.load == load_method::table     ? "table"
                     : p.load == load_method::cuda_tile ? "cuda_tile"
                                                        : "?";
  return detail::concat("policy{threads=", p.threads, ", vectors=", p.vectors, ", vector_bytes=", p.vector_bytes,
                        ", load=", load, ", persistent=", p.persistent ? "true" : "false",
                        ", dependent_launch=", p.dependent_launch ? "true" : "false", "}");
}

template <class Char, class Traits>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const policy& p) {
  return stream << to_string(p).c_str();
}

namespace detail {

inline void check_policy(const char* function, const policy& p) {
  const auto refuse = [&](const char* rule) { fail(function, ": ", to_string(p), " is invalid: ", rule); };
  if (p.threads < 32 || p.threads > 1024 || p.threads % 32 != 0) refuse("threads must be a multiple of 32, up to 1024");
  if (p.vectors != 1 && p.vectors != 2 && p.vectors != 4 && p.vectors != 8) refuse("vectors must be 1, 2, 4 or 8");
  if (p.vector_bytes != 16 && p.vector_bytes != 32) refuse("vector_bytes must be 16 or 32");
  if (p.load < load_method::vectors || p.load > load_method::cuda_tile) refuse("load must be one of ew::load_method");
}

/// What a policy depends on in the GPU.
struct card {
  int arch = 0;  ///< 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< the most that a block may have
  int bandwidth = 0;     ///< nominal, in GB/s; 0 if not known
};

/// What keeps one architecture's memory busy.
struct tuning_row {
  int arch;
  int threads_per_sm;
  int bytes_in_flight;  ///< of loads, for each multiprocessor, to cover the latency of memory
  int vector_bytes;
  bool measured;  ///< or derived from the card's bandwidth and latency
};

inline constexpr tuning_row tuning_rows[] = {
    {75, 1024, 12 << 10, 16, false},  {80, 2048, 16 << 10, 16, false},  {86, 1536, 16 << 10, 16, false},
    {89, 1536, 16 << 10, 16, false},  {90, 2048, 32 << 10, 16, true},   {100, 2048, 64 << 10, 32, false},
    {110, 1536, 16 << 10, 16, false}, {120, 1536, 24 << 10, 16, false},
};

/// The row of the newest architecture that is no newer than the given one.
constexpr tuning_row row_for(int arch) {
  tuning_row found = tuning_rows[0];
  for (const tuning_row& row : tuning_rows) found = row.arch <= arch ? row : found;
  return found;
}

/// What a policy depends on, short of the card and the size. All of it follows from types.
struct workload {
  int input_bytes = 0;       ///< of one element of every input array
  int output_bytes = 0;      ///< and of every output array
  int widest = 0;            ///< the largest power of two that divides an array's element size
  int largest = 1;           ///< element size
  int narrowest_input = 16;  ///< the smallest such power of two among the input arrays
  bool scattered = false;    ///< an output is an iterator, so a thread's neighbours should be other threads'
  bool costly = false;
  bool tabulable = false;
  int instructions = 100;  ///< that a tabulable functor takes for one element; a guess for all but the built-in ones
  bool reduces = false;
  bool list = false;
  bool has_long_start = false;  ///< a thread computes much that all of its elements share, such as a bias correction

  constexpr void add_array(int element_bytes, bool written) {
    const int unit = power_of_two_in(element_bytes, 32);
    (written ? output_bytes : input_bytes) += element_bytes;
    if (!written && unit < narrowest_input) narrowest_input = unit;
    if (unit > widest) widest = unit;
    if (element_bytes > largest) largest = element_bytes;
  }

  /// The widest operand moves a whole vector, and narrower ones part of one: every access of a warp stays contiguous.
  [[nodiscard]] constexpr int lane_elements(int vector_bytes) const {
    int elements = scattered || widest == 0 || widest > vector_bytes ? 1 : vector_bytes / widest;
    while (elements > 1 && elements * largest > 4 * vector_bytes) elements /= 2;
    return elements;
  }

  /// The vectors that each thread needs in flight on a full multiprocessor. More are slower, by 1 to 3% on sm_90.
  [[nodiscard]] constexpr int vectors_for(const tuning_row& row, int vector_bytes) const {
    const int elements = lane_elements(vector_bytes);
    const int bytes = elements * input_bytes;
    if (bytes == 0) return list ? 2 : 4;
    // A reduction has no stores in flight, and a thread that is computing has no loads.
    const int wanted = row.bytes_in_flight * (reduces ? 4 : costly ? 2 : 1);
    // Two wide elements and a short store are too little work for a thread.
    int vectors = elements <= 2 && output_bytes != 0 && elements * output_bytes < vector_bytes ? 2 : 1;
    // With eight elements a vector, instructions bound the kernel; with fewer, memory does.
    if (has_long_start && elements >= 8) vectors = 2;
    while (vectors < 4 && vectors * bytes * row.threads_per_sm < wanted) vectors *= 2;
    return vectors;
  }

  /// Misaligned inputs of single bytes take so long to realign and unpack that a second vector must be in flight.
  [[nodiscard]] constexpr int fewest_shifted_vectors(int vector_bytes) const {
    return narrowest_input == 1 && lane_elements(vector_bytes) * input_bytes <= vector_bytes ? 2 : 1;
  }

  /// Among very many short items, finding a tile takes as long as its loads, so each should have more of them.
  [[nodiscard]] constexpr int persistent_vectors(int vector_bytes) const {
    const int most = most_vectors(vector_bytes);
    const int bytes = lane_elements(vector_bytes) * input_bytes;
    const int wanted = !list || reduces || costly || bytes > 4 * vector_bytes ? 1 : bytes > 2 * vector_bytes ? 2 : 4;
    return most > wanted ? most : wanted;
  }

  /// A default call compiles kernels for one vector and for this many, whatever card it later meets.
  [[nodiscard]] constexpr int most_vectors(int vector_bytes) const {
    return vectors_for(row_for(vector_bytes == 32 ? 100 : 90), vector_bytes);
  }
};

/// Below this, filling a lookup table in scratch memory costs more than any functor is likely to.
inline constexpr u64 fewest_elements_for_lookup = u64{1} << 21;

inline bool lookup_is_faster(const card& gpu, const workload& load, u64 elements) {
  if (!load.tabulable || elements < fewest_elements_for_lookup || gpu.shared_bytes < int{sizeof(lookup_table)}) {
    return false;
  }
  // Measured on an H200: looking up runs at 0.85 of the nominal bandwidth, and starts 2 us later than computing.
  const double instructions_per_ns = gpu.multiprocessors * (gpu.arch >= 90 ? 224.0 : 112.0);
  const double computed_ns = load.instructions / instructions_per_ns;
  const double looked_up_ns = gpu.bandwidth == 0 ? 0 : 4 / (0.85 * gpu.bandwidth);
  return static_cast<double>(elements) * (computed_ns - looked_up_ns) > 2000;
}

/// Whether a list takes several launches, each so short that starting a block for every tile would bound it.
constexpr bool many_short_items(u64 elements, u64 items) { return items >= 2048 && elements / items < 4096; }

/// `built_for` is the architecture of the kernel's code, which may be older than the card's.
inline policy pick_policy(const card& gpu, int built_for, const workload& load, u64 elements, u64 items = 1) {
  const tuning_row row = row_for(gpu.arch);
  policy p;
  p.vector_bytes = built_for >= 100 ? row.vector_bytes : 16;
  const u64 lanes = elements / load.lane_elements(p.vector_bytes);
  const u64 wave = u64{1} * gpu.multiprocessors * row.threads_per_sm;
  const bool waves = lanes > (load.input_bytes == 0 ? wave / 4 : wave);
  const bool deep = load.list || load.reduces || (waves && load.vectors_for(row, p.vector_bytes) > 1);
  p.vectors = deep ? load.most_vectors(p.vector_bytes) : 1;
  p.persistent = !load.reduces && many_short_items(elements, items);
  if (p.persistent) {
    p.vectors = load.persistent_vectors(p.vector_bytes);
  } else if (!load.reduces) {
    // Small blocks keep a multiprocessor fuller, but sm_90 starts only 1.65 blocks a nanosecond: each needs 4 KiB.
    const int thread_bytes = p.vectors * load.lane_elements(p.vector_bytes) * (load.input_bytes + load.output_bytes);
    const bool idle_multiprocessors = lanes < u64{256} * p.vectors * gpu.multiprocessors;
    const bool streams = waves && load.input_bytes != 0 && thread_bytes >= 2 * p.vector_bytes;
    // Lists are 0.3% faster with the larger block.
    if (idle_multiprocessors || (streams && (items == 1 || load.costly))) p.threads = 128;
  }
  p.dependent_launch = built_for >= 90;
  if (lookup_is_faster(gpu, load, elements)) p.load = load_method::table;
  return p;
}

}  // namespace detail
}  // namespace eachwise
