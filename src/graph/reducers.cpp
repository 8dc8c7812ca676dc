#include "reducers.hpp"

#include <cstring>
#include <eachwise/device/operands/norm.hpp>
#include <eachwise/device/operands/outputs.hpp>
#include <eachwise/plan/error.hpp>

namespace eachwise::detail::engine {
namespace {

template <class R, class Value>
struct reducer_functions {
  using source_type = partials_out<R>;
  using state = state_t<R>;
  static_assert(sizeof(source_type) <= sizeof(reducer_source) && sizeof(state) <= widest_accumulator);

  static source_type open(const void* source) {
    return bit_cast<source_type>(read_as<byte_array<sizeof(source_type)>>(static_cast<const u8*>(source)));
  }

  static R make(double order) {
    if constexpr (requires { R::op.p; }) {
      return R(static_cast<decltype(R::op.p)>(order));
    } else if constexpr (has_identity<decltype(R::op)>) {
      return builtin_reducer<state>(decltype(R::op){});
    } else {
      return {};
    }
  }

  static reducer_source make_source(void* partials, double order) {
    const source_type source{static_cast<state*>(partials), make(order)};
    reducer_source bytes{};
    std::memcpy(bytes.bytes, &source, sizeof source);
    return bytes;
  }

  template <class Leaf>
  static state pairwise(const R& reducer, std::size_t first, std::size_t end, const Leaf& leaf) {
    if (end - first > 8) {
      const std::size_t middle = first + (end - first) / 2;
      return reducer.op(pairwise(reducer, first, middle, leaf), pairwise(reducer, middle, end, leaf));
    }
    state total = reducer.identity;
    for (std::size_t i = first; i < end; ++i) total = reducer.op(total, leaf(i));
    return total;
  }

  static void reset(const void* source, u32 partial) {
    const source_type s = open(source);
    s.partials[partial] = s.reducer.identity;
  }

  static void accumulate(const void* source, u32 partial, const void* values, std::size_t count, fold_loop fold) {
    const source_type s = open(source);
    const auto folded = [&](double scale) {
      Value total{};
      fold(&total, values, count, scale);
      return total;
    };
    state& total = s.partials[partial];
    if constexpr (same<state, Value>) {
      total = s.reducer.op(total, fold != nullptr ? folded(1) : one_by_one(s, values, count));
    } else if constexpr (same<R, euclidean_norm<choose_t<real_float<Value>, Value, float>>> && real_float<Value>) {
      total = s.reducer.op(total, R::classified(folded));
    } else {
      total = s.reducer.op(total, one_by_one(s, values, count));
    }
  }

  static state one_by_one(const source_type& s, const void* values, std::size_t count) {
    return pairwise(s.reducer, 0, count, [&](std::size_t i) -> state {
      const auto value = registers<Value, 1>::load(static_cast<const u8*>(values) + i * sizeof(Value));
      if constexpr (requires { s.reducer.lift(value); }) {
        return s.reducer.lift(value);
      } else {
        return value.get(0);
      }
    });
  }

  static void finish(const void* source, u32 first, u32 end, void* result) {
    const source_type s = open(source);
    write_as(static_cast<u8*>(result),
             s.reducer.finish(pairwise(s.reducer, first, end, [&](std::size_t i) { return s.partials[i]; })));
  }
};

struct row {
  op code;
  dtype type;
  erased_reducer reducer;
};

template <class Value, class R>
constexpr row row_of(op code, dtype type, dtype takes, const char* spelling) {
  using functions = reducer_functions<R, Value>;
  return {code,
          type,
          {spelling, sizeof(partials_out<R>), sizeof(state_t<R>), takes, &functions::make_source, &functions::reset,
           &functions::accumulate, &functions::finish}};
}

#define EACHWISE_ROW(code, type, takes, value, ...) \
  row_of<value, __VA_ARGS__>(op::code, dtype::type, dtype::takes, #__VA_ARGS__)
#define EACHWISE_PLAIN(code, type, cxx, fn) EACHWISE_ROW(code, type, type, cxx, basic_reducer<fn, cxx>)
#define EACHWISE_ORDERED(code, fn)                                                \
  EACHWISE_PLAIN(code, int64, i64, fn), EACHWISE_PLAIN(code, float32, float, fn), \
      EACHWISE_PLAIN(code, float64, double, fn)
#define EACHWISE_NORM(code, norm)                                          \
  EACHWISE_ROW(code, float32, float32, float, norm<float>),                \
      EACHWISE_ROW(code, float64, float64, double, norm<double>),          \
      EACHWISE_ROW(code, float32, complex64, complex<float>, norm<float>), \
      EACHWISE_ROW(code, float64, complex128, complex<double>, norm<double>)

constexpr row rows[] = {
    EACHWISE_ORDERED(sum, function<add_op>),
    EACHWISE_PLAIN(sum, complex64, complex<float>, function<add_op>),
    EACHWISE_PLAIN(sum, complex128, complex<double>, function<add_op>),
    EACHWISE_ORDERED(largest, maximum_fn),
    EACHWISE_ORDERED(smallest, minimum_fn),
    EACHWISE_NORM(norm2, euclidean_norm),
    EACHWISE_NORM(norm, power_norm),
};

}  // namespace

const erased_reducer& reducer_for(const graph& g, const node& reduction) {
  const auto is_complex_type = [](dtype type) { return facts(type).kind == category::complex; };
  for (const row& known : rows) {
    if (known.code == reduction.code && known.type == reduction.type &&
        is_complex_type(known.reducer.takes) == is_complex_type(g[reduction.args[0]].type)) {
      return known.reducer;
    }
  }
  throw unsupported(concat("no such reduction accumulates in ", facts(reduction.type).name));
}

}  // namespace eachwise::detail::engine
