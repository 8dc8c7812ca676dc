// The calls on device memory: pick a policy, cut the job into tiles, launch.
#pragma once

#include "dispatch.cuh"
#include "reductions.cuh"

namespace eachwise::detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

/// Only a warning, since an address that was read from device memory works.
template <class F>
[[deprecated(
    "eachwise: a kernel cannot call a function's address that the host took: pass a lambda that calls the "
    "function")]] constexpr void
warn_of_function_pointer() {}

template <class F>
constexpr bool check_gpu_functor() {
  if constexpr (std::is_pointer_v<unmarked_t<F>>) warn_of_function_pointer<F>();
  return check_not_a_function<F>();
}

template <class Source>
constexpr bool check_gpu_reducer() {
  if constexpr (Source::reduces) {
    using reducer = decltype(Source::reducer);
    return check_gpu_functor<decltype(reducer::op)>() && check_gpu_functor<decltype(reducer::finish)>();
  }
  return true;
}

template <class F, class... Out>
constexpr bool check_gpu_functors() {
  return check_gpu_functor<F>() && (check_gpu_reducer<Out>() && ...);
}

/// Gives the bytes of scratch memory for so many partial results of each output that reduces, which follow the `first`
/// bytes. With an address, it also tells those outputs where theirs are.
template <class... Out>
std::size_t place_partials(void* address, std::size_t first, [[maybe_unused]] u64 count, const Out&... outs) {
  const auto place = [&]<class Each>(const Each& out) {
    if constexpr (Each::type::reduces) {
      using state = typename Each::type::state;
      first = round_up(first, alignof(state));
      out.held.partials = address == nullptr ? nullptr : reinterpret_cast<state*>(static_cast<u8*>(address) + first);
      first += count * sizeof(state);
    }
  };
  (place(outs), ...);
  return first;
}

template <class Policy>
policy settle_policy(const gpu_target<Policy>& target, const job& work, const workload& load,
                     const runtime_launcher& kernels) {
  if constexpr (same<Policy, policy>) {
    policy own = target.chosen;
    own.dependent_launch = own.dependent_launch && kernels.built_for >= 90;
    return own;
  } else {
    u64 elements = 0;
    for (const i64 size : work.sizes) elements += size;
    return pick_policy(kernels.gpu, kernels.built_for, load, elements, work.sizes.size());
  }
}

template <class Kernels>
void launch_all(const schedule& tiles, launcher& kernels, [[maybe_unused]] std::span<const u32> breaks = {}) {
  if constexpr (Kernels::format.largest_class == 0) {
    tiles.launch_single(kernels);
  } else {
    tiles.launch_tiles(kernels, Kernels::format, breaks);
  }
}

/// The second step of an output that reduces.
template <class Out>
void finish_reduction([[maybe_unused]] const Out& out, [[maybe_unused]] std::span<const i64> sizes,
                      [[maybe_unused]] const schedule& tiles, [[maybe_unused]] runtime_launcher kernels) {
  if constexpr (Out::type::reduces) {
    using result = decltype(Out::results);
    const auto totals = shared(partials_in<decltype(out.held.reducer)>{out.held.partials, out.held.reducer});
    using last = item_kernels<signature<type_list<typename decltype(totals)::type>, type_list<result>>, Out::per_item>;
    sources<result> each;
    const auto only = shared(out.results);
    operand operands[] = {totals.erased(), only.erased()};
    if constexpr (is_array_out<result>) {
      operands[1].spacing = sizeof(typename result::element);
    } else if constexpr (Out::per_item) {
      for (std::size_t k = 0; k < sizes.size(); ++k) each.held.push_back({{}, out.results.iterator + k});
      operands[1] = each.erased();
    }
    const table_entry everything{{}, 0, static_cast<u32>(tiles.tiles())};
    const identity_fn as_it_is;
    kernels.variants = nullptr;
    kernels.kernel_for = &last::find;
    kernels.functor = &as_it_is;
    launch_items(kernels, {sizes, operands}, Out::per_item ? tiles.entries() : std::span(&everything, 1), last::format,
                 tiles.chosen().dependent_launch);
  }
}

template <bool List, class Policy, class F, class... In, class... Out>
void gpu_call(const gpu_target<Policy>& target, const job& work, std::span<const u32> breaks, const F& f,
              type_list<In...> /*ins*/, [[maybe_unused]] const Out&... outs) {
  using all =
      tile_kernels<signature<type_list<In...>, type_list<typename Out::type...>>, F, List, same<Policy, policy>>;
  const int device = current_device();
  runtime_launcher kernels = all::launcher_for(target.stream, device, f);
  policy chosen = settle_policy(target, work, all::load, kernels);
  const bool lookup_fits = kernels.gpu.shared_bytes >= int{sizeof(lookup_table)} &&
                           (target.memory == nullptr || target.memory_bytes >= sizeof(lookup_table));
  if (chosen.load == load_method::table && !lookup_fits) chosen.load = load_method::vectors;

  const schedule tiles(work, all::load, chosen, kernels.gpu, kernels);
  if constexpr (all::load.tabulable) {
    if (tiles.variant().load == load_method::table && tiles.tiles() != 0) {
      const scratch_memory lookup(target, device, sizeof(lookup_table));
      kernels.lookup = lookup.address();
      launch_kernel(
          reinterpret_cast<const void*>(&tabulate_kernel<typename In::element..., typename Out::type::element..., F>),
          target.stream, (1 << 16) / 256, 256, 0, chosen.dependent_launch, &kernels.lookup, &f);
      launch_all<all>(tiles, kernels, breaks);
      return;
    }
  }
  if constexpr (all::load.reduces) {
    const scratch_memory scratch(target, device, place_partials(nullptr, 0, tiles.tiles(), outs...));
    place_partials(scratch.address(), 0, tiles.tiles(), outs...);
    launch_all<all>(tiles, kernels, breaks);
    (finish_reduction(outs, work.sizes, tiles, kernels), ...);
  } else {
    launch_all<all>(tiles, kernels, breaks);
  }
}

}  // namespace
}  // namespace eachwise::detail
