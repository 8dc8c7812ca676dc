#include <cub/device/device_transform.cuh>

void triad(cudaStream_t stream, long long n, float* a, const float* b, const float* c, float k) {
  cub::DeviceTransform::Transform(
      cuda::std::make_tuple(b, c), a, n, [k] __device__(float b, float c) { return b + k * c; }, stream);
}
