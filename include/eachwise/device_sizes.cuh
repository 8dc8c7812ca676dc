// Calls whose sizes only the device knows: `size_at` and `device_list`.
#pragma once

#include "items.cuh"

#if defined(__CUDACC__)
#include "device/kernels/found_kernel.hpp"
#endif

namespace eachwise {
namespace detail {

/// What `size_at` and `device_list` give.
template <class Size>
struct size_at_argument {
  const Size* address;
  i64 capacity;
};
template <class Size>
struct device_list_argument {
  const Size* sizes;
  i64 items;
};

template <class A>
inline constexpr bool is_size_at = false;
template <class Size>
inline constexpr bool is_size_at<size_at_argument<Size>> = true;
template <class A>
inline constexpr bool is_device_list = false;
template <class Size>
inline constexpr bool is_device_list<device_list_argument<Size>> = true;

template <class Address>
auto size_address(const Address& address) {
  const auto pointer = unwrap(address);
  static_assert(std::is_pointer_v<decltype(pointer)> && integer<plain_t<decltype(*pointer)>> && sizeof(*pointer) <= 8,
                "eachwise: size_at and device_list take a pointer to integers");
  return static_cast<const plain_t<decltype(*pointer)>*>(pointer);
}

namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

#if defined(__CUDACC__)

/// An operand as the kernel takes it.
template <class Operand>
auto found_operand(const Operand& each) {
  if constexpr (requires { each.results; }) {
    return found_partials<decltype(each.held.reducer), Operand::per_item>{each.held};
  } else {
    return each.held;
  }
}

template <class Out, class List>
void finish_found([[maybe_unused]] const Out& out, [[maybe_unused]] const List& list, [[maybe_unused]] u32 warps,
                  [[maybe_unused]] cudaStream_t stream, [[maybe_unused]] bool dependent) {
  if constexpr (Out::type::reduces) {
    using job = found_totals<List, decltype(out.held.reducer), decltype(Out::results)>;
    const job totals{list, warps, {out.held.partials, out.held.reducer}, out.results};
    constexpr u32 rows = Out::per_item ? 4 : 1;
    const auto blocks = static_cast<u32>(Out::per_item ? divide_up(list.count, rows) : 1);
    if (blocks != 0) {
      launch_kernel(reinterpret_cast<const void*>(&found_totals_kernel<Out::per_item, job>), stream, blocks,
                    Out::per_item ? 32 * rows : most_item_threads, 0, dependent, &totals, nullptr, rows);
    }
  }
}

template <class F, class Ins, class Outs>
struct found_variant {
  static constexpr workload load = workload_of<F>(Ins{}, Outs{}, true);
  using type = variant<load.lane_elements(16), load.persistent_vectors(16), false>;
};

template <bool List, class Policy, class Size, class F, class... In, class... Out, int... I, int... K>
void gpu_found(const gpu_target<Policy>& target, size_in_memory<Size> sizes, u32 items, const F& f,
               const std::tuple<In...>& ins, const std::tuple<Out...>& outs, indices<I...> /*i*/, indices<K...> /*k*/) {
  using shape = typename found_variant<F, type_list<typename In::type...>, type_list<typename Out::type...>>::type;
  constexpr int tile = 32 * shape::vectors * shape::lane_elements;
  using list_type = choose_t<List, found_list<Size, tile>, one_found_item<Size, tile>>;
  using call = found_call<list_type, type_list<decltype(found_operand(std::get<I>(ins)))...>,
                          type_list<decltype(found_operand(std::get<K>(outs)))...>>;
  const auto* const kernel = reinterpret_cast<const void*>(&found_kernel<shape, call, F>);
  const int device = current_device();
  const bool dependent = built_arch(device, kernel) >= 90;

  // A reduction takes one wave of warps. With several, the card evens out their speeds.
  constexpr u32 block_warps = found_threads / 32;
  static per_device waves;
  const auto count_wave = [&] {  // named, since nvcc 13.0 crashes on a lambda in a constant's initializer
    int resident = 0;
    check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, found_threads, 0), "query occupancy");
    return static_cast<u64>(std::max(resident, 1)) * card_of(device).multiprocessors;
  };
  const u64 wave = waves.get(device, count_wave);
  const u64 most =
      (Out::type::reduces || ...) ? std::min<u64>(wave, most_partials / block_warps) : (List ? 8 : 4) * wave;
  const auto blocks = static_cast<u32>(std::clamp<u64>(divide_up(sizes.capacity, tile * block_warps), 1, most));

  const std::size_t first_bytes = List ? sizeof(u64) * (items + 1) : 0;
  const u64 partials = u64{blocks} * block_warps + items;
  const scratch_memory scratch(target, device, place_partials(nullptr, first_bytes, partials, std::get<K>(outs)...));
  place_partials(scratch.address(), first_bytes, partials, std::get<K>(outs)...);
  list_type list{};
  list.sizes = sizes;
  if constexpr (List) {
    list.count = items;
    list.first_tiles = static_cast<u64*>(scratch.address());
    launch_kernel(reinterpret_cast<const void*>(&counting_kernel<list_type>), target.stream, 1, counting_threads, 0,
                  dependent, &list, nullptr);
  }
  const call work{list, make_results(found_operand(std::get<I>(ins))...),
                  make_results(found_operand(std::get<K>(outs))...)};
  launch_kernel(kernel, target.stream, blocks, found_threads, 0, dependent, &work, &f);
  (finish_found(std::get<K>(outs), list, blocks * block_warps, target.stream, dependent), ...);
}

/// An operand of a `device_list`, whose sources the kernel finds.
template <class Held>
struct found_sources {
  using type = item_source_t<Held>;
  Held held;
};

template <bool Output, class A>
auto device_list_operand(const char* function, std::size_t items, const A& argument) {
  const auto a = unwrap(argument);
  using U = plain_t<decltype(a)>;
  if constexpr (is_reduce_into<U>) {
    return list_reduction(function, items, a);
  } else if constexpr (!std::is_pointer_v<U>) {
    static_assert(
        !Output && (number<U> || passed_by_value<U>),
        "eachwise: an operand of a device_list is the address of an array of pointers; an input may also be the "
        "address of a value for each item, a number, a struct, ew::value_at or ew::index");
    return shared(input_source(a));
  } else if constexpr (Output) {
    static_assert(std::is_pointer_v<plain_t<decltype(*a)>>,
                  "eachwise: an output of a device_list is the address of an array of pointers");
    using list = listed<decltype(output_source(*a))>;
    return found_sources<list>{{reinterpret_cast<decltype(list::pointers)>(a)}};
  } else if constexpr (std::is_pointer_v<plain_t<decltype(*a)>>) {
    using list = listed<decltype(input_source(*a))>;
    return found_sources<list>{{reinterpret_cast<decltype(list::pointers)>(a)}};
  } else {
    const auto array = input_source(a);
    return found_sources<listed_values<typename decltype(array)::element>>{{array.data}};
  }
}

#endif

template <class Target, class Size, class F, class... In, class... Out>
void run_sized_on_device(const call_names& names, [[maybe_unused]] const Target& target, size_at_argument<Size> size,
                         const F& f, const std::tuple<In...>& ins, const std::tuple<Out...>& outs) {
  [&]<int... I, int... K>(indices<I...> i, indices<K...> k) {
    if (size.capacity < 0) fail(names.function, ": the capacity is ", size.capacity, ", but it cannot be negative");
    const operand operands[] = {std::get<I>(ins).erased()..., std::get<K>(outs).erased()...};
    const job work{{&size.capacity, 1}, operands};
    check_items<false>(names, work, ins, type_list<Out...>{});
    check_value(names.function, "the size", size.address, written_by(work));
    if constexpr (same<Target, cpu_target>) {
      const i64 n = *size.address <= 0 ? 0 : static_cast<i64>(std::min<u64>(*size.address, size.capacity));
      host_call(target, {&n, 1}, {}, f, ins, outs);
#if defined(__CUDACC__)
    } else if constexpr (check_gpu_functors<F, typename Out::type...>()) {
      gpu_found<false>(target, size_in_memory<Size>{size.address, size.capacity}, 1, f, ins, outs, i, k);
#endif
    }
    static_cast<void>(i), static_cast<void>(k);
  }(indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
}

template <class Target, class Size, class... In, class... Out, class F>
void run_device_list(const call_names& names, [[maybe_unused]] const Target& target, device_list_argument<Size> list,
                     const std::tuple<In...>& inputs, const std::tuple<Out...>& outputs, const F& f) {
  if (list.items < 0) fail(names.function, ": the list has ", list.items, " items, but that cannot be negative");
  const auto items = static_cast<std::size_t>(list.items);
  check_item_count(names.function, items);
  if (items != 0) check_value(names.function, "sizes", list.sizes, {});
  std::size_t position = 0;
  const auto check = [&]<class A>(const A& argument) {
    const std::string name = names.operand(position++);
    if constexpr (is_value_at<A>) check_value(names.function, name, unwrap(argument.address), {});
    if constexpr (std::is_pointer_v<decltype(unwrap(argument))>) {
      if (items != 0) check_value(names.function, name, unwrap(argument), {});
    }
  };
  std::apply([&](const auto&... a) { (check(a), ...); }, std::tuple_cat(inputs, outputs));

  if constexpr (same<Target, cpu_target>) {
    std::vector<i64> sizes(items);
    for (std::size_t i = 0; i < items; ++i) sizes[i] = list.sizes[i] <= 0 ? 0 : static_cast<i64>(list.sizes[i]);
    const auto as_range = [&](const auto& argument) {
      if constexpr (std::is_pointer_v<decltype(unwrap(argument))>) {
        return std::span(unwrap(argument), items);
      } else {
        return argument;
      }
    };
    const auto as_ranges = [&](const auto&... a) { return std::make_tuple(as_range(a)...); };
    run_host_list(names, target, sizes, std::apply(as_ranges, inputs), std::apply(as_ranges, outputs), f);
#if defined(__CUDACC__)
  } else {
    const auto ins = std::apply(
        [&](const auto&... a) { return std::make_tuple(device_list_operand<false>(names.function, items, a)...); },
        inputs);
    const auto outs = std::apply(
        [&](const auto&... a) { return std::make_tuple(device_list_operand<true>(names.function, items, a)...); },
        outputs);
    with_reductions<F, elements_of<decltype(ins)>>(
        names.function, outs, [&]<class... Closed>(const std::tuple<Closed...>& closed) {
          if constexpr (check_gpu_functors<F, typename Closed::type...>()) {
            gpu_found<true>(target, size_in_memory<Size>{list.sizes, i64{extent::max_size}}, static_cast<u32>(items), f,
                            ins, closed, indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
          }
        });
#endif
  }
}

}  // namespace
}  // namespace detail

/// In place of a size: the integer at that address when the call runs, limited to the range from 0 to `capacity`.
template <class Address>
auto size_at(const Address& address, long long capacity) {
  const auto* const pointer = detail::size_address(address);
  return detail::size_at_argument<detail::plain_t<decltype(*pointer)>>{pointer, capacity};
}

/// In place of a list's sizes: so many integers in device memory, which are read when the call runs. The call's
/// operands are then arrays in device memory too.
template <class Address>
auto device_list(const Address& sizes, long long items) {
  const auto* const pointer = detail::size_address(sizes);
  return detail::device_list_argument<detail::plain_t<decltype(*pointer)>>{pointer, items};
}

}  // namespace eachwise
