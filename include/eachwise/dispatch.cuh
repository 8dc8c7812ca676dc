// Instantiates a call's kernels, and launches the one that the schedule asks for.
#pragma once

#include <algorithm>

#include "device/kernels.hpp"
#include "device/kernels/lookup_kernels.hpp"
#include "operands.cuh"
#include "runtime.cuh"

namespace eachwise::detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

#if defined(__CUDA_ARCH_LIST__)
constexpr int newest_built_arch = std::max({__CUDA_ARCH_LIST__}) / 10;
#else
constexpr int newest_built_arch = 75;
#endif

/// The architecture of this file's kernels, of which one is given. nvcc builds for sm_75 by default, whatever the card;
/// such code lacks the wait that a dependent launch needs. Device linking can label it with a later architecture.
inline int built_arch(int device, const void* kernel) {
  static per_device archs;
  return std::min(static_cast<int>(archs.get(device, [&] { return attributes_of(kernel).ptxVersion; })),
                  newest_built_arch);
}

/// The variants that a call compiles. Each costs the user compile time.
struct variant_set {
  kernel_variant member[20]{};
  int size = 0;

  constexpr void add(const kernel_variant& variant) {
    for (int i = 0; i < size; ++i) {
      if (member[i] == variant) return;
    }
    member[size++] = variant;
  }
};

constexpr variant_set variants_for(const workload& load, bool own_policy) {
  variant_set set;
  for (const int bytes : {16, 32}) {
    if (bytes == 32 && newest_built_arch < 100) continue;
    const int most = load.most_vectors(bytes);
    set.add({bytes, most});
    if (!load.list && !load.reduces) set.add({bytes, 1});
    const int fewest_shifted = load.fewest_shifted_vectors(bytes);
    if (load.input_bytes != 0) set.add({bytes, most > fewest_shifted ? most : fewest_shifted, true});
    if (own_policy || (load.list && !load.reduces)) {
      set.add({bytes, load.persistent_vectors(bytes), false, load_method::vectors, true});
    }
    if (own_policy) {
      for (const int vectors : {1, 2, 4, 8}) set.add({bytes, vectors});
      if (load.input_bytes != 0) set.add({bytes, most == 4 || fewest_shifted == 2 ? 4 : 2, true});
    }
  }
  if (load.tabulable) {
    for (const bool shifted : {false, true}) set.add({16, 4, shifted, load_method::table});
  }
  return set;
}

/// The part of a launcher that does not depend on the functor's type, so that it is compiled once.
class runtime_launcher final : public launcher {
 public:
  const variant_set* variants = nullptr;
  const void* (*kernel_for)(int variant, int size_class) = nullptr;
  const void* functor = nullptr;
  cudaStream_t stream = nullptr;
  card gpu;
  int built_for = 0;
  void* lookup = nullptr;

  [[nodiscard]] kernel_variant nearest(const kernel_variant& wanted) const override {
    const auto distance = [&](const kernel_variant& v) {
      const bool runs_here = v.vector_bytes == 16 || built_for >= 100;
      if (v.shifted != wanted.shifted || !runs_here || (v.load != wanted.load && v.load != load_method::vectors)) {
        return 1000;
      }
      return (v.load != wanted.load ? 200 : 0) + (v.vector_bytes != wanted.vector_bytes ? 100 : 0) +
             (v.persistent != wanted.persistent ? 20 : 0) +
             (v.vectors > wanted.vectors ? v.vectors - wanted.vectors : wanted.vectors - v.vectors);
    };
    kernel_variant best = variants->member[0];
    for (int i = 1; i < variants->size; ++i)
      best = distance(variants->member[i]) < distance(best) ? variants->member[i] : best;
    return best;
  }

  void start(const launch& asked) override {
    int index = 0;
    while (variants != nullptr && variants->member[index] != asked.variant) ++index;
    const void* kernel = kernel_for(index, asked.size_class);
    launch fitted = asked;
    // Registers never limit a block of 256 threads. The item and lookup kernels have launch bounds.
    if (fitted.threads > 256 && variants != nullptr && asked.variant.load != load_method::table &&
        fitted.threads > static_cast<u32>(attributes_of(kernel).maxThreadsPerBlock)) {
      fitted.threads = 256;
    }
    const grid shape = fitted.grid_on(gpu, [&] {
      int resident = 0;
      check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, static_cast<int>(fitted.threads), 0),
                 "query occupancy");
      return static_cast<u32>(resident);
    });
    launch_kernel(kernel, stream, shape.blocks, shape.threads, shape.shared_bytes, shape.dependent, asked.table,
                  asked.variant.load == load_method::table ? &lookup : functor, shape.rows);
  }
};

template <class Signature>
inline constexpr int single_item_bytes =
    sizeof(table_header) + sizeof(extent) + Signature::bytes_before(Signature::inputs + Signature::outputs);

/// The sizes of tile table that a call's kernels are compiled for. A list needs every size that holds several items,
/// and one array the smallest that fits.
template <class Signature, class F>
constexpr table_format format_for(bool list) {
  constexpr u32 sources = Signature::bytes_before(Signature::inputs + Signature::outputs);
  static_assert(
      sources + sizeof(F) < max_parameter_bytes - 2048,
      "eachwise: the functor and the iterators do not fit in a kernel's parameters: pass large data by pointer");
  constexpr int functor_bytes = sizeof(F) + alignof(F);
  if (list) return {1, table_classes - 1, functor_bytes};
  const int only = single_item_bytes<Signature> <= single_table_bytes ? 0 : sources < 1024 ? 1 : table_classes - 1;
  return {only, only, functor_bytes};
}

/// Calls `find` with the type of the tile table of a size class.
template <class Kernels, int Class = Kernels::format.smallest_class, class Find>
const void* with_table(int size_class, const Find& find) {
  if constexpr (Class < Kernels::format.largest_class) {
    if (size_class > Class) return with_table<Kernels, Class + 1>(size_class, find);
  }
  // A single item's table has no slack, so that the functor after it shares a line of the constant cache.
  constexpr int bytes = Class == 0 ? Kernels::item_bytes : table_bytes(Class, Kernels::format.functor_bytes);
  return find(type_tag<tile_table<bytes>>{});
}

template <class F>
constexpr workload with_cost_of(workload load) {
  if constexpr (requires { F::op::instructions; }) load.instructions = F::op::instructions;
  return load;
}

/// Every kernel that a transform, or the first step of a reduction, may launch.
template <class Signature, class F, bool List, bool OwnPolicy>
struct tile_kernels {
  static constexpr workload load =
      with_cost_of<unmarked_t<F>>(workload_of<F>(typename Signature::ins{}, typename Signature::outs{}, List));
  static constexpr variant_set variants = variants_for(load, OwnPolicy);
  static constexpr table_format format = format_for<Signature, F>(List);
  static constexpr int item_bytes = single_item_bytes<Signature>;

  template <int I = 0>
  static const void* find(int index, int size_class) {
    if constexpr (I + 1 < variants.size) {
      if (index > I) return find<I + 1>(index, size_class);
    }
    constexpr int first_class = variants.member[I].persistent ? format.largest_class : format.smallest_class;
    return with_table<tile_kernels, first_class>(size_class, []<class Table>(type_tag<Table>) {
      constexpr kernel_variant v = variants.member[I];
      using compiled = variant<load.lane_elements(v.vector_bytes), v.vectors, v.shifted, v.load>;
      if constexpr (v.load == load_method::table) {
        return reinterpret_cast<const void*>(&lookup_kernel<compiled, Table>);
      } else {
        return reinterpret_cast<const void*>(&tile_kernel<compiled, Signature, Table, F, v.persistent>);
      }
    });
  }

  static runtime_launcher launcher_for(cudaStream_t stream, int device, const F& f) {
    runtime_launcher kernels;
    kernels.variants = &variants;
    kernels.kernel_for = &find<>;
    kernels.functor = &f;
    kernels.stream = stream;
    kernels.gpu = card_of(device);
    kernels.built_for = built_arch(device, find(0, format.smallest_class));
    return kernels;
  }
};

/// Every kernel that the second step of a reduction may launch.
template <class Signature, bool List>
struct item_kernels {
  static constexpr table_format format = format_for<Signature, identity_fn>(List);
  static constexpr int item_bytes = single_item_bytes<Signature>;

  static const void* find(int /*index*/, int size_class) {
    return with_table<item_kernels>(size_class, []<class Table>(type_tag<Table>) {
      return reinterpret_cast<const void*>(&item_kernel<Signature, Table, identity_fn>);
    });
  }
};

}  // namespace
}  // namespace eachwise::detail
