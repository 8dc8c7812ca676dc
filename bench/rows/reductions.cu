// Both libraries accumulate in float, and are given their scratch memory.
#include "../check.cuh"
#include "../library.cuh"

#if defined(BENCH_CUB)
#include <cub/device/device_reduce.cuh>
#endif

namespace bench {
namespace {

#if defined(BENCH_CUB)

template <reduction Which>
struct term {
  __device__ float operator()(float x) const { return Which == reduction::norm ? x * x : x; }
};

__global__ void square_root(float* x) { *x = sqrtf(*x); }

/// The norm is the plain one, which overflows where that of eachwise does not.
template <class T, reduction Which>
void enter(row& described) {
  const auto run = [](const call& c) {
    using op = std::conditional_t<Which == reduction::max, cuda::maximum<>, cuda::std::plus<>>;
    std::size_t bytes = scratch_bytes;
    check_cuda(cub::DeviceReduce::TransformReduce(c.scratch, bytes, c.pointer<const T>(0), c.pointer<float>(1),
                                                  std::int64_t{c.sizes[0]}, op{}, term<Which>{},
                                                  Which == reduction::max ? -INFINITY : 0.0F, c.stream));
    if (Which == reduction::norm) square_root<<<1, 1, 0, c.stream>>>(c.pointer<float>(1));
  };
  described.contestants = {{cub_name(), run}};
}

#else

template <class T, reduction Which>
void enter(row& described) {
  static constexpr auto reduce = [](const call& c, const auto& where) {
    const auto by = [&](auto reducer) {
      ew::transform_reduce(where, c.sizes[0], ew::in(c.pointer<const T>(0)), c.pointer<float>(1), reducer);
    };
    if constexpr (Which == reduction::sum) by(ew::add);
    if constexpr (Which == reduction::max) by(ew::maximum);
    if constexpr (Which == reduction::norm) by(ew::norm(2));
  };
  const auto run = [](const call& c) {
    with_policy(c, ew::on(c.stream).scratch(c.scratch, scratch_bytes), [&](const auto& where) { reduce(c, where); });
  };
  described.takes_policy = takes_policies;
  described.contestants = {{"eachwise", run, check_reduction(scalar_of<T>(), Which)},
                           {"no scratch", [](const call& c) { reduce(c, ew::on(c.stream)); }}};
}

#endif

template <class T, reduction Which>
void add_reduction(const std::string& name) {
  row described = describe<float>("reduce/" + name + "/" + type_name<T>(), inputs<T>{});
  described.output = writes::one_value;
  enter<T, Which>(described);
  add_to_catalog(std::move(described));
}

template <class T>
void add_rows() {
  add_reduction<T, reduction::sum>("sum");
  add_reduction<T, reduction::max>("max");
  add_reduction<T, reduction::norm>("norm");
}

const registration rows[] = {add_rows<bf16>, add_rows<float>};

}  // namespace
}  // namespace bench
