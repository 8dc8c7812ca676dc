// A kernel of one's own: 2,048 bf16 values, summed by one block of 32 threads.
#include "example.cuh"

__global__ void sum_2048(const __nv_bfloat16* values, float* in_float, float* in_bf16) {
  const auto mine = ew::fragment<__nv_bfloat16, 64>::load(ew::warp, values);
  const float accurate = mine.reduce(ew::warp, ew::add);
  const float packed = mine.reduce(ew::warp, ew::packed(ew::add));  // two additions an instruction
  if (threadIdx.x == 0) {
    *in_float = accurate;
    *in_bf16 = packed;
  }
}

int main() {
  cudaStream_t stream = open_stream();
  __nv_bfloat16* values = filled<__nv_bfloat16>(2048, 1.0F);
  float* sums = filled(2, 0.0F);
  values[0] = 2.0F;

  sum_2048<<<1, 32, 0, stream>>>(values, sums, sums + 1);
  expect("sum in float", sums[0], 2049);
  expect("sum in bf16", sums[1], 2048);
}
