// What can be said about a functor from outside: how to run it, and what it costs.
#pragma once

#include "../math/function.hpp"

namespace eachwise {
namespace detail {

/// Which of `packed`, `costly` and `tabulated` a functor is wrapped in.
enum mark : unsigned { mark_packed = 1, mark_costly = 2, mark_tabulated = 4 };

/// A function's name gives its address on the host, also for a __device__ function, and a kernel cannot call that.
template <class F>
EACHWISE_FN constexpr bool check_not_a_function() {
  constexpr bool is_function = same<const F, F>;
  static_assert(!is_function, "eachwise: a function's name is not a functor: pass a lambda that calls the function");
  return !is_function;
}

/// A functor inside `packed`, `costly` or `tabulated`.
template <class F, unsigned Marks>
struct marked {
  static_assert(check_not_a_function<F>());
  F functor;
};

template <class F>
inline constexpr unsigned marks_of = 0;
template <class F, unsigned Marks>
inline constexpr unsigned marks_of<marked<F, Marks>> = Marks;

template <class F>
struct unmarked : type_tag<F> {};
template <class F, unsigned Marks>
struct unmarked<marked<F, Marks>> : type_tag<F> {};
template <class F>
using unmarked_t = typename unmarked<plain_t<F>>::type;

template <class F>
EACHWISE_FN auto& unmark(F& f) {
  if constexpr (marks_of<plain_t<F>> != 0) {
    return f.functor;
  } else {
    return f;
  }
}

EACHWISE_EITHER_SIDE
template <unsigned Marks, class F>
EACHWISE_FN auto with_marks(const F& f) {
  return marked<unmarked_t<F>, marks_of<F> | Marks>{unmark(f)};
}

template <class F>
inline constexpr cost builtin_cost = cost::light;
template <class Op>
inline constexpr cost builtin_cost<function<Op>> = Op::work;

template <class F>
inline constexpr packing packing_of = packing::never;
template <class F>
  requires same<decltype(F::packs), const packing>
inline constexpr packing packing_of<F> = F::packs;

/// Whether F is given packs: because it asks for them, or because no bit of the results could show the difference.
template <class F, class Inputs, class Outputs>
inline constexpr bool runs_packed = (marks_of<F> & mark_packed) != 0;
template <class F, half_float T, class... In, class... Out>
inline constexpr bool runs_packed<F, type_list<T, In...>, type_list<Out...>> =
    (marks_of<F> & mark_packed) != 0 ||
    ((same<In, T> && ...) && (packing_of<unmarked_t<F>> == packing::any_output ||
                              (packing_of<unmarked_t<F>> == packing::same_output && (same<Out, T> && ...))));

}  // namespace detail

/// Specialize as true for a functor type that arithmetic bounds, in place of wrapping it in `costly`.
template <class F>
inline constexpr bool is_costly = detail::builtin_cost<F> != detail::cost::light;

/// Specialize as true in place of wrapping each use in `tabulated`.
template <class F>
inline constexpr bool is_tabulable = detail::builtin_cost<F> == detail::cost::heavy;

/// f, run on two elements at a time with arithmetic in their own type, rounded after each operation.
EACHWISE_EITHER_SIDE
template <class F>
EACHWISE_FN auto packed(const F& f) {
  return detail::with_marks<detail::mark_packed>(f);
}

/// f, known to be bound by arithmetic and not by memory.
EACHWISE_EITHER_SIDE
template <class F>
EACHWISE_FN auto costly(const F& f) {
  return detail::with_marks<detail::mark_costly>(f);
}

/// f, known to be costly and pure. From one 16-bit input to one 16-bit output, a large call may evaluate it once on
/// each of the 65,536 bit patterns, and look the results up.
EACHWISE_EITHER_SIDE
template <class F>
EACHWISE_FN auto tabulated(const F& f) {
  return detail::with_marks<detail::mark_costly | detail::mark_tabulated>(f);
}

}  // namespace eachwise
