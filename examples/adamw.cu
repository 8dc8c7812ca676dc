// AdamW over a list, on float master weights with a bf16 copy, after clipping the gradients' norm. Nothing waits.
#include "example.cuh"

struct adamw {
  float rate, beta1, beta2, epsilon, decay, max_norm;
  float correction1, correction2;  ///< 1 - beta^step
};

int main() {
  cudaStream_t stream = open_stream();
  const std::vector<long long> sizes{1000, 3, 64'533};
  std::vector<__nv_bfloat16*> weights;
  std::vector<const __nv_bfloat16*> gradients;
  std::vector<float*> masters;
  std::vector<float*> means;
  std::vector<float*> squares;
  for (const long long size : sizes) {
    weights.push_back(filled<__nv_bfloat16>(size, 1.0F));
    gradients.push_back(filled<__nv_bfloat16>(size, 2.0F));
    masters.push_back(filled(size, 1.0F));
    means.push_back(filled(size, 0.0F));
    squares.push_back(filled(size, 0.0F));
  }
  float* norm = filled(1, 0.0F);
  const adamw settings{.rate = 0.25F,
                       .beta1 = 0.5F,
                       .beta2 = 0.75F,
                       .epsilon = 1e-8F,
                       .decay = 0.5F,
                       .max_norm = 256,
                       .correction1 = 0.5F,
                       .correction2 = 0.25F};

  ew::transform_reduce_each(stream, sizes, ew::in(gradients), ew::total(norm), ew::norm(2));
  ew::transform_each(stream, sizes, ew::in(masters, gradients, means, squares, ew::value_at(norm), settings),
                     ew::out(weights, masters, means, squares),
                     [] __device__(float w, float g, float m, float v, float norm, adamw s) {
                       g *= ew::minimum(s.max_norm / norm, 1.0F);
                       m = s.beta1 * m + (1 - s.beta1) * g;
                       v = s.beta2 * v + (1 - s.beta2) * g * g;
                       w -= s.rate * (s.decay * w + m / s.correction1 / (ew::sqrt(v / s.correction2) + s.epsilon));
                       return cuda::std::make_tuple(w, w, m, v);
                     });
  expect("norm", *norm, 512);
  expect("mean of the clipped gradient", means[1][2], 0.5F);
  expect("weight", weights[2][64'532], 0.625F);
}
