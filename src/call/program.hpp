// A graph, split into passes and ready for either back end.
#pragma once

#include "backend.hpp"

namespace eachwise::detail::engine {

/// Safe to use from several threads at once.
struct program {
  program(graph g, std::string_view name, bool is_nest = false)
      : nodes(std::move(g)),
        label(name),
        plan(split_into_passes(nodes, is_nest ? prelude_of_nest(nodes) : prelude::long_doubles)) {}
  program(const program&) = delete;
  program& operator=(const program&) = delete;

  [[nodiscard]] const backend& backend_for(int device) const { return device == context::host ? *on_cpu_ : *on_gpu_; }

  const graph nodes;
  const std::string label;
  const pass_plan plan;

 private:
  std::unique_ptr<backend> on_gpu_ = gpu_backend(nodes, plan, label);
  std::unique_ptr<backend> on_cpu_ = cpu_backend(nodes, plan);
};

/// One operand of every item: the address of an array or a cell, or the bytes of a value.
struct slot_data {
  const void* data = nullptr;
  u32 stride = 0;   ///< in bytes; 0 if the items share one
  u64 changes = 0;  ///< the bits in which any address differs from that in the last batch
};

/// Items that do not share any memory that one of them writes.
struct batch {
  std::span<const i64> sizes;
  std::span<const slot_data> slots;
  const float* skip = nullptr;  ///< if set, a non-zero value there on the device makes the run do nothing
  bool is_like_last = false;    ///< it has the sizes and the strides of the last batch
};

}  // namespace eachwise::detail::engine
