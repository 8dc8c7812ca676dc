// A C++ functor as a program for the kernels for shapes: one pass over the elements, and then its reductions' results.
#pragma once

#include "row_team.hpp"
#include "split_team.hpp"
#include "tile_kernel.hpp"

namespace eachwise::detail {

/// A reduction whose results, of type T, lie at an operand's strides.
template <class Reducer, class T>
struct reduced_out {
  using element = void;
  static constexpr bool reduces = true;
};

/// Operand K is input K, and then come the outputs. A reduction's `partials_out` is as many operands further on as the
/// call has in all.
template <class Base, int Batch, class F, class Ins, class Outs>
struct functor_program;

template <class Base, int Batch, class F, class... In, class... Out>
struct functor_program<Base, Batch, F, type_list<In...>, type_list<Out...>> : Base {
  F f;

  template <class Team>
  EACHWISE_DEVICE void run(Team& team) {
    constexpr bool packed = (marks_of<F> & mark_packed) != 0;
    if constexpr (check_arguments<packed, unmarked_t<F>, argument_t<packed, In>...>())
      open(team, indices_below<sizeof...(In)>{}, indices_below<sizeof...(Out)>{});
  }

 private:
  static constexpr int inputs = sizeof...(In);

  template <class Team, int... I, int... K>
  EACHWISE_DEVICE void open(Team& team, indices<I...> /*i*/, indices<K...> /*k*/) {
    [&](auto... in) {
      [&](auto... out) {
        team.template sweep<Batch>(f, inputs_of(in...), inputs_of(), inputs_of(), inputs_of(in...), out...);
        (finish<inputs + K>(team, out, type_tag<Out>{}), ...);
      }(output<inputs + K>(team, type_tag<Out>{})...);
    }(input<I, In>(team)...);
  }

  template <int K, class Source, class Team>
  EACHWISE_DEVICE static auto input(const Team& team) {
    using T = typename Source::element;
    if constexpr (is_array_in<Source>) {
      return team.template array<T, K>();
    } else if constexpr (is_cell_in<Source>) {
      return team.template cell<T, K>();
    } else if constexpr (same<Source, index_in>) {
      return team.template index<T, K>();
    } else {
      return team.template value<T, K>();
    }
  }

  template <int K, class Team, class T>
  EACHWISE_DEVICE static auto output(const Team& team, type_tag<array_out<T>> /*kind*/) {
    return team.template result<T, K>();
  }
  template <int K, class Team, class Reducer, class T>
  EACHWISE_DEVICE static auto output(const Team& team, type_tag<reduced_out<Reducer, T>> /*kind*/) {
    return team.template reduction<Reducer, Base::operands + K>();
  }

  template <int K, class Team, class Opened, class T>
  EACHWISE_DEVICE static void finish(const Team& /*team*/, Opened& /*out*/, type_tag<array_out<T>> /*kind*/) {}
  template <int K, class Team, class Opened, class Reducer, class T>
  EACHWISE_DEVICE static void finish(const Team& team, Opened& out, type_tag<reduced_out<Reducer, T>> /*kind*/) {
    team.template store<K>(result_of<T, 0, 1>(run_once(identity_fn{}, out.total())));
  }
};

}  // namespace eachwise::detail
