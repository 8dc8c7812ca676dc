// Structs, neighbours, divergence and register pressure.
#include "../library.cuh"

namespace bench {
namespace {

template <class T>
struct rgb {
  using value_type = T;
  T r, g, b;
};

struct grayscale {
  /// Explicit fma, so that every kernel rounds in the same places.
  template <class T>
  __device__ T operator()(rgb<T> c) const {
    return ew::fma(T{0.2989}, c.r, ew::fma(T{0.587}, c.g, T{0.114} * c.b));
  }
};

struct alignas(8) complex64 {
  using value_type = float;
  float re, im;
};

struct by_magnitude {
  __device__ bool operator()(complex64 a, complex64 b) const {
    return ew::fma(a.re, a.re, a.im * a.im) < ew::fma(b.re, b.re, b.im * b.im);
  }
};

struct fibonacci {
  __device__ std::uint32_t operator()(std::int64_t m) const {
    std::uint32_t current = 0;
    std::uint32_t next = 1;
    for (std::int64_t i = 0; i < m; ++i) {
      const std::uint32_t sum = current + next;
      current = next;
      next = sum;
    }
    return current;
  }
};

/// Every value of the chain is needed again after its end, so all stay in registers.
template <int Registers>
struct heavy {
  __device__ std::uint32_t operator()(std::uint32_t x) const {
    std::uint32_t held[Registers];
    held[0] = x;
#pragma unroll
    for (int i = 1; i < Registers; ++i) held[i] = held[i - 1] * held[i - 1] + 1;
#pragma unroll
    for (int i = 0; i < Registers; ++i) held[i] = held[i] * held[i] % 19;
#pragma unroll
    for (int i = 0; i < Registers; ++i) held[i] = held[Registers - i - 1] * held[i];
    std::uint32_t sum = 0;
#pragma unroll
    for (int i = 0; i < Registers; ++i) sum += held[i];
    return sum;
  }
};

template <class T>
void add_grayscale() {
  constexpr inputs<rgb<T>> pixels;
  add_transform<T>(describe<T>("struct/grayscale/" + type_name<T>(), pixels), pixels, grayscale{});
}

void add_neighbours() {
  constexpr inputs<complex64, complex64> pairs;
  row described = describe<bool>("struct/neighbours/c64", pairs);
  described.arrays[1].neighbour = true;
  add_transform<bool>(described, pairs, by_magnitude{});
}

void add_fibonacci() {
  constexpr inputs<std::int64_t> m;
  add_transform<std::uint32_t>(describe<std::uint32_t>("compute/fib/i64", m, {0, 43}), m, fibonacci{});
}

template <int Registers>
void add_heavy() {
  constexpr inputs<std::uint32_t> x;
  row described = describe<std::uint32_t>("compute/heavy" + std::to_string(Registers) + "/u32", x);
#if !defined(BENCH_CUB)
  if constexpr (Registers <= 64) {
    described.contestants = {{"ew::costly", transform_runner<std::uint32_t>(x, ew::costly(heavy<Registers>{}))}};
  }
#endif
  add_transform<std::uint32_t>(described, x, heavy<Registers>{});
}

const registration rows[] = {add_grayscale<float>, add_grayscale<double>, add_neighbours, add_fibonacci,
                             add_heavy<32>,        add_heavy<64>,         add_heavy<128>, add_heavy<256>};

}  // namespace
}  // namespace bench
