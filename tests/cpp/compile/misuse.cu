// Calls that must not compile. CMakeLists.txt picks each in turn, with the sentence that it expects.
#include <cmath>
#include <eachwise/eachwise.cuh>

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
#endif
}
