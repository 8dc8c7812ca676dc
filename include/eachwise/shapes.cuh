// Calls on a shape, whose operands have strides.
#pragma once

#include "items.cuh"
#include "plan/strided_arrays.hpp"

#if defined(__CUDACC__)
#include "shapes_on_gpu.cuh"
#endif

namespace eachwise {

/// In place of a size: up to 8 extents, the last of which is the innermost for a plain pointer.
class shape {
 public:
  template <class... Extent>
    requires(sizeof...(Extent) <= detail::most_rank && (std::is_convertible_v<Extent, long long> && ...))
  explicit shape(const Extent&... extents) : extents_{static_cast<long long>(extents)...}, rank_(sizeof...(Extent)) {}

  [[nodiscard]] std::span<const long long> extents() const { return {extents_, rank_}; }

 private:
  long long extents_[detail::most_rank];
  std::size_t rank_;
};

namespace detail {

/// What `strided` gives.
template <class Address, std::size_t Rank>
struct strided_argument {
  Address address;
  i64 strides[Rank + 1];

  [[nodiscard]] static constexpr std::size_t rank() { return Rank; }
  [[nodiscard]] Address data_handle() const { return address; }
  [[nodiscard]] i64 stride(std::size_t d) const { return strides[d]; }
};

template <class A>
concept mdspan_like = has_strides<A> && requires(A view) { view.extent(0); };

/// A source on a shape.
template <class Source>
struct placed {
  using type = Source;
  Source held;
  strided_array array;
};

/// Fills in an operand's strides. One that has none of its own is dense, or else repeats.
template <class A>
void find_strides(const call_names& names, std::size_t k, std::span<const i64> sizes, const A& view, bool is_dense,
                  i64* strides) {
  if constexpr (mdspan_like<A>) {
    static_assert(A::is_always_strided() && same<typename A::reference, typename A::element_type&>,
                  "eachwise: an mdspan must have strides, and plain references to its elements");
    if (A::rank() > sizes.size())
      fail(names.function, ": ", names.operand(k), " has ", A::rank(), " dimensions, but the shape has ", sizes.size());
    if constexpr (A::rank() != 0) {
      for (std::size_t own = 0, d = sizes.size() - A::rank(); own < A::rank(); ++own, ++d) {
        const auto size = static_cast<i64>(view.extent(own));
        if (size != 1 && size != sizes[d])
          fail(names.function, ": extent ", own, " of ", names.operand(k), " is ", size, ", but the shape has ",
               sizes[d]);
        strides[d] =
            size == 1 ? 0 : std::max<i64>(static_cast<i64>(view.stride(own)), size == 0 || view.size() == 0 ? 1 : 0);
      }
    }
  } else if constexpr (has_strides<A>) {
    if (A::rank() != sizes.size())
      fail(names.function, ": ", names.operand(k), " has ", A::rank(), " strides, but the shape has ", sizes.size(),
           " extents");
    for (std::size_t d = 0; d < sizes.size(); ++d) strides[d] = view.stride(d);
  } else if (is_dense) {
    i64 stride = 1;
    for (std::size_t d = sizes.size(); d-- > 0; stride *= std::max<i64>(sizes[d], 1)) strides[d] = stride;
  }
}

template <bool Output, class A>
auto place(const call_names& names, std::size_t k, std::span<const i64> sizes, const A& argument,
           bool is_reduced = false) {
  const auto source = [&] {
    if constexpr (has_strides<A> && Output) {
      return output_source(argument.data_handle());
    } else if constexpr (has_strides<A>) {
      return input_source(argument.data_handle());
    } else if constexpr (Output) {
      return output_source(argument);
    } else {
      return input_source(argument);
    }
  }();
  using Source = plain_t<decltype(source)>;
  constexpr bool is_array = is_array_in<Source> || is_array_out<Source>;
  static_assert(is_array || (!has_strides<A> && !indexable<A>),
                "eachwise: on a shape, an array is a pointer, a contiguous iterator, ew::strided or an mdspan");
  placed<Source> made{source, {.is_written = Output, .is_reduced = is_reduced}};
  find_strides(names, k, sizes, argument, !is_reduced && (is_array || same<Source, index_in>), made.array.strides);
  if constexpr (is_array || is_cell_in<Source>) {
    made.array.address = detail::bit_cast<u64>(source);
    made.array.element_bytes = sizeof(typename Source::element);
    made.array.alignment = element_access<typename Source::element>;
  }
  return made;
}

template <class A>
auto place_output(const call_names& names, std::size_t k, std::span<const i64> sizes, const A& argument) {
  if constexpr (is_reduce_into<A>) {
    const auto results = place<true>(names, k, sizes, argument.results, true);
    using type = plain_t<decltype(results)>;
    return open_reduction<decltype(A::reducer), type, true, typename type::type::element>{argument.reducer, results};
  } else {
    return place<true>(names, k, sizes, argument);
  }
}

/// The memory of an input or an output.
template <class Operand>
const auto& placed_part(const Operand& each) {
  if constexpr (requires { each.results; }) {
    return each.results;
  } else {
    return each;
  }
}

namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

/// Some of a space's axes, for one operand.
template <class Axis = axis>
struct host_axes {
  const std::vector<Axis>* axes;
  std::size_t operand;

  [[nodiscard]] i64 offset_of(i64 index) const {
    i64 offset = 0;
    for (const Axis& each : *axes) {
      const bool is_last = &each == &axes->back();
      offset += (is_last ? index : index % each.size) * each.strides[operand];
      if (!is_last) index /= each.size;
    }
    return offset;
  }
};

/// On the host a shape is a list of rows. This is an operand's source for one of them, or for a result for each.
template <class Source>
struct host_row {
  using element = typename Source::element;
  static constexpr bool reduces = false;
  Source whole;
  i64 start;
  host_axes<> within;

  [[nodiscard]] const host_row& open() const { return *this; }
  [[nodiscard]] auto fetch_one(i64 i) const { return host_element(whole, start + within.offset_of(i)); }
  template <bool Aligned, class Results>
  void put(i64 i, const Results& results) const {
    host_put(whole, start + within.offset_of(i), results);
  }
};

template <class Source>
struct host_rows {
  using type = host_row<Source>;
  Source whole;
  host_axes<> across;
  host_axes<> within;

  type operator[](std::size_t row) const { return {whole, across.offset_of(static_cast<i64>(row)), within}; }
};

template <class Space, class F, class... In, class... Out, int... I, int... K>
void host_shaped(cpu_target target, const Space& whole, const F& f, const std::tuple<In...>& ins,
                 const std::tuple<Out...>& outs, indices<I...> /*i*/, indices<K...> /*k*/) {
  Space rows;
  Space columns;
  for (const auto& each : whole.axes)
    (((Out::type::reduces || ...) ? each.is_reduced : columns.axes.empty()) ? columns : rows).axes.push_back(each);
  const auto in_rows = [&]<class Operand>(const Operand& each, std::size_t k) {
    if constexpr (requires { each.results; }) {
      using results = host_row<typename decltype(Operand::results)::type>;
      return reduction<decltype(each.held.reducer), results, true>{each.held, {each.results.held, 0, {&rows.axes, k}}};
    } else {
      return host_rows<typename Operand::type>{each.held, {&rows.axes, k}, {&columns.axes, k}};
    }
  };
  const std::vector<i64> sizes(rows.rows(), columns.rows() * columns.row_length());
  host_call(target, sizes, {}, f, std::make_tuple(in_rows(std::get<I>(ins), I)...),
            std::make_tuple(in_rows(std::get<K>(outs), sizeof...(In) + K)...));
}

template <class Target, class... In, class... Out, class F>
void run_shaped(const call_names& names, [[maybe_unused]] const Target& target, const shape& whole,
                const in_arguments<In...>& inputs, const out_arguments<Out...>& outputs, const F& f) {
  const std::span<const i64> sizes = whole.extents();
  i64 elements = 1;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] < 0)
      fail(names.function, ": extent ", d, " of the shape is ", sizes[d], ", but it cannot be negative");
    if (sizes[d] > i64{extent::max_size} / elements)
      fail(names.function, ": the shape has more elements than the limit of ", extent::max_size);
    elements *= std::max<i64>(sizes[d], 1);
  }
  [&]<int... I, int... K>(indices<I...> i, indices<K...> k) {
    const std::tuple<decltype(place<false>(names, I, sizes, std::get<I>(inputs.all)))...> ins{
        place<false>(names, I, sizes, std::get<I>(inputs.all))...};
    const std::tuple<decltype(place_output(names, K, sizes, std::get<K>(outputs.all)))...> open{
        place_output(names, names.inputs + K, sizes, std::get<K>(outputs.all))...};
    using array = late<strided_array, F>;
    const array arrays[] = {std::get<I>(ins).array..., placed_part(std::get<K>(open)).array...};
    const auto work = strided_call<array>(names, sizes, arrays).collapsed(!same<Target, cpu_target>);
    if (work.rows() == 0) return;
    with_reductions<F, elements_of<decltype(ins)>>(
        names.function, open, [&]<class... Closed>(const std::tuple<Closed...>& outs) {
          if constexpr (same<Target, cpu_target>) {
            host_shaped(target, work, f, ins, outs, i, k);
#if defined(__CUDACC__)
          } else if constexpr (check_gpu_functors<F, typename Closed::type...>()) {
            gpu_shaped(target, work, arrays, f, ins, outs, i, k);
#endif
          }
        });
  }(indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
}

}  // namespace
}  // namespace detail

/// An array with a stride for each of the shape's extents. Strides count elements, and 0 repeats an element.
template <class Address, class... Stride>
  requires(std::is_convertible_v<Stride, long long> && ...)
detail::strided_argument<Address, sizeof...(Stride)> strided(Address address, const Stride&... strides) {
  return {address, {static_cast<long long>(strides)...}};
}

}  // namespace eachwise
