// One launch over a list of arrays of different lengths.
#include "example.cuh"

int main() {
  cudaStream_t stream = open_stream();
  const std::vector<long long> sizes{1000, 3, 70'001};
  std::vector<float*> weights;
  std::vector<const __half*> gradients;
  for (const long long size : sizes) {
    weights.push_back(filled(size, 1.0F));
    gradients.push_back(filled<__half>(size, 2.0F));
  }

  const std::vector<float> rates{0.5F, 0.25F, 0.125F};  // one number for each item
  ew::transform_each(stream, sizes, ew::in(weights, gradients, rates), ew::out(weights),
                     [] __device__(float weight, float gradient, float rate) { return weight - rate * gradient; });
  expect("first item", weights[0][0], 0);
  expect("last item", weights[2][70'000], 0.75F);
}
