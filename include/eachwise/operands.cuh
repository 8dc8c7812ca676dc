// `in`, `out` and `total`, and how the pointers, iterators and numbers given to them become kernel sources.
#pragma once

#include <tuple>
#include <type_traits>
#include <vector>

#include "device/operands/outputs.hpp"
#include "plan/checks.hpp"
#include "plan/tuning.hpp"

namespace eachwise {

/// As an input: each element's position in its array, as a 64-bit integer.
inline constexpr detail::index_in index{};

namespace detail {

template <class T>
concept host_range = requires(const T& range) { std::begin(range), std::size(range); };

/// A list is referred to where that is safe; all else is copied.
template <class A>
using held_t = choose_t<std::is_lvalue_reference_v<A> && host_range<plain_t<A>>, A, std::decay_t<A>>;

/// What `in`, `out` and `total` give.
template <class... A>
struct in_arguments {
  std::tuple<A...> all;
};
template <class... A>
struct out_arguments {
  std::tuple<A...> all;
};
template <class Result>
struct total_of {
  Result result;
};

/// What `value_at` and `reduce_into` give.
template <class Address>
struct value_at_argument {
  Address address;
};
template <class Results, class Reducer>
struct reduce_into_argument {
  Results results;
  Reducer reducer;
};

template <class A>
inline constexpr bool is_value_at = false;
template <class Address>
inline constexpr bool is_value_at<value_at_argument<Address>> = true;
template <class A>
inline constexpr bool is_reduce_into = false;
template <class Results, class Reducer>
inline constexpr bool is_reduce_into<reduce_into_argument<Results, Reducer>> = true;
template <class A>
inline constexpr bool is_total = false;
template <class Result>
inline constexpr bool is_total<total_of<Result>> = true;

template <class A>
concept indexable = requires(A it) { it[0]; };
template <class A>
concept has_strides = requires(A view) { view.stride(0); };

/// A struct or an enum that every call of the functor gets as it is.
template <class A>
concept passed_by_value =
    (std::is_class_v<A> || std::is_enum_v<A>) && !indexable<A> && !host_range<A> && !has_strides<A>;

// These are concepts, since g++ 13 can give a nested `requires` in an `if constexpr` an earlier type's answer.
template <class A>
concept thrust_contiguous = std::is_pointer_v<decltype(try_unwrap_contiguous_iterator(some<const A&>()))>;
template <class A>
concept thrust_pointer = same<decltype(some<const A&>().get()), typename A::raw_pointer>;

/// A contiguous iterator as a pointer, and anything else as it is. Thrust's are found without including Thrust.
template <class A>
auto unwrap(const A& a) {
  if constexpr (std::is_array_v<A>) {
    return +a;
  } else if constexpr (thrust_contiguous<A>) {
    return try_unwrap_contiguous_iterator(a);
  } else if constexpr (thrust_pointer<A>) {
    return a.get();
  } else if constexpr (std::contiguous_iterator<A> && !std::is_pointer_v<A>) {
    return std::to_address(a);
  } else {
    return a;
  }
}

/// CUDA's pairs define copy constructors, which only copy their bytes.
template <class T>
constexpr void check_element() {
  static_assert(number<T> || cuda_pair<T> || std::is_trivially_copyable_v<T> ||
                    (std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>),
                "eachwise: the elements of an array must be trivially copyable");
}

template <class A>
auto input_source(const A& argument) {
  const auto a = unwrap(argument);
  using U = plain_t<decltype(a)>;
  if constexpr (std::is_pointer_v<U>) {
    using T = stored_t<std::remove_cv_t<std::remove_pointer_t<U>>>;
    check_element<T>();
    return array_in<T>{{}, reinterpret_cast<const T*>(a)};
  } else if constexpr (same<U, index_in>) {
    return a;
  } else if constexpr (number<U>) {
    return value_in<stored_t<U>>{{}, convert<stored_t<U>>(a)};
  } else if constexpr (is_value_at<U>) {
    const auto array = input_source(a.address);
    static_assert(is_array_in<plain_t<decltype(array)>>, "eachwise: value_at takes a pointer");
    return cell_in<typename decltype(array)::element>{array.data};
  } else if constexpr (passed_by_value<U>) {
    check_element<U>();
    return value_in<U>{{}, a};
  } else {
    static_assert(!has_strides<U>, "eachwise: an operand with strides needs a call on an ew::shape");
    static_assert(
        requires(U it) {
          it[0];
          typename U::value_type;
        }, "eachwise: an input must be a pointer, a random-access iterator, a number, a struct or ew::index");
    static_assert(!host_range<U>, "eachwise: pass an array as a pointer or an iterator, such as v.data() or v.begin()");
    // nvcc hides the body of a __device__ function from the host's compiler, which then deduces void.
    static_assert(!std::is_void_v<typename U::value_type>,
                  "eachwise: an input iterator's value type is void on the host: name its functor's return type in "
                  "place of auto, or make the functor __host__ __device__");
    return iterator_in<U, stored_t<std::remove_cv_t<typename U::value_type>>>{{}, a};
  }
}

template <class A>
auto output_source(const A& argument) {
  const auto a = unwrap(argument);
  using U = plain_t<decltype(a)>;
  if constexpr (std::is_pointer_v<U>) {
    static_assert(!std::is_const_v<std::remove_pointer_t<U>>, "eachwise: an output cannot be a pointer to const");
    using T = stored_t<std::remove_cv_t<std::remove_pointer_t<U>>>;
    check_element<T>();
    return array_out<T>{{}, reinterpret_cast<T*>(a)};
  } else {
    static_assert(!has_strides<U>, "eachwise: an operand with strides needs a call on an ew::shape");
    static_assert(
        requires(U it) { it[0]; } && !host_range<U>,
        "eachwise: an output must be a pointer or a random-access iterator");
    return iterator_out<U>{{}, a};
  }
}

template <class Source>
inline constexpr bool is_array_out = false;
template <class T>
inline constexpr bool is_array_out<array_out<T>> = true;

/// The sources of one operand. It holds one that all items share, a vector of one for each item, or a span of the
/// caller's pointers, which have the bytes of their sources.
template <class Source, class Held = std::vector<Source>>
struct sources {
  using type = Source;
  Held held;

  [[nodiscard]] decltype(auto) operator[](std::size_t item) const {
    if constexpr (same<Held, Source>) {
      return static_cast<const Source&>(held);
    } else if constexpr (same<Held, std::vector<Source>>) {
      return held[item];
    } else {
      return detail::bit_cast<Source>(held[item]);
    }
  }

  [[nodiscard]] operand erased() const {
    operand described{&held, sizeof(Source)};
    if constexpr (!same<Held, Source>) described = {held.data(), sizeof(Source), sizeof(Source)};
    if constexpr (is_array_in<Source> || is_array_out<Source>) {
      described.element_bytes = sizeof(typename Source::element);
      described.alignment = element_access<typename Source::element>;
      described.written = is_array_out<Source>;
    }
    return described;
  }
};

template <class Source>
sources<Source, Source> shared(const Source& source) {
  return {source};
}

template <class A>
concept pointer_array = std::contiguous_iterator<decltype(std::begin(some<const A&>()))> &&
                        std::is_pointer_v<plain_t<decltype(*std::data(some<const A&>()))>>;

/// The sources of operand k of a list call.
template <bool Output, class A>
auto list_sources(const call_names& names, std::size_t k, std::size_t items, const A& list) {
  if constexpr (host_range<A>) {
    if (std::size(list) != items) {
      fail(names.function, ": ", names.operand(k), " has ", std::size(list), " items, but sizes has ", items);
    }
    const auto source_of = [](const auto& item) {
      if constexpr (Output) {
        return output_source(item);
      } else {
        return input_source(item);
      }
    };
    using source = decltype(source_of(*std::begin(list)));
    if constexpr (pointer_array<A>) {
      return sources<source, decltype(std::span(std::data(list), items))>{{std::data(list), items}};
    } else {
      sources<source> each;
      each.held.reserve(items);
      for (const auto& item : list) each.held.push_back(source_of(item));
      return each;
    }
  } else {
    static_assert(
        !Output && (number<A> || passed_by_value<A>),
        "eachwise: an operand of a list call must be a host range with a pointer or an iterator for each item; "
        "an input may also be a number, a struct, ew::value_at or ew::index");
    return shared(input_source(list));
  }
}

template <class Range>
std::vector<i64> read_sizes(const char* function, const Range& sizes) {
  check_item_count(function, std::size(sizes));
  return {std::begin(sizes), std::end(sizes)};
}

template <class F, class... In, class... Out>
constexpr workload workload_of(type_list<In...> /*ins*/, type_list<Out...> /*outs*/, bool list) {
  workload load;
  const auto add = [&]<class Source>(type_tag<Source>) {
    if constexpr (is_array_in<Source> || is_array_out<Source>) {
      load.add_array(sizeof(typename Source::element), is_array_out<Source>);
    }
  };
  (add(type_tag<In>{}), ...);
  (add(type_tag<Out>{}), ...);
  load.reduces = (Out::reduces || ...);
  load.scattered = ((!is_array_out<Out> && !Out::reduces) || ...);
  load.costly = (marks_of<F> & mark_costly) != 0 || is_costly<unmarked_t<F>> || is_tabulable<unmarked_t<F>>;
  load.tabulable = ((marks_of<F> & mark_tabulated) != 0 || is_tabulable<unmarked_t<F>>) && sizeof...(In) == 1 &&
                   sizeof...(Out) == 1 && (is_array_in<In> && ...) && (is_array_out<Out> && ...) &&
                   load.input_bytes == 2 &&
                   ((sizeof(choose_t<is_array_out<Out>, typename Out::element, char>) == 2) && ...);
  load.list = list;
  return load;
}

}  // namespace detail

/// A call's inputs: pointers, iterators, numbers or `index`; in a list call, host ranges of them.
template <class... A>
detail::in_arguments<detail::held_t<A>...> in(A&&... inputs) {
  return {{std::forward<A>(inputs)...}};
}

/// A call's outputs: pointers or iterators; in a list call, host ranges of them.
template <class... A>
detail::out_arguments<detail::held_t<A>...> out(A&&... outputs) {
  static_assert(sizeof...(A) > 0, "eachwise: a transform needs at least one output");
  return {{std::forward<A>(outputs)...}};
}

/// As an input: the value at an address, for every element. It is read when the call runs.
template <class Address>
detail::value_at_argument<Address> value_at(Address address) {
  return {address};
}

/// As an output: the reduction of the results that the functor gives for it. In a list call, `results` has room for one
/// value for each item, or is `total(result)`.
template <class Results, class Reducer>
detail::reduce_into_argument<Results, Reducer> reduce_into(Results results, Reducer reducer) {
  return {results, reducer};
}

/// Asks a list reduction for one value in all, in place of one for each item.
template <class Result>
detail::total_of<Result> total(Result result) {
  return {result};
}

}  // namespace eachwise
