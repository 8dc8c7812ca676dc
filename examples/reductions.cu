// Reductions of one array and of lists.
#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const long long n = 10'000;
  float* x = filled(n, 3.0F);
  float* y = filled(n, -4.0F);
  float* result = filled(1, 0.0F);
  float* results = filled(2, 0.0F);
  const std::vector<long long> sizes{n, n};
  const std::vector<float*> xs{x, y};

  // The dot product: a reducer, then a map.
  ew::transform_reduce(stream, n, ew::in(x, y), result, ew::add, ew::mul);
  expect("dot product", *result, -120'000);

  // The largest magnitude in each item, and the 2-norm of all items together.
  ew::transform_reduce_each(stream, sizes, ew::in(xs), results, ew::maximum, ew::abs);
  ew::transform_reduce_each(stream, sizes, ew::in(xs), ew::total(result), ew::norm(2));
  expect("largest magnitude", results[1], 4);
  expect("norm", *result, 500);

  // The mean, accumulated in double, with scratch memory of one's own.
  void* scratch = filled<char>(ew::scratch_bytes(), 0);
  const auto mean = ew::reducer(ew::add, 0.0, [=] __device__(double sum) { return sum / n; });
  ew::transform_reduce(ew::on(stream).scratch(scratch, ew::scratch_bytes()), n, ew::in(x), result, mean);
  expect("mean", *result, 3);
}
