// Rows on CUB, with the same function objects as on eachwise.
#pragma once

#include <cub/device/device_transform.cuh>
#include <cub/version.cuh>
#include <eachwise/device/math.hpp>

#include "device_memory.hpp"
#include "elements.cuh"

namespace bench {

inline std::string cub_name() {
  return "CUB " + std::to_string(CUB_MAJOR_VERSION) + "." + std::to_string(CUB_MINOR_VERSION);
}

template <class Out, class... In, class F>
void add_transform(row described, inputs<In...> /*types*/, F f) {
  const auto run = [f](const call& c) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      check_cuda(cub::DeviceTransform::Transform(cuda::std::tuple<const In*...>{c.pointer<In>(I)...},
                                                 c.pointer<Out>(sizeof...(In)), std::int64_t{c.sizes[0]},
                                                 on_elements<Out, F>{f}, c.stream));
    }(std::index_sequence_for<In...>{});
  };
  described.contestants = {{cub_name(), run}};
  add_to_catalog(std::move(described));
}

}  // namespace bench
