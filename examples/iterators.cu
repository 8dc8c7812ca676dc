// Thrust's iterators as operands.
#include <thrust/iterator/reverse_iterator.h>
#include <thrust/iterator/zip_iterator.h>

#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const long long n = 1000;
  float* a = filled(n, 0.0F);
  float* b = filled(n, 0.0F);
  float* c = filled(n, 0.0F);

  ew::transform(stream, n, ew::in(ew::index), ew::out(thrust::make_reverse_iterator(a + n)), ew::identity);
  ew::transform(stream, n, ew::in(a), ew::out(thrust::make_zip_iterator(b, c)),
                [] __device__(float a) { return cuda::std::make_tuple(-a, 2 * a); });
  expect("b[0]", b[0], -999);
  expect("c[1]", c[1], 1996);
}
