// What the examples share: memory that both sides can touch, and a check of a result.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <eachwise/eachwise.cuh>

namespace ew = eachwise;

inline cudaStream_t open_stream() {
  cudaStream_t stream = nullptr;
  if (cudaStreamCreate(&stream) == cudaSuccess) return stream;
  std::puts("Skipped: this example needs a GPU.");
  std::exit(77);
}

/// n copies of a value, in managed memory that lasts until the program ends.
template <class T>
T* filled(long long n, T value) {
  T* array = nullptr;
  if (cudaDeviceSynchronize() != cudaSuccess || cudaMallocManaged(&array, n * sizeof(T)) != cudaSuccess) std::abort();
  for (long long i = 0; i < n; ++i) array[i] = value;
  return array;
}

/// Waits for the GPU, prints a result, and ends the program if it is wrong.
template <class T>
void expect(const char* name, const T& result, float expected) {
  if (cudaDeviceSynchronize() != cudaSuccess) std::abort();
  std::printf("%s = %g\n", name, static_cast<float>(result));
  if (static_cast<float>(result) != expected) std::exit(EXIT_FAILURE);
}
