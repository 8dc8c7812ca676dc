// x = f(x, y) over a tile table, with the inputs passing through shared memory by cp.async. For whole vectors only.
#pragma once

#include <eachwise/device/kernels/tile_kernel.hpp>

namespace study {

using namespace eachwise::detail;  // NOLINT(google-build-using-namespace)

/// Only a copy of 16 bytes can bypass the L1 cache. Cards before sm_80 have no such copies.
template <int Bytes>
__device__ void start_copy([[maybe_unused]] void* shared, [[maybe_unused]] const void* global) {
#if EACHWISE_ARCH >= 800
  const auto to = static_cast<u32>(__cvta_generic_to_shared(shared));
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(Bytes) : "memory");
  }
#endif
}

__device__ inline void close_group() {
#if EACHWISE_ARCH >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int GroupsLeft>
__device__ void wait_for_groups() {
#if EACHWISE_ARCH >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(GroupsLeft) : "memory");
#endif
}

template <class T>
using in_place = signature<type_list<array_in<T>, array_in<T>>, type_list<array_out<T>>>;

/// A persistent thread copies its next tile while it computes this one.
constexpr u32 staged_bytes(u32 threads, u32 vector_bytes, bool persistent) {
  return (persistent ? 2 : 1) * 2 * threads * vector_bytes;
}

/// Each thread reads back only what it copied itself, so there is no barrier.
template <class T, int Bytes, class Table, class F, bool Persistent>
__global__ void staged_kernel(const __grid_constant__ Table table, F f) {
  using operands = in_place<T>;
  constexpr int elements = Bytes / sizeof(T);
  constexpr bool packed = operands::template packed<F>;
  extern __shared__ __align__(16) u8 stages[];
  const table_reader<false> reader{table.header};

  struct place {
    const T* x;  ///< null past the last tile
    const T* y;
  };
  const auto locate = [&](u32 tile) -> place {
    if (tile >= table.header.tiles) return {};
    const tile_position at = reader.template locate<false>(tile);
    const i64 first = (i64{at.tile} * 32 + threadIdx.x % 32) * elements;
    return {operands::template read<array_in<T>, 0>(reader, at.item).data + first,
            operands::template read<array_in<T>, 1>(reader, at.item).data + first};
  };
  const auto slot = [&](u32 stage, u32 input) {
    return reinterpret_cast<T*>(stages + ((2 * stage + input) * blockDim.x + threadIdx.x) * Bytes);
  };
  const auto start = [&](place from, u32 stage) {
    if (from.x != nullptr) {
      start_copy<Bytes>(slot(stage, 0), from.x);
      start_copy<Bytes>(slot(stage, 1), from.y);
    }
    close_group();
  };

  u32 tile = warp_in_grid();
  const bool release = Persistent || tile >= table.header.first_releasing_tile;
  start_kernel(reader, release);
  place current = locate(tile);
  if (!Persistent && tile < table.header.prefetching_tiles && current.x != nullptr) {  // as tile_kernel does
    prefetch_run<elements>(array_in<T>{{}, current.x}, 0);
    prefetch_run<elements>(array_in<T>{{}, current.y}, 0);
  }
  enter_kernel(reader, release);
  start(current, 0);
  for (u32 stage = 0; current.x != nullptr; stage ^= 1) {
    place next{};
    if constexpr (Persistent) {
      next = locate(tile += gridDim.x * (blockDim.x / 32));
      start(next, stage ^ 1);
    }
    wait_for_groups<Persistent ? 1 : 0>();
    using vector = registers<T, elements>;
    const auto results = apply<elements, packed>(f, vector::load(slot(stage, 0)), vector::load(slot(stage, 1)));
    in_global_memory(array_out<T>{{}, const_cast<T*>(current.x)})
        .template put<true>(0, results_for_output<0, 1, T>(results));
    current = next;
  }
  leave_kernel(reader);
}

}  // namespace study
