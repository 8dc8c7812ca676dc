// The peers of jobs.cu. They assume what a library cannot: aligned arrays, and sizes that their vectors divide.
#pragma once

#include <cuda_fp8.h>

#include <eachwise/eachwise.cuh>

namespace bench {
namespace {  // NOLINT(*-in-header): part of one file

using fp8 = __nv_fp8_e4m3;
constexpr int threads = 256;
constexpr int passes = 8;  ///< vectors for each thread of a kernel that reduces

template <class T, int N>
struct alignas(16) several {
  T at[N];
};

struct biased_gelu {
  __device__ float operator()(float x, float bias) const { return eachwise::gelu(x + bias); }
};
struct gated {
  __device__ float operator()(float gate, float up) const { return gate * eachwise::sigmoid(gate) * up; }
};
struct to_code {
  float scale;
  __device__ static to_code up_to(float largest) { return {largest == 0 ? 0 : __fdividef(127, largest)}; }
  __device__ signed char operator()(float x) const { return static_cast<signed char>(__float2int_rn(x * scale)); }
};

/// blockIdx.y is the row.
template <class F>
__global__ void two_rows(const __nv_bfloat16* a, long long a_pitch, const __nv_bfloat16* b, long long b_pitch,
                         __nv_bfloat16* y, F f) {
  using eight = several<__nv_bfloat16, 8>;
  const unsigned column = blockIdx.x * threads + threadIdx.x;
  const eight as = reinterpret_cast<const eight*>(a + blockIdx.y * a_pitch)[column];
  const eight bs = reinterpret_cast<const eight*>(b + blockIdx.y * b_pitch)[column];
  eight ys;
  for (int i = 0; i < 8; ++i) ys.at[i] = f(as.at[i], bs.at[i]);
  reinterpret_cast<eight*>(y)[blockIdx.y * gridDim.x * threads + column] = ys;
}

/// The first thread gets the result.
template <class Op>
__device__ float over_block(float value, Op op) {
  __shared__ float warps[threads / 32];
  for (int distance = 16; distance > 0; distance /= 2) value = op(value, __shfl_xor_sync(~0U, value, distance));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < threads / 32; ++warp) value = op(value, warps[warp]);
  return value;
}

__global__ void cast_with_largest(const __nv_bfloat16* __restrict__ x, const float* __restrict__ scale,
                                  fp8* __restrict__ y, float* largest) {
  float mine = 0;
  const float factor = *scale;
  for (int pass = 0; pass < passes; ++pass) {
    const unsigned place = (blockIdx.x * passes + pass) * threads + threadIdx.x;
    const auto xs = reinterpret_cast<const several<__nv_bfloat162, 8>*>(x)[place];
    several<__nv_fp8x2_e4m3, 8> ys;
    for (int i = 0; i < 8; ++i) {
      const float2 two = __bfloat1622float2(xs.at[i]);
      mine = fmaxf(mine, fmaxf(fabsf(two.x), fabsf(two.y)));
      ys.at[i] = __nv_fp8x2_e4m3(make_float2(two.x * factor, two.y * factor));
    }
    reinterpret_cast<decltype(ys)*>(y)[place] = ys;
  }
  mine = over_block(mine, [](float a, float b) { return fmaxf(a, b); });
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<int*>(largest), __float_as_int(mine));
}

__global__ void add_with_sum_of_squares(const __nv_bfloat16* __restrict__ a, const __nv_bfloat16* __restrict__ b,
                                        __nv_bfloat16* __restrict__ y, float* sum) {
  using eight = several<__nv_bfloat16, 8>;
  float mine = 0;
  for (int pass = 0; pass < passes; ++pass) {
    const unsigned place = (blockIdx.x * passes + pass) * threads + threadIdx.x;
    const eight as = reinterpret_cast<const eight*>(a)[place];
    const eight bs = reinterpret_cast<const eight*>(b)[place];
    eight ys;
    for (int i = 0; i < 8; ++i) {
      const float both = static_cast<float>(as.at[i]) + static_cast<float>(bs.at[i]);
      mine += both * both;
      ys.at[i] = both;
    }
    reinterpret_cast<eight*>(y)[place] = ys;
  }
  mine = over_block(mine, [](float p, float q) { return p + q; });
  if (threadIdx.x == 0) atomicAdd(sum, mine);
}

__device__ void negate(long long count, const float* __restrict__ x, float* __restrict__ y) {
  for (long long i = blockIdx.x * threads + threadIdx.x; i < count / 4; i += 1LL * gridDim.x * threads) {
    const float4 four = reinterpret_cast<const float4*>(x)[i];
    reinterpret_cast<float4*>(y)[i] = {-four.x, -four.y, -four.z, -four.w};
  }
}
__global__ void negate_counted(const long long* count, const float* x, float* y) { negate(*count, x, y); }
__global__ void negate_items(const int* counts, const float* const* xs, float* const* ys) {
  negate(counts[blockIdx.y], xs[blockIdx.y], ys[blockIdx.y]);
}

__global__ void quantize_blocks(const __nv_bfloat16* x, signed char* codes, float* scales) {
  const unsigned place = blockIdx.x * threads + threadIdx.x;
  const auto xs = reinterpret_cast<const several<__nv_bfloat16, 16>*>(x)[place];
  float largest = 0;
  for (int i = 0; i < 16; ++i) largest = fmaxf(largest, fabsf(xs.at[i]));
  largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
  const to_code code = to_code::up_to(largest);
  several<signed char, 16> ys;
  for (int i = 0; i < 16; ++i) ys.at[i] = code(xs.at[i]);
  reinterpret_cast<decltype(ys)*>(codes)[place] = ys;
  if (threadIdx.x % 2 == 0) scales[place / 2] = largest;
}

}  // namespace
}  // namespace bench
