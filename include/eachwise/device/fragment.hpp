// A thread's share of a tile, in registers, for people who write their own kernels.
#pragma once

#include "operands/norm.hpp"

namespace eachwise {
namespace detail {

/// The types of the scopes: a thread's place among those that share a tile, and their reduction.
template <int Lanes>
struct lanes_scope {
  static_assert(Lanes > 0 && 32 % Lanes == 0, "eachwise: a subwarp has 1, 2, 4, 8, 16 or 32 threads");
  EACHWISE_DEVICE static u32 rank() { return thread_in_block() % Lanes; }
  EACHWISE_DEVICE static u32 size() { return Lanes; }
  template <class R, class State>
  EACHWISE_DEVICE static State reduce(R& reducer, const State& state) {
    return reduce_warp<Lanes>(reducer, state, ~0U >> (32 - Lanes) << (thread_in_block() % 32 - rank()));
  }
};

struct block_scope {
  EACHWISE_DEVICE static u32 rank() { return thread_in_block(); }
  EACHWISE_DEVICE static u32 size() { return threads_in_block(); }
  template <class R, class State>
  EACHWISE_DEVICE static State reduce(R& reducer, const State& state) {
    return reduce_block(reducer, state, size());
  }
};

template <class T>
concept has_unary_plus = requires(T x) { +x; };

}  // namespace detail

/// The threads that share a tile. A block must consist of whole warps.
EACHWISE_OBJECT detail::lanes_scope<32> warp{};
EACHWISE_OBJECT detail::block_scope block{};
/// So many neighbouring threads of a warp, which need not wait for its others.
template <int Threads>
inline constexpr detail::lanes_scope<Threads> subwarp{};

/// N elements of a tile of N x (threads in the scope). Threads take turns at runs of up to 8 elements, so accesses
/// coalesce and neighbours in memory share a register. Fragments of one N line up whatever their T.
template <class T, int N>
class fragment {
  using stored = detail::stored_t<T>;
  static constexpr int run = detail::power_of_two_in(N, 8);
  using run_registers = detail::registers<stored, run>;
  static constexpr int width = detail::power_of_two_in(run_registers::bytes, 16);

  template <class, int>
  friend class fragment;
  run_registers runs_[N / run];

  template <class Scope>
  EACHWISE_DEVICE static long long start_of(int r, Scope /*scope*/) {
    return (static_cast<long long>(r) * Scope::size() + Scope::rank()) * run;
  }
  EACHWISE_DEVICE static bool is_aligned(const void* p) { return reinterpret_cast<detail::u64>(p) % width == 0; }

 public:
  static constexpr long long whole_tile = 0x7FFFFFFFFFFFFFFF;

  /// This thread's share of the tile at any address. Elements from `count` on are not read, and hold `fill`.
  template <class Scope, class Fill = stored>
  EACHWISE_DEVICE static fragment load(Scope scope, const T* tile, long long count = whole_tile,
                                       const Fill& fill = {}) {
    fragment loaded{};
    const auto* data = reinterpret_cast<const stored*>(tile);
    if (is_aligned(tile) && count >= static_cast<long long>(N) * Scope::size()) {
      EACHWISE_UNROLL
      for (int r = 0; r < N / run; ++r)
        loaded.runs_[r] = run_registers::template load<width>(data + start_of(r, scope));
      return loaded;
    }
    EACHWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      const long long at = loaded.index(scope, i);
      loaded.runs_[i / run].set(i % run, at < count ? data[at] : detail::convert<stored>(fill));
    }
    return loaded;
  }

  /// Writes this thread's share of the first `count` elements of the tile.
  template <class Scope>
  EACHWISE_DEVICE void store(Scope scope, T* tile, long long count = whole_tile) const {
    auto* data = reinterpret_cast<stored*>(tile);
    if (is_aligned(tile) && count >= static_cast<long long>(N) * Scope::size()) {
      EACHWISE_UNROLL
      for (int r = 0; r < N / run; ++r) runs_[r].template store<width>(data + start_of(r, scope));
      return;
    }
    EACHWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (index(scope, i) < count) data[index(scope, i)] = runs_[i / run].get(i % run);
    }
  }

  /// The position in the tile of this thread's element i.
  template <class Scope>
  EACHWISE_DEVICE static long long index(Scope scope, int i) {
    return start_of(i / run, scope) + i % run;
  }

  /// Element i, as a functor would receive it. Keep i a constant, or the fragment moves to local memory.
  EACHWISE_DEVICE auto operator[](int i) const { return detail::argument<false>(runs_[i / run], i % run); }

  /// f of each element and of those at its place in the other fragments, stored as Out; as in `transform`.
  template <class Out = T, class F, class... Other>
  EACHWISE_DEVICE fragment<Out, N> map(F f, const fragment<Other, N>&... others) const {
    using namespace detail;
    using result = stored_t<Out>;
    constexpr bool packed = runs_packed<F, type_list<stored, stored_t<Other>...>, type_list<result>>;
    fragment<Out, N> mapped{};
    if constexpr (check_arguments<packed, unmarked_t<F>, decltype(argument<packed>(runs_[0], 0)),
                                  decltype(argument<packed>(others.runs_[0], 0))...>()) {
      EACHWISE_UNROLL
      for (int r = 0; r < N / run; ++r) {
        const auto all = apply<run, packed>(f, runs_[r], others.runs_[r]...);
        const auto values = results_for_output<0, 1, result>(all);
        static_assert(values.always_kept, "eachwise: a fragment's map must give a value for every element");
        mapped.runs_[r] = values.template as<result>();
      }
    }
    return mapped;
  }

  /// The reduction of the whole tile. Every thread of the scope calls this, and gets the result.
  template <class Scope, class Reducer>
  EACHWISE_DEVICE auto reduce(Scope scope, Reducer reducer) const {
    using namespace detail;
    if constexpr (same<Reducer, norm_order>) {
      using real = choose_t<one_of<own_t<T>, double, complex<double>>, double, float>;
      return reducer.p == 2 ? reduce(scope, euclidean_norm<real>{}) : reduce(scope, power_norm<real>(reducer.p));
    } else if constexpr (has_identity<unmarked_t<Reducer>>) {
      using value = as_number_t<widened_t<stored>>;
      if constexpr ((marks_of<Reducer> & mark_packed) != 0 || !has_unary_plus<value>) {
        return reduce(scope, builtin_reducer<stored>(reducer));
      } else {
        return reduce(scope, builtin_reducer<decltype(+some<value>())>(reducer));
      }
    } else {
      using state = state_t<Reducer>;
      const state total = Scope::reduce(reducer, fold(reducer, all_elements()));
      return reducer.finish(convert<widened_t<state>>(total));
    }
  }

 private:
  EACHWISE_DEVICE detail::registers<stored, N> all_elements() const {
    if constexpr (run_registers::bytes % 4 == 0) {
      return detail::bit_cast<detail::registers<stored, N>>(*this);
    } else {
      detail::registers<stored, N> joined{};
      EACHWISE_UNROLL
      for (int i = 0; i < N; ++i) joined.set(i, runs_[i / run].get(i % run));
      return joined;
    }
  }
};

}  // namespace eachwise
