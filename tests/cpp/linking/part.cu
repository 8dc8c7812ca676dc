// Built twice, with different architectures and options, as the function PART. Both make the same calls.
#include <eachwise/eachwise.cuh>

#include "parts.hpp"

namespace ew = eachwise;

extern "C" outcome PART() {
  constexpr int n = 1 << 24;
  constexpr int rounds = 100;
  float* x = nullptr;
  cudaStream_t stream = nullptr;
  if (cudaStreamCreate(&stream) != cudaSuccess) return {};
  if (cudaMalloc(&x, (n + rounds + 1) * sizeof(float)) != cudaSuccess) throw std::bad_alloc();
  float* const results = x + n;

  // Sums of a power of two are exact in any order. The lambda makes the first kernel of each sum this part's own, so
  // that only the second could be the other part's.
  for (int round = 0; round < rounds; ++round) {
    ew::transform(stream, n, ew::in(std::ldexp(1.0F, round), 1.0F), ew::out(x), ew::mul);
    ew::transform_reduce(stream, n, ew::in(x), results + round, ew::add, [] __device__(float v) { return v; });
  }
  ew::transform(stream, 1, ew::in(0x1p-100F, 0x1p-40F), ew::out(results + rounds), ew::mul);

  float found[rounds + 1] = {};
  cudaStreamSynchronize(stream);
  cudaMemcpy(found, results, sizeof found, cudaMemcpyDefault);
  outcome seen{true, 0, found[rounds] != 0};
  for (int round = 0; round < rounds; ++round) seen.right_sums += found[round] == std::ldexp(1.0F * n, round) ? 1 : 0;
  cudaFree(x);
  cudaStreamDestroy(stream);
  return seen;
}

/// Never called: it brings the rest of the library into the object, for check_symbols.cmake.
[[gnu::used]] static void other_calls(const std::vector<__half*>& xs, float* x) {
  ew::transform_each(nullptr, std::vector{1}, ew::in(xs), ew::out(xs), ew::lgamma);
  ew::transform_reduce_each(ew::cpu, std::vector{1}, ew::in(xs), x, ew::norm(3), ew::lgamma);
}
