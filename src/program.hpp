// A graph, ready to run over lists: the entry point of libeachwise.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "context.hpp"
#include "graph.hpp"

namespace eachwise::detail::engine {

/// One operand of every item: the address of an array or a cell, or the bytes of a value.
struct slot_data {
  const void* data = nullptr;
  u32 stride = 0;  ///< in bytes; 0 if the items share one
};

/// Items that do not share any memory that one of them writes.
struct batch {
  std::span<const i64> sizes;
  std::span<const slot_data> slots;
  const float* skip = nullptr;  ///< if set, a non-zero value there on the device makes the run do nothing
};

/// Safe to run from several threads at once.
class program {
 public:
  program(graph g, std::string_view label);
  ~program();
  program(const program&) = delete;
  program& operator=(const program&) = delete;

  void run(context& where, const batch& items) const;

  struct part {
    const program* code;
    batch items;
  };

  /// Reduces all items of all parts as if they were one. The programs may differ only in what they do before their
  /// reductions, and store only cells; the first item of the first part gives their addresses.
  static void run_as_one(context& where, std::span<const part> parts);

 private:
  class execution;
  struct contents;
  std::unique_ptr<contents> contents_;
};

/// Whether kernels can run on this GPU. Their tables need sm_70.
bool supports_gpu(int device);

}  // namespace eachwise::detail::engine
