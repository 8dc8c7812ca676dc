// Decides whether a transform of one array runs on CUDA Tile, and launches it there.
#pragma once

#include "kernel.cuh"
#include "wins.hpp"

namespace eachwise::detail::tiled {

/// In place of `default_policy`: the default on one side alone. A policy does the same, but compiles every variant.
template <bool Tiled>
struct only_side {};

namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

/// Tests define this, so that every default call which can runs on CUDA Tile.
#if defined(EACHWISE_DETAIL_FORCE_TILE)
inline constexpr bool forced_by_default = true;
#else
inline constexpr bool forced_by_default = false;
#endif

/// False if the driver or the card cannot load the kernel.
inline bool can_load(const void* kernel, per_device& verdicts) {
  constexpr u64 yes = 1;
  constexpr u64 no = 2;
  return yes == verdicts.get(current_device(), [kernel] {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess) return yes;
    cudaGetLastError();
    return no;
  });
}

/// `words` has room for the cut, and then the kernel's other parameters. Tile code has no wait for the kernel before
/// it, so the launch is never a dependent one.
template <std::size_t Count>
bool launch(const void* kernel, per_device& verdicts, cudaStream_t stream, const job& work, int elements,
            u64 (&words)[Count]) {
  const std::optional<slab_cut> cut = cut_into_slabs(work, elements);
  if (!cut || !can_load(kernel, verdicts)) return false;
  words[0] = work.sizes[0];
  words[1] = cut->head;
  words[2] = cut->tail;
  words[3] = cut->loose_blocks;
  void* arguments[Count];
  for (std::size_t i = 0; i < Count; ++i) arguments[i] = &words[i];
  const dim3 blocks(static_cast<u32>(cut->loose_blocks + cut->slabs));
  check_cuda(cudaLaunchKernel(kernel, blocks, dim3(1), arguments, 0, stream), "launch the CUDA Tile kernel");
  return true;
}

template <class Program, int N, class... P>
const void* kernel_of() {
  return reinterpret_cast<const void*>(&cuda_tile_kernel<Program, N, P...>);
}

template <class F, class Ins, class Outs>
struct call;

template <class F, class... In, class... Out>
struct call<F, type_list<In...>, type_list<Out...>> {
  static constexpr int inputs = sizeof...(In);
  static constexpr workload load = workload_of<F>(type_list<In...>{}, type_list<Out...>{}, false);

  static auto trace(const F& f) {
    return program_of(unmark(f), type_list<In...>{}, type_list<Out...>{}, indices_below<inputs>{},
                      indices_below<sizeof...(Out)>{});
  }

  template <int Vectors>
  static bool run(cudaStream_t stream, const job& work, const F& f, const In&... in) {
    using program = decltype(trace(f));
    using own_slots = indices_below<program::constants>;
    const program traced_now = trace(f);
    const auto with = [&]<class Slots, int... C, int... K>(Slots, indices<C...>, indices<K...>) {
      static per_device verdicts;
      constexpr int elements = slab_elements(load, Vectors);
      const void* kernel = kernel_of<typename numbered<program, inputs + sizeof...(Out), Slots>::type, elements,
                                     typename parameter_for<In>::type..., typename parameter_for<Out>::type...,
                                     choose_t<true, u64, indices<C>>...>();
      u64 words[] = {
          0, 0, 0, 0, parameter_bits(in)..., work.operands[inputs + K].address(0)..., traced_now.constant_bits[C]...};
      return launch(kernel, verdicts, stream, work, elements, words);
    };
    if (twins_are_equal(traced_now, twins_t<program>{})) {
      return with(twins_t<program>{}, own_slots{}, indices_below<sizeof...(Out)>{});
    }
    // A built-in function's twins are always equal, so it needs no second kernel.
    if constexpr (is_builtin<unmarked_t<F>>) {
      return false;
    } else {
      return with(own_slots{}, own_slots{}, indices_below<sizeof...(Out)>{});
    }
  }

  static constexpr bool is_possible() {
    using functor = unmarked_t<F>;
    // A packed functor asks for rounding after each operation.
    if constexpr ((marks_of<F> & mark_packed) != 0 || !((fits<In> && ...) && (fits<Out> && ...))) {
      return false;
    } else if constexpr (is_builtin<functor> || opted_in<functor>) {
      constexpr bool complete = decltype(trace(some<F>()))::complete;
      static_assert(complete || is_builtin<functor>,
                    "eachwise: the functor calls a built-in function that CUDA Tile lacks (docs/tile.md lists them): "
                    "remove its ew::cuda_tile, or give that an apply of its own");
      return complete;
    } else {
      return false;
    }
  }
};

/// Gives false, having launched nothing, if the call is for the usual kernel.
template <class Policy, class F, class Outs, class... In>
bool transform([[maybe_unused]] const gpu_target<Policy>& target, [[maybe_unused]] const job& work,
               [[maybe_unused]] const F& f, Outs /*outs*/, [[maybe_unused]] const In&... in) {
  using tiles = call<F, type_list<In...>, Outs>;
  constexpr bool forced = same<Policy, only_side<true>> || (forced_by_default && same<Policy, default_policy>);
  constexpr win wins = forced ? win{0} : win_of<unmarked_t<F>, type_list<In...>, Outs>;
  if constexpr (!tiles::is_possible() || same<Policy, only_side<false>>) {
    return false;
  } else if constexpr (same<Policy, policy>) {
    if (target.chosen.load != load_method::cuda_tile) return false;
    const int vectors = slab_vectors(target.chosen);
    return [&]<int... V>(indices<V...>) {
      return ((vectors == V && tiles::template run<V>(target.stream, work, f, in...)) || ...);
    }(indices<1, 2, 4, 8>{});
  } else if constexpr (wins.from < 0) {
    return false;
  } else {
    if (work.sizes[0] < wins.from) return false;
    const int arch = card_of(current_device()).arch;
    if (wins.arch != win::every_card && wins.arch != arch) return false;
    // One size for the newest card that the program is built for, and one for those before sm_100.
    constexpr int newest = slab_vectors(tiles::load, newest_built_arch);
    constexpr int older = slab_vectors(tiles::load, newest_built_arch < 90 ? newest_built_arch : 90);
    return arch >= 100 ? tiles::template run<newest>(target.stream, work, f, in...)
                       : tiles::template run<older>(target.stream, work, f, in...);
  }
}

}  // namespace
}  // namespace eachwise::detail::tiled
