#include <eachwise/eachwise.cuh>

void triad(cudaStream_t stream, long long n, float* a, const float* b, const float* c, float k) {
  eachwise::transform(stream, n, eachwise::in(b, c), eachwise::out(a),
                      [k] __device__(float b, float c) { return b + k * c; });
}
