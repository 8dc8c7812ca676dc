// Chains of about 256 dependent operations: in `ew::packed`, written by hand for CUDA's pair types, and in float.
#include "../library.cuh"

namespace bench {
namespace {

/// The operations of a chain, as a user of eachwise writes them.
struct generic {
  __device__ static auto add(auto a, auto b) { return a + b; }
  __device__ static auto sub(auto a, auto b) { return a - b; }
  __device__ static auto fma(auto a, auto b, auto c) { return ew::fma(a, b, c); }
  __device__ static auto min(auto a, auto b) { return ew::fmin(a, b); }
  __device__ static auto max(auto a, auto b) { return ew::fmax(a, b); }
};

struct by_hand {
  __device__ static auto add(auto a, auto b) { return __hadd2_rn(a, b); }
  __device__ static auto sub(auto a, auto b) { return __hsub2_rn(a, b); }
  __device__ static auto fma(auto a, auto b, auto c) { return __hfma2(a, b, c); }
  __device__ static auto min(auto a, auto b) { return __hmin2(a, b); }
  __device__ static auto max(auto a, auto b) { return __hmax2(a, b); }
};

enum class chain_of { add_sub, fma, add_min_max };

template <chain_of Kind, class Ops>
struct chain {
  __device__ auto operator()(auto x, auto y) const {
    auto v = x;
#pragma unroll
    for (int i = 0; i < (Kind == chain_of::add_min_max ? 85 : 128); ++i) {
      if constexpr (Kind == chain_of::add_sub) v = Ops::sub(Ops::add(v, y), x);
      if constexpr (Kind == chain_of::fma) v = Ops::fma(Ops::fma(v, y, x), x, y);
      if constexpr (Kind == chain_of::add_min_max) v = Ops::max(Ops::min(Ops::add(v, y), x), y);
    }
    return v;
  }
};

/// CUDA's pair types are not trivially copyable, so arrays of them are passed as words.
template <class Pair, class F>
struct on_words {
  __device__ unsigned operator()(unsigned x, unsigned y) const {
    const Pair result = F{}(reinterpret_cast<const Pair&>(x), reinterpret_cast<const Pair&>(y));
    return reinterpret_cast<const unsigned&>(result);
  }
};

/// The reference: one element through the chain written by hand.
template <class Pair, class F>
struct one_lane {
  __device__ float operator()(float x, float y) const { return __low2float(F{}(Pair{x, x}, Pair{y, y})); }
};

template <class T, class Pair, chain_of Kind>
void add_chain(const std::string& name) {
  using scalar_code = chain<Kind, generic>;
  using pair_code = chain<Kind, by_hand>;
  constexpr inputs<T, T> types;
  row described = describe<T>("packed/" + name + "/" + type_name<T>(), types, {-1, 1});
  described.sizes = scope::large;
  described.takes_policy = takes_policies;
  const auto on_pairs = [](const call& c) {
    ew::transform(c.stream, c.sizes[0] / 2, ew::in(c.pointer<unsigned>(0), c.pointer<unsigned>(1)),
                  ew::out(c.pointer<unsigned>(2)), on_words<Pair, pair_code>{});
  };
  const auto in_float = [](const call& c) {
    ew::transform(c.stream, c.sizes[0], ew::in(c.pointer<T>(0), c.pointer<T>(1)), ew::out(c.pointer<T>(2)),
                  scalar_code{});
  };
  described.contestants = {
      {"eachwise", transform_runner<T>(types, ew::packed(scalar_code{})),
       check_against<T>(described, types, one_lane<Pair, pair_code>{})},
      {"by hand", on_pairs},
      {"float", in_float, check_against<T>(described, types, scalar_code{})},
  };
  add_to_catalog(std::move(described));
}

template <class T, class Pair>
void add_rows() {
  add_chain<T, Pair, chain_of::add_sub>("add_sub");
  add_chain<T, Pair, chain_of::fma>("fma");
  add_chain<T, Pair, chain_of::add_min_max>("add_min_max");
}

const registration rows[] = {add_rows<f16, __half2>, add_rows<bf16, __nv_bfloat162>};

}  // namespace
}  // namespace bench
