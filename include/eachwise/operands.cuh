// `in`, `out` and `total`, and how the pointers, iterators and numbers given to them become kernel sources.
#pragma once

#include <tuple>
#include <type_traits>
#include <vector>

#include "cuda_types.cuh"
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

/// A contiguous iterator as a pointer, and anything else as it is. Thrust's are found without including Thrust.
template <class A>
auto unwrap(const A& a) {
  if constexpr (std::is_array_v<A>) {
    return +a;
  } else if constexpr (requires { requires std::is_pointer_v<decltype(try_unwrap_contiguous_iterator(a))>; }) {
    return try_unwrap_contiguous_iterator(a);
  } else if constexpr (requires { requires same<decltype(a.get()), typename A::raw_pointer>; }) {
    return a.get();
  } else if constexpr (requires { requires std::contiguous_iterator<A> && !std::is_pointer_v<A>; }) {
    return std::to_address(a);
  } else {
    return a;
  }
}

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
  } else {
    static_assert(
        requires(U it) {
          it[0];
          typename U::value_type;
        }, "eachwise: an input must be a pointer, a random-access iterator, a number or ew::index");
    static_assert(!host_range<U>, "eachwise: pass an array as a pointer or an iterator, such as v.data() or v.begin()");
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
    static_assert(
        requires(U it) { it[0]; } && !host_range<U>,
        "eachwise: an output must be a pointer or a random-access iterator");
    if constexpr (requires { requires number<typename U::value_type>; }) {
      return iterator_out<U, typename U::value_type>{{}, a};
    } else {
      return iterator_out<U, void>{{}, a};
    }
  }
}

template <class Source>
inline constexpr bool is_array_out = false;
template <class T>
inline constexpr bool is_array_out<array_out<T>> = true;

/// The sources of one operand: one for each item, or one that all items share.
template <class Source, bool Shared>
struct sources {
  using type = Source;
  choose_t<Shared, Source, std::vector<Source>> held;

  [[nodiscard]] const Source& operator[](std::size_t item) const {
    if constexpr (Shared) {
      return held;
    } else {
      return held.data()[item];
    }
  }

  [[nodiscard]] operand erased() const {
    operand described{nullptr, sizeof(Source), Shared ? 0 : u32{sizeof(Source)}};
    if constexpr (Shared) {
      described.sources = &held;
    } else {
      described.sources = held.data();
    }
    if constexpr (is_array_in<Source> || is_array_out<Source>) {
      described.element_bytes = sizeof(typename Source::element);
      described.alignment = element_access<typename Source::element>;
      described.written = is_array_out<Source>;
    }
    return described;
  }
};

template <class Source>
sources<Source, true> shared(const Source& source) {
  return {source};
}

/// Operand k of a list call.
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
    sources<decltype(source_of(*std::begin(list))), false> each;
    each.held.reserve(items);
    for (const auto& item : list) each.held.push_back(source_of(item));
    return each;
  } else {
    static_assert(
        !Output && (number<A> || same<A, index_in>),
        "eachwise: an operand of a list call must be a host range with a pointer or an iterator for each item; "
        "an input may also be a number or ew::index");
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

/// Asks a list reduction for one value in all, in place of one for each item.
template <class Result>
detail::total_of<Result> total(Result result) {
  return {result};
}

}  // namespace eachwise
