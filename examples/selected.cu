// A transform of what cub::DeviceSelect kept. The host never learns how many that is.
#include <cub/device/device_select.cuh>

#include "example.cuh"

struct is_positive {
  __device__ bool operator()(float x) const { return x > 0; }
};

int main() {
  cudaStream_t stream = open_stream();
  const int n = 100'000;
  float* values = filled(n, -1.0F);
  for (int i = 0; i < n; i += 16) values[i] = 9;
  float* kept = filled(n, -1.0F);
  int* count = filled(1, 0);
  std::size_t bytes = 0;
  if (cub::DeviceSelect::If(nullptr, bytes, values, kept, count, n, is_positive{}) != cudaSuccess) return 1;
  char* temporary = filled<char>(static_cast<long long>(bytes), 0);

  if (cub::DeviceSelect::If(temporary, bytes, values, kept, count, n, is_positive{}, stream) != cudaSuccess) return 1;
  ew::transform(stream, ew::size_at(count, n), ew::in(kept), ew::out(kept), ew::sqrt);
  expect("the last that was kept", kept[n / 16 - 1], 3);
  expect("the one after it", kept[n / 16], -1);
}
