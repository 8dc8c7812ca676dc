// Elementwise calls.
#pragma once

#include "device_sizes.cuh"
#include "shapes.cuh"

namespace eachwise {
namespace detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

template <class Where, class Size, class... In, class... Out, class F>
void run_one(const char* function, const Where& place, const Size& size, const in_arguments<In...>& inputs,
             const out_arguments<Out...>& outputs, const F& f) {
  const call_names names{function, sizeof...(In), false};
  const auto target = target_of(function, place);
  if constexpr (same<Size, shape>) {
    run_shaped(names, target, size, inputs, outputs, f);
  } else {
    const auto ins =
        std::apply([](const auto&... a) { return std::make_tuple(shared(input_source(a))...); }, inputs.all);
    const auto outs =
        std::apply([&](const auto&... a) { return std::make_tuple(single_output(function, a)...); }, outputs.all);
    with_reductions<F, elements_of<decltype(ins)>>(function, outs, [&](const auto& closed) {
      if constexpr (is_size_at<Size>) {
        run_sized_on_device(names, target, size, f, ins, closed);
      } else {
        static_assert(std::is_convertible_v<Size, long long>,
                      "eachwise: a size is an integer, ew::shape or ew::size_at");
        const auto n = static_cast<i64>(size);
        run_items<false>(names, target, {&n, 1}, f, ins, closed);
      }
    });
  }
}

template <class Where, class Sizes, class... In, class... Out, class F>
void run_each(const char* function, const Where& place, const Sizes& sizes, const in_arguments<In...>& inputs,
              const out_arguments<Out...>& outputs, const F& f) {
  const call_names names{function, sizeof...(In), true};
  if constexpr (is_device_list<Sizes>) {
    run_device_list(names, target_of(function, place), sizes, inputs.all, outputs.all, f);
  } else {
    run_host_list(names, target_of(function, place), read_sizes(function, sizes), inputs.all, outputs.all, f);
  }
}

}  // namespace
}  // namespace detail

/// outputs[i] = f(inputs[i]...) for each i. For several outputs, f returns a cuda::std::tuple. `size` is a number of
/// elements, a `shape` or a `size_at`.
template <class Where, class Size, class... In, class... Out, class F>
static void transform(const Where& place, const Size& size, const detail::in_arguments<In...>& inputs,
                      const detail::out_arguments<Out...>& outputs, const F& f) {
  detail::run_one("transform", place, size, inputs, outputs, f);
}

/// What a loop of `transform` over the items would give, in one launch for as many as fit in a tile table. `sizes` is a
/// host range or a `device_list`.
template <class Where, class Sizes, class... In, class... Out, class F>
static void transform_each(const Where& place, const Sizes& sizes, const detail::in_arguments<In...>& inputs,
                           const detail::out_arguments<Out...>& outputs, const F& f) {
  if constexpr (!detail::is_device_list<Sizes>) {
    if (std::size(sizes) == 0) detail::fail("transform_each: sizes is empty, but a list must have at least one item");
  }
  detail::run_each("transform_each", place, sizes, inputs, outputs, f);
}

}  // namespace eachwise
