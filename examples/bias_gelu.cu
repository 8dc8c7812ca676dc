// Bias and GELU on rows with a pitch, then the sum of each column.
#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const long long rows = 300;
  const long long columns = 1000;
  const long long pitch = 1024;
  const __half* x = filled<__half>(rows * pitch, 4.0F);
  float* bias = filled(columns, -4.0F);
  bias[999] = 6;
  __half* y = filled<__half>(rows * columns, -1.0F);
  float* sums = filled(columns, -1.0F);

  ew::transform(stream, ew::shape(rows, columns), ew::in(ew::strided(x, pitch, 1), ew::strided(bias, 0, 1)), ew::out(y),
                [] __device__(float x, float bias) { return ew::gelu(x + bias); });
  expect("gelu(0)", y[columns], 0);
  expect("gelu(10)", y[rows * columns - 1], 10);

  ew::transform_reduce(stream, ew::shape(rows, columns), ew::in(y), ew::strided(sums, 0, 1), ew::add);
  expect("first column", sums[0], 0);
  expect("last column", sums[999], 3000);
}
