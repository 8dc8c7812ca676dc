// Elementwise functions over one array.
#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const long long n = 100'000;
  const float k = 3;
  float* a = filled(n, 0.0F);
  float* b = filled(n, 1.0F);
  float* c = filled(n, 2.0F);
  __nv_bfloat16* x = filled<__nv_bfloat16>(n, 3.0F);
  __nv_bfloat16* y = filled<__nv_bfloat16>(n, -2.0F);
  __nv_bfloat16* z = filled<__nv_bfloat16>(n, 0.0F);

  ew::transform(stream, n, ew::in(b, c), ew::out(a), [k] __device__(float b, float c) { return b + k * c; });
  expect("b + k c", a[n - 1], 7);

  // A built-in function, with numbers as inputs, in place.
  ew::transform(stream, n, ew::in(a, 0.0F, 6.0F), ew::out(a), ew::clamp);
  expect("clamped", a[0], 6);

  // Two outputs, the second written only at even positions.
  ew::transform(stream, n, ew::in(a, ew::index), ew::out(b, c), [] __device__(float a, long long i) {
    return cuda::std::make_tuple(ew::sqrt(a + 3), ew::store_if(i % 2 == 0, -a));
  });
  expect("root", b[1], 3);
  expect("even", c[0], -6);
  expect("odd", c[1], 2);

  // Scalar code, run on two bf16 values an instruction.
  ew::transform(stream, n, ew::in(x, y), ew::out(z),
                ew::packed([] __device__(auto x, auto y) { return ew::where(x > y, x * y + 1, x); }));
  expect("packed", z[n - 1], -5);

  // A policy of one's own.
  const ew::policy policy{.threads = 128, .vectors = 4};
  ew::transform(ew::on(stream).with(policy), n, ew::in(b), ew::out(a), ew::neg);
  expect("negated", a[0], -3);

  // Host memory, on the calling thread.
  std::vector<float> host{-1, 2};
  ew::transform(ew::cpu, 2, ew::in(host.data()), ew::out(host.data()), ew::relu);
  expect("relu", host[0], 0);
}
