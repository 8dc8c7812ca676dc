#include "../library.cuh"

namespace bench {
namespace {

/// As PyTorch's kernel writes it.
struct branching_clamp {
  __device__ float operator()(float x, float lo, float hi) const {
    if (isnan(x)) return x;
    if (isnan(lo)) return lo;
    if (isnan(hi)) return hi;
    return fminf(fmaxf(x, lo), hi);
  }
};

template <class Clamp>
struct scalar_bounds {
  float lo = -1, hi = 2;
  __device__ float operator()(float x) const { return Clamp{}(x, lo, hi); }
};

template <class T, class Inputs, class F, class Branching>
void add_fractions(const std::string& bounds, Inputs types, F f, [[maybe_unused]] Branching branching) {
  for (const int percent : {0, 1, 10}) {
    row described = describe<T>("clamp/" + bounds + "_nan" + std::to_string(percent) + "/" + type_name<T>(), types,
                                {.nans = static_cast<float>(percent) / 100});
#if !defined(BENCH_CUB)
    described.contestants = {{"branching", transform_runner<T>(types, branching)}};
#endif
    add_transform<T>(described, types, f);
  }
}

template <class T>
void add_rows() {
  add_fractions<T>("scalar", inputs<T>{}, scalar_bounds<ew::detail::clamp_fn>{}, scalar_bounds<branching_clamp>{});
  add_fractions<T>("tensor", inputs<T, T, T>{}, ew::clamp, branching_clamp{});
}

const registration rows[] = {add_rows<f16>, add_rows<bf16>, add_rows<float>};

}  // namespace
}  // namespace bench
