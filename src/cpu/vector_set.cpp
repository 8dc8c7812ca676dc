// The loops for vectors of EACHWISE_VECTOR_BYTES. The compiler makes them from the scalar definitions that the GPU
// uses, and the C library's functions are SLEEF's or those of float_functions.hpp.
//
// The instructions are enabled for each loop and not for the file, whose inline functions the linker shares.
#include <algorithm>
#include <bit>
#include <cstring>
#include <eachwise/device/operands/reducer.hpp>

#include "float_functions.hpp"
#include "vector_loops.hpp"

#if EACHWISE_VECTOR_BYTES == 64
#define EACHWISE_LOOP [[gnu::flatten, gnu::target("avx512bw,avx512dq,avx512vl,fma")]]
#elif EACHWISE_VECTOR_BYTES == 32
#define EACHWISE_LOOP [[gnu::flatten, gnu::target("avx2,fma")]]
#else
#define EACHWISE_LOOP [[gnu::flatten]]
#endif

namespace eachwise::detail::engine {
namespace {

constexpr int vector_bytes = EACHWISE_VECTOR_BYTES;
constexpr const char* compiler_options = vector_bytes == 64   ? "-mavx512bw -mavx512dq -mavx512vl -mfma"
                                         : vector_bytes == 32 ? "-mavx2 -mfma"
                                                              : "";

template <class Element>
EACHWISE_LOOP void map_chunks(u8* out, const chunk_arguments& args, std::size_t chunks, void* /*library_function*/) {
  const auto [at, step, leap] = args;
  for (std::size_t done = 0, k = 0; done < chunks; ++done, k = next_chunk(k, leap, chunks)) {
    const u8* const a = at[0] + k * step[0];
    const u8* const b = at[1] + k * step[1];
    const u8* const c = at[2] + k * step[2];
    u8* const to = out + k * chunk * sizeof(Element::at(a, b, c, 0));
    EACHWISE_INDEPENDENT
    for (std::size_t i = 0; i < chunk; ++i) set_element(to, i, Element::at(a, b, c, i));
  }
}

/// A function as `outer(x, library(inner(x)))`, and the arguments for which that is within its stated error.
template <op Code, class T>
struct by_library {
  static constexpr const char* name = facts(Code).name;
  static constexpr int tenths_of_an_ulp = Code == op::hypot ? 5 : Code == op::erfc ? 15 : 10;

  EACHWISE_FN static T inner(T x) { return x; }
  EACHWISE_FN static T outer(T /*x*/, T y) { return y; }
  EACHWISE_FN static bool takes(T x) {
    if (Code == op::sinh || Code == op::cosh) return !(libm::fabs(x) > 709);
    if (Code == op::log1p || Code == op::lgamma) return !(libm::fabs(x) > T(1e30));
    return Code != op::erfc || !(x > 26);
  }
};

template <class T>
struct by_library<op::sigmoid, T> : by_library<op::exp, T> {
  EACHWISE_FN static T inner(T x) { return -libm::fabs(x); }
  EACHWISE_FN static T outer(T x, T small) { return sigmoid_op::from_exp(x, small); }
};

template <class F, op Code, class T>
EACHWISE_LOOP void library_chunks(u8* out, const chunk_arguments& args, std::size_t chunks, void* library_function) {
  using vector [[gnu::vector_size(vector_bytes)]] = T;
  using how = by_library<Code, T>;
  constexpr bool is_binary = facts(Code).arity == 2;
  const u8* a = args.at[0];
  const u8* b = args.at[1];
  for (; chunks != 0; --chunks, a += args.step[0], b += args.step[1], out += chunk * sizeof(T)) {
    alignas(vector_bytes) T y[chunk];
    int left_out = 0;
    for (std::size_t i = 0; i < chunk; ++i) {
      y[i] = how::inner(element_at<T>(a, i));
      left_out += how::takes(element_at<T>(a, i)) ? 0 : 1;
    }
    for (std::size_t i = 0; i < chunk; i += vector_bytes / sizeof(T)) {
      vector first;
      vector second;
      std::memcpy(&first, y + i, vector_bytes);
      if constexpr (is_binary) {
        std::memcpy(&second, b + i * sizeof(T), vector_bytes);
        first = reinterpret_cast<vector (*)(vector, vector)>(library_function)(first, second);
      } else {
        first = reinterpret_cast<vector (*)(vector)>(library_function)(first);
      }
      std::memcpy(y + i, &first, vector_bytes);
    }
    for (std::size_t i = 0; i < chunk; ++i) y[i] = how::outer(element_at<T>(a, i), y[i]);
    for (std::size_t i = 0; i < chunk && left_out != 0; ++i) {
      if (!how::takes(element_at<T>(a, i))) y[i] = function_element<F, Code, T>::at(a, b, nullptr, i);
    }
    std::memcpy(out, y, sizeof y);
  }
}

constexpr bool is_transcendental(op code) {
  return (code >= op::acos && code != op::rsqrt) || code == op::pow || code == op::atan2 || code == op::hypot ||
         code == op::exp2;
}

/// Graphs compute in 16 bits only where that gives float's result, and in no narrower integer than int32.
template <op Code, class T>
constexpr bool is_worth_a_loop() {
  constexpr bool has_no_instruction = Code == op::fmod || Code == op::quotient || Code == op::pow;
  if (half_float<T>)
    return Code <= op::mul || Code == op::neg || Code == op::abs || (Code >= op::minimum && Code <= op::ge);
  return takes(Code, category_of<T>) && one_of<T, bool, i32, i64, float, double> && !has_no_instruction;
}

template <class Bits>
struct selected_bits {
  EACHWISE_FN static Bits at(const void* condition, const void* a, const void* b, std::size_t i) {
    const Bits first = element_at<Bits>(a, i);
    const Bits second = element_at<Bits>(b, i);
    return element_at<u8>(condition, i) != 0 ? first : second;
  }
};

template <class Bits>
using same_element = cast_element<Bits, Bits>;

template <template <class> class Element>
vector_loop by_size(dtype type) {
  switch (facts(type).bytes) {
    case 1:
      return {&map_chunks<Element<u8>>};
    case 2:
      return {&map_chunks<Element<u16>>};
    case 4:
      return {&map_chunks<Element<u32>>};
    default:
      return {facts(type).bytes == 8 ? &map_chunks<Element<u64>> : nullptr};
  }
}

#if defined(__aarch64__)
using own_functions = float_functions<true>;
#else
using own_functions = float_functions<(vector_bytes > 16)>;
#endif

template <op Code>
struct own_element {
  EACHWISE_FN static float at(const void* a, const void* /*b*/, const void* /*c*/, std::size_t i) {
    return own_functions::of<Code>(element_at<float>(a, i));
  }
};

template <class F, op Code>
vector_loop function_loop(dtype type) {
  return with_type(type, [type]<class T>(type_tag<T>) -> vector_loop {
    if constexpr (Code == op::where) {
      return by_size<selected_bits>(type);
    } else if constexpr (own_functions::has(Code) && same<T, float>) {
      return {&map_chunks<own_element<Code>>, nullptr, true};
    } else if constexpr (is_transcendental(Code) && real_float<T>) {
      using how = by_library<Code, T>;
      void* const found = sleef_function(how::name, type, vector_bytes, how::tenths_of_an_ulp);
      return {found == nullptr ? nullptr : &library_chunks<F, Code, T>, found, true};
    } else if constexpr (is_worth_a_loop<Code, T>()) {
      return {&map_chunks<function_element<F, Code, T>>};
    } else {
      return {};
    }
  });
}

/// Other conversions are rare, since values pass through the type that they are computed in.
template <class From, class To>
constexpr bool is_usual_cast = !is_complex<From> && !is_complex<To> && !same<From, To> &&
                               (same<From, float> || same<To, float> || (whole<To> && one_of<From, bool, i32, i64>) ||
                                (whole<From> && one_of<To, i32, i64>));

vector_loop loop_for(op code, dtype argument, dtype result) {
  switch (code) {
#define EACHWISE_ROW(name, arity, takes, gives, row) \
  case op::name:                                     \
    return function_loop<plain_t<decltype(graph_functions::name)>, op::name>(argument);
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
    case op::dither:
      return {&map_chunks<dither_element>};
    case op::reinterpret:
      return by_size<same_element>(argument);
    default:
      return with_type(argument, [result]<class From>(type_tag<From>) {
        return with_type(result, []<class To>(type_tag<To>) -> vector_loop {
          if constexpr (is_usual_cast<From, To>) return {&map_chunks<cast_element<From, To>>};
          return {};
        });
      });
  }
}

template <op Reduction>
using combiner =
    choose_t<Reduction == op::largest, maximum_fn, choose_t<Reduction == op::smallest, minimum_fn, function<add_op>>>;

/// Each lane of a chunk has its own total, and those are then combined pairwise.
template <op Reduction, class Stored>
EACHWISE_LOOP void fold_chunks(void* result, const void* values, std::size_t count, double scale) {
  using T = widened_t<Stored>;
  using combine = combiner<Reduction>;
  const auto factor = static_cast<choose_t<real_float<T>, T, double>>(scale);
  const auto term = [=](Stored stored) -> T {
    const T x = convert<T>(stored);
    if constexpr (Reduction == op::norm2) return (x * factor) * (x * factor);
    return x;
  };
  T totals[chunk];
  std::fill_n(totals, chunk, identity_of<T>(combine{}));
  constexpr std::size_t run = 16;  // chunks, which are added up first so that errors grow slowly
  const std::size_t chunks = count / chunk;
  const std::size_t leap = chunks > run && chunks % most_streams == 0 ? chunks / most_streams : 1;
  for (std::size_t done = 0, k = 0; done < chunks;) {
    const std::size_t end = std::min(chunks, done + run);
    T of_run[chunk];
    for (std::size_t i = 0; i < chunk; ++i) of_run[i] = term(element_at<Stored>(values, k * chunk + i));
    while (k = next_chunk(k, leap, chunks), ++done < end) {
      for (std::size_t i = 0; i < chunk; ++i)
        of_run[i] = combine{}(of_run[i], term(element_at<Stored>(values, k * chunk + i)));
    }
    for (std::size_t i = 0; i < chunk; ++i) totals[i] = combine{}(totals[i], of_run[i]);
  }
  for (std::size_t i = 0; i < count % chunk; ++i)
    totals[i] = combine{}(totals[i], term(element_at<Stored>(values, chunks * chunk + i)));
  _Pragma("GCC unroll 8") for (std::size_t half = chunk / 2; half != 0; half /= 2) {
    _Pragma("GCC unroll 1") for (std::size_t i = 0; i < half; ++i) totals[i] = combine{}(totals[i], totals[i + half]);
  }
  set_element(result, 0, totals[0]);
}

fold_loop fold_for(op reduction, dtype type) {
  return with_type(type, [reduction]<class T>(type_tag<T>) -> fold_loop {
    if constexpr (one_of<T, i64, float, double, float16, bfloat16>) {
      if (reduction == op::sum) return &fold_chunks<op::sum, T>;
      if (reduction == op::largest) return &fold_chunks<op::largest, T>;
      if (reduction == op::smallest) return &fold_chunks<op::smallest, T>;
    }
    if constexpr (real_float<T> || half_float<T>) return reduction == op::norm2 ? &fold_chunks<op::norm2, T> : nullptr;
    return nullptr;
  });
}

/// Neighbours are combined, and then their totals. Padded to a power of two, all rows are one loop at each level.
template <op Reduction, class T>
EACHWISE_LOOP void fold_rows(u8* totals, const u8* values, std::size_t rows, std::size_t length) {
  using combine = combiner<Reduction>;
  const T identity = identity_of<T>(combine{});
  const std::size_t width = std::bit_ceil(length);
  alignas(vector_bytes) T terms[2 * block_size];
  const std::size_t filled = width == length ? rows * length : 0;
  std::memcpy(terms, values, filled * sizeof(T));
  std::fill(terms + filled, terms + (rows * width + chunk - 1) / chunk * chunk, identity);
  for (std::size_t row = 0; row < rows && width != length; ++row)
    std::memcpy(terms + row * width, values + row * length * sizeof(T), length * sizeof(T));
  for (std::size_t count = rows * width; count > rows; count /= 2) {
    for (std::size_t first = 0; first < count; first += chunk) {
      T pairs[chunk / 2];
      for (std::size_t i = 0; i < chunk / 2; ++i) pairs[i] = combine{}(terms[first + 2 * i], terms[first + 2 * i + 1]);
      std::memcpy(terms + first / 2, pairs, sizeof pairs);
    }
  }
  for (std::size_t row = 0; row < rows; ++row) set_element<T>(totals, row, combine{}(identity, terms[row]));
}

rows_loop fold_rows_for(op reduction, dtype type) {
  return with_type(type, [reduction]<class T>(type_tag<T>) -> rows_loop {
    if constexpr (one_of<T, i64, float, double>) {
      if (reduction == op::sum) return &fold_rows<op::sum, T>;
      if (reduction == op::largest) return &fold_rows<op::largest, T>;
      if (reduction == op::smallest) return &fold_rows<op::smallest, T>;
    }
    return nullptr;
  });
}

}  // namespace

extern const vector_set EACHWISE_VECTOR_SET{EACHWISE_VECTOR_NAME, compiler_options, &loop_for, &fold_for,
                                            &fold_rows_for};

}  // namespace eachwise::detail::engine
