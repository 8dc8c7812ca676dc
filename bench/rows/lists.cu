// `ew::transform_each` and per-tensor norms. PyTorch, their peer, is timed by `python -m eachwise bench`.
#include "../library.cuh"

namespace bench {
namespace {

template <class T>
std::span<T* const> list(const call& c, std::size_t operand) {
  return {reinterpret_cast<T* const*>(c.addresses[operand].data()), c.sizes.size()};
}

struct lerp_towards {
  float weight = 0.25F;
  __device__ float operator()(float x, float y) const { return ew::lerp(x, y, weight); }
};

struct addcmul {
  float value = 0.5F;
  __device__ float operator()(float x, float y, float z) const { return ew::fma(value, y * z, x); }
};

struct add_scalar {
  float value = 1;
  __device__ float operator()(float x) const { return x + value; }
};

/// Lists have a kernel for each size of table, so only one type is compiled for sweeps.
template <class T>
constexpr bool swept = takes_policies && std::is_same_v<T, bf16>;

template <class... In, class F>
void add_list(row described, inputs<In...> types, F f) {
  using T = std::common_type_t<In...>;
  const auto run = [f](const call& c) {
    with_policy<swept<T>>(c, ew::on(c.stream), [&](const auto& where) {
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        ew::transform_each(where, c.sizes, ew::in(list<In>(c, I)...), ew::out(list<T>(c, sizeof...(In))), f);
      }(std::index_sequence_for<In...>{});
    });
  };
  described.takes_policy = swept<T>;
  described.contestants = {{"eachwise", run, check_against<T>(described, types, f)}};
  add_to_catalog(std::move(described));
}

template <class T, class Inputs>
row list_row(const std::string& name, Inputs types, writes output = writes::first_input) {
  row described = describe<T>("list/" + name + "/" + type_name<T>(), types, {-2, 2});
  described.output = output;
  described.sizes = scope::lists;
  return described;
}

template <class T>
void add_transforms() {
  constexpr inputs<T> one;
  constexpr inputs<T, T> two;
  constexpr inputs<T, T, T> three;
  add_list(list_row<T>("add_", two), two, ew::add);
  add_list(list_row<T>("lerp_", two), two, lerp_towards{});
  add_list(list_row<T>("mul_", two), two, ew::mul);
  add_list(list_row<T>("addcmul_", three), three, addcmul{});
  add_list(list_row<T>("add_scalar", one, writes::new_array), one, add_scalar{});

  row views = list_row<T>("add_views_", two);
  views.sizes = scope::list_views;
  views.arrays[0].offset = 1;
  views.arrays[1].offset = 3;
  add_list(views, two, ew::add);
}

template <class T>
void add_norms() {
  const auto run = [](const call& c) {
    ew::transform_reduce_each(ew::on(c.stream).scratch(c.scratch, scratch_bytes), c.sizes, ew::in(list<T>(c, 0)),
                              c.pointer<float>(1), ew::norm(2));
  };
  row described = list_row<T>("norm", inputs<T>{}, writes::one_value);
  described.contestants = {{"eachwise", run, check_reduction(scalar_of<T>(), reduction::norm)}};
  add_to_catalog(std::move(described));
}

const registration rows[] = {add_transforms<bf16>, add_transforms<f16>, add_transforms<float>, add_norms<bf16>,
                             add_norms<float>};

}  // namespace
}  // namespace bench
