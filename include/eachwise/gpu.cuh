// The calls on device memory: pick a policy, cut the job into tiles, launch.
#pragma once

#include "dispatch.cuh"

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

template <bool List, class Policy, class F, class... In, class... Out>
void gpu_transform(const gpu_target<Policy>& target, const job& work, std::span<const u32> breaks, const F& f,
                   type_list<In...> /*ins*/, type_list<Out...> /*outs*/) {
  using all = tile_kernels<signature<type_list<In...>, type_list<Out...>>, F, List, same<Policy, policy>>;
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
          reinterpret_cast<const void*>(&tabulate_kernel<typename In::element..., typename Out::element..., F>),
          target.stream, (1 << 16) / 256, 256, 0, chosen.dependent_launch, &kernels.lookup, &f);
      launch_all<all>(tiles, kernels, breaks);
      return;
    }
  }
  launch_all<all>(tiles, kernels, breaks);
}

/// `results` has a source for each item if PerItem, and one in all if not.
template <bool List, bool PerItem, class Policy, class R, class F, class... In, class Results>
void gpu_reduce(const gpu_target<Policy>& target, std::span<const i64> sizes, const R& reducer, const F& map,
                const std::tuple<In...>& ins, const Results& results) {
  using all = tile_kernels<signature<type_list<typename In::type...>, type_list<partials_out<R>>>, F, List,
                           same<Policy, policy>>;
  using last = item_kernels<signature<type_list<partials_in<R>>, type_list<typename Results::type>>, PerItem>;

  auto partials = shared(partials_out<R>{nullptr, reducer});
  const auto operands = std::apply(
      [&](const In&... in) { return fixed_array<operand, sizeof...(In) + 1>{{in.erased()..., partials.erased()}}; },
      ins);
  const job work{sizes, operands.item};
  const int device = current_device();
  runtime_launcher kernels = all::launcher_for(target.stream, device, map);
  const policy chosen = settle_policy(target, work, all::load, kernels);
  const schedule tiles(work, all::load, chosen, kernels.gpu, kernels);

  const scratch_memory scratch(target, device, tiles.tiles() * sizeof(state_t<R>));
  partials.held.partials = static_cast<state_t<R>*>(scratch.address());
  launch_all<all>(tiles, kernels);

  const auto totals = shared(partials_in<R>{partials.held.partials, reducer});
  const operand last_operands[] = {totals.erased(), results.erased()};
  const table_entry everything{{}, 0, static_cast<u32>(tiles.tiles())};
  const identity_fn as_it_is;
  kernels.variants = nullptr;
  kernels.kernel_for = &last::find;
  kernels.functor = &as_it_is;
  launch_items(kernels, {sizes, last_operands}, PerItem ? tiles.entries() : std::span(&everything, 1), last::format,
               chosen.dependent_launch);
}

}  // namespace
}  // namespace eachwise::detail
