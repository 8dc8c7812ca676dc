// Calls that must not compile, or must warn. CMakeLists.txt picks each, with the sentence that it expects.
#include <cmath>
#include <eachwise/eachwise.cuh>

#if defined(fp8_in_an_integer_sum)
#include <cuda_fp8.h>
#elif defined(iterator_with_deduced_type)
#include <thrust/iterator/transform_iterator.h>
#endif

namespace ew = eachwise;

struct point {
  float x, y;
};

struct host_functor {
  float operator()(float x) const { return x; }
  float operator()(float a, float b) const { return a + b; }
};

struct host_number {
  float value;
  host_number() = default;
  explicit host_number(float x) : value(x) {}
  host_number operator+(host_number other) const { return host_number(value + other.value); }
};

template <class T>
__device__ T larger(T a, T b) {
  return a < b ? b : a;
}

__device__ float twice(float x) { return 2 * x; }
__device__ float sum(float a, float b) { return a + b; }

struct deduced {
  __device__ auto operator()(float x) const { return x; }
};

#if defined(fragment_of_structs)
__global__ void sum_points(point* p) { *p = ew::fragment<point, 1>::load(ew::warp, p).reduce(ew::warp, ew::add); }
#endif

void misuse(cudaStream_t s, float* x, float* y, __half* h, int* i, point* p, host_number* n) {
#if defined(too_few_parameters)
  ew::transform(s, 1, ew::in(x, y), ew::out(x), [] __device__(float a) { return a; });
#elif defined(wrong_parameter_type)
  ew::transform(s, 1, ew::in(x), ew::out(x), [] __device__(point a) { return a.x; });
#elif defined(too_few_results)
  ew::transform(s, 1, ew::in(x), ew::out(x, y), [] __device__(float a) { return a; });
#elif defined(too_many_results)
  ew::transform(s, 1, ew::in(x), ew::out(x), [] __device__(float a) { return cuda::std::make_tuple(a, a); });
#elif defined(no_result)
  ew::transform(s, 1, ew::in(x), ew::out(x), [] __device__(float) {});
#elif defined(wrong_result_type)
  ew::transform(s, 1, ew::in(p), ew::out(x), ew::identity);
#elif defined(packed_float_parameter)
  ew::transform(s, 1, ew::in(h), ew::out(h), ew::packed([] __device__(float a) { return a; }));
#elif defined(packed_half_parameter)
  ew::transform(s, 1, ew::in(h), ew::out(h), ew::packed([] __device__(__half a) { return a; }));
#elif defined(packed_branch)
  ew::transform(s, 1, ew::in(h), ew::out(h), ew::packed([] __device__(auto a) { return a > 0 ? a : 0; }));
#elif defined(packed_overloaded_function)
  ew::transform(s, 1, ew::in(h), ew::out(h), ew::packed([] __device__(auto a) { return sqrt(a); }));
#elif defined(packed_function_template)
  ew::transform(s, 1, ew::in(h), ew::out(h), ew::packed([] __device__(auto a) { return larger(a, 0.0F); }));
#elif defined(packed_missing_operator)
  ew::transform(s, 1, ew::in(i), ew::out(i), ew::packed([] __device__(auto a) { return a % 2; }));
#elif defined(device_lambda_on_cpu)
  ew::transform(ew::cpu, 1, ew::in(x), ew::out(x), [] __device__(float a) { return a; });
#elif defined(device_reducer_on_cpu)
  ew::transform_reduce(ew::cpu, 1, ew::in(x), y, ew::reducer([] __device__(float a, float b) { return a + b; }, 0.0F));
#elif defined(host_functor_on_gpu)
  ew::transform(s, 1, ew::in(x), ew::out(x), ew::costly(host_functor{}));
#elif defined(host_reducer_on_gpu)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::reducer(host_functor{}, 0.0F));
#elif defined(host_finish_on_gpu)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::reducer(ew::add, 0.0F, host_functor{}));
#elif defined(host_operator_on_gpu)
  ew::transform(s, 1, ew::in(n, n), ew::out(n), ew::add);
#elif defined(host_constructor_on_gpu)
  ew::transform(s, 1, ew::in(x), ew::out(n), ew::identity);
#elif defined(reducer_without_identity)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::sub);
#elif defined(floats_in_an_integer_sum)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::reducer(ew::add, 0));
#elif defined(const_output)
  ew::transform(s, 1, ew::in(x), ew::out(static_cast<const float*>(y)), ew::neg);
#elif defined(function_name)
  ew::transform(s, 1, ew::in(x), ew::out(x), twice);
#elif defined(function_name_as_map)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::add, twice);
#elif defined(function_name_as_reducer)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::reducer(sum, 0.0F));
#elif defined(magnitude_of_a_vector)
  ew::transform(s, 1, ew::in(reinterpret_cast<float4*>(x)), ew::out(reinterpret_cast<float4*>(y)), ew::abs);
#elif defined(norm_of_structs)
  ew::transform_reduce(s, 1, ew::in(p), y, ew::norm(2));
#elif defined(sum_of_pairs)
  ew::transform_reduce(s, 1, ew::in(reinterpret_cast<__half2*>(h)), y, ew::add);
#elif defined(fp8_in_an_integer_sum)
  ew::transform_reduce(s, 1, ew::in(reinterpret_cast<__nv_fp8_e4m3*>(x)), i, ew::reducer(ew::add, 0));
#elif defined(iterator_with_deduced_type)
  ew::transform(s, 1, ew::in(thrust::make_transform_iterator(x, deduced{})), ew::out(y), ew::neg);
#elif defined(reference_parameter)
  ew::transform(s, 1, ew::in(x, y), ew::out(y), [] __device__(float& m, float g) { return m += g; });
#elif defined(generic_reference_parameter)
  ew::transform_reduce(s, 1, ew::in(x), y, ew::add, [] __device__(auto& m) { return ++m; });
#elif defined(function_pointer)
  ew::transform(s, 1, ew::in(x), ew::out(x), &twice);
#endif
}
