#include "loops.hpp"

#include <cstring>
#include <eachwise/plan/error.hpp>

#include "element.hpp"

namespace eachwise::detail::engine {
namespace {

template <class Element>
void run_elements(void* out, const loop_arguments& args, std::size_t count) {
  const auto [a, b, c] = args;
  for (std::size_t i = 0; i < count; ++i) set_element(out, i, Element::at(a, b, c, i));
}

template <class F, op Code, class T>
void run_function(void* out, const loop_arguments& args, std::size_t count) {
  if constexpr ((Code == op::fmod || Code == op::quotient) && integer<T>) {
    for (std::size_t i = 0; i < count; ++i) {
      if (element_at<T>(args[1], i) == 0) fail("ZeroDivisionError");  // as PyTorch raises on the CPU
    }
  }
  run_elements<function_element<F, Code, T>>(out, args, count);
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

loop cast_loop(dtype from, dtype to) {
  return with_type(from, [to]<class From>(type_tag<From>) {
    return with_type(to, []<class To>(type_tag<To>) -> loop { return &run_elements<cast_element<From, To>>; });
  });
}

}  // namespace

loop loop_for(op code, dtype argument, dtype result) {
  switch (code) {
#define EACHWISE_ROW(name, arity, takes, gives, row) \
  case op::name:                                     \
    return function_loop<plain_t<decltype(graph_functions::name)>, op::name>(argument);
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
    case op::dither:
      return &run_elements<dither_element>;
    case op::reinterpret:
      return with_type(result, []<class T>(type_tag<T>) -> loop {
        return [](void* out, const loop_arguments& args, std::size_t count) {
          std::memmove(out, args[0], count * sizeof(T));
        };
      });
    default:
      return cast_loop(argument, result);
  }
}

void repeat(void* out, const void* element, dtype type, std::size_t count) {
  with_type(type, [&]<class T>(type_tag<T>) {
    const T value = element_at<T>(element, 0);
    for (std::size_t i = 0; i < count; ++i) set_element(out, i, value);
  });
}

}  // namespace eachwise::detail::engine
