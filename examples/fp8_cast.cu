// A scaled cast to fp8 that finds the largest magnitude, for the next scale, in the same pass.
#include <cuda_fp8.h>

#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const long long n = 100'001;
  __nv_bfloat16* x = filled<__nv_bfloat16>(n, 0.75F);
  x[77'777] = -7.0F;
  __nv_fp8_e4m3* y = filled(n, __nv_fp8_e4m3(0.0F));
  const float* scale = filled(1, 64.0F);
  float* largest = filled(1, 0.0F);

  ew::transform(stream, n, ew::in(x, ew::value_at(scale)), ew::out(y, ew::reduce_into(largest, ew::maximum)),
                [] __device__(float x, float scale) { return cuda::std::make_tuple(x * scale, ew::abs(x)); });
  expect("largest magnitude", *largest, 7);
  expect("its code's value", y[77'777], -448);
  expect("another", y[n - 1], 48);

  // 1.05 x 0.75 lies between the codes for 0.75 and 0.8125.
  ew::transform(stream, n, ew::in(x, ew::index), ew::out(y), [] __device__(float x, long long i) {
    return ew::round_stochastically<__nv_fp8_e4m3>(1.05F * x, i, /*seed=*/42);
  });
  float* sum = filled(1, 0.0F);
  ew::transform_reduce(stream, 70'000, ew::in(y), sum, ew::add, [] __device__(float y) { return y / 70'000; });
  ew::transform(stream, 1, ew::in(sum), ew::out(sum),
                [] __device__(float mean) { return ew::abs(mean - 0.7875F) < 1e-3F; });
  expect("stochastic rounding kept the mean", *sum, 1);
}
