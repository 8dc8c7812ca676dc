#define EACHWISE_NO_CONVENIENCE_INCLUDES
#include <eachwise/eachwise.cuh>

namespace ew = eachwise;

#if defined(__CUDACC__)
void scale(cudaStream_t stream, float* x, float k) {
  ew::transform(stream, 1, ew::in(x), ew::out(x), [k] __device__(float v) { return k * v; });
}
#endif

int main() {
  const float x[] = {3, 4};
  float norm = 0;
  ew::transform_reduce(ew::cpu, 2, ew::in(x), &norm, ew::norm(2));
  return norm == 5 ? 0 : 1;
}
