#include "loops.hpp"

#include <cstring>
#include <eachwise/device/math/dither.hpp>
#include <eachwise/device/math/graph_functions.hpp>
#include <eachwise/device/operands/registers.hpp>
#include <eachwise/plan/error.hpp>

namespace eachwise::detail::engine {
namespace {

/// Blocks are untyped memory, some of it the caller's, where a bool may be any non-zero byte.
template <class T>
T read(const void* block, std::size_t i) {
  const u8* address = static_cast<const u8*>(block) + i * sizeof(T);
  if constexpr (same<T, bool>) {
    return *address != 0;
  } else {
    return read_as<T>(address);
  }
}

template <class T>
void write(void* block, std::size_t i, const T& value) {
  write_as(static_cast<u8*>(block) + i * sizeof(T), value);
}

template <class F, op Code, class T>
void run_function(void* out, const loop_arguments& args, std::size_t count) {
  constexpr function_facts known = facts(Code);
  constexpr F f;
  using magnitude = choose_t<is_complex<T>, decltype(eachwise::abs(T{})), T>;
  using result = choose_t<known.gives == yields::truth, bool, choose_t<known.gives == yields::magnitude, magnitude, T>>;
  const auto [a, b, c] = args;
  for (std::size_t i = 0; i < count; ++i) {
    if constexpr ((Code == op::fmod || Code == op::quotient) && integer<T>) {
      if (read<T>(b, i) == 0) fail("ZeroDivisionError");  // as PyTorch raises on the CPU
    }
    if constexpr (known.arity == 1) {
      write(out, i, convert<result>(f(read<T>(a, i))));
    } else if constexpr (known.arity == 2) {
      write(out, i, convert<result>(f(read<T>(a, i), read<T>(b, i))));
    } else {
      write(out, i, convert<result>(f(read<choose_t<Code == op::where, bool, T>>(a, i), read<T>(b, i), read<T>(c, i))));
    }
  }
}

template <class F, op Code>
loop function_loop(dtype type) {
  return with_type(type, []<class T>(type_tag<T>) -> loop {
    if constexpr (takes(Code, category_of<T>) && !quarter_float<T>) {
      return &run_function<F, Code, T>;
    } else {
      return nullptr;
    }
  });
}

template <class From, class To>
void run_cast(void* out, const loop_arguments& args, std::size_t count) {
  const void* from = args[0];
  for (std::size_t i = 0; i < count; ++i) write(out, i, convert<To>(read<From>(from, i)));
}

void run_dither(void* out, const loop_arguments& args, std::size_t count) {
  const auto [x, counter, stream] = args;
  for (std::size_t i = 0; i < count; ++i)
    write(out, i, dither(read<float>(x, i), read<i32>(counter, i), read<i32>(stream, i)));
}

}  // namespace

loop cast_loop(dtype from, dtype to) {
  return with_type(from, [to]<class From>(type_tag<From>) {
    return with_type(to, []<class To>(type_tag<To>) -> loop { return &run_cast<From, To>; });
  });
}

loop loop_for(const graph& g, const node& n) {
  const dtype argument = g[n.arguments().back()].type;
  switch (n.code) {
#define EACHWISE_ROW(name, arity, takes, gives, row) \
  case op::name:                                     \
    return function_loop<plain_t<decltype(graph_functions::name)>, op::name>(argument);
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
    case op::dither:
      return &run_dither;
    case op::reinterpret:
      return with_type(n.type, []<class T>(type_tag<T>) -> loop {
        return [](void* out, const loop_arguments& args, std::size_t count) {
          std::memmove(out, args[0], count * sizeof(T));
        };
      });
    default:
      return cast_loop(argument, n.type);
  }
}

void repeat(void* out, const void* element, dtype type, std::size_t count) {
  with_type(type, [&]<class T>(type_tag<T>) {
    const T value = read<T>(element, 0);
    for (std::size_t i = 0; i < count; ++i) write(out, i, value);
  });
}

}  // namespace eachwise::detail::engine
