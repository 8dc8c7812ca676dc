// Reads one item's tensors: whether the engine can take them, with which program, and at which addresses.
#pragma once

#include <eachwise/plan/overlap.hpp>

#include "call.hpp"

namespace eachwise::detail::binding {

/// Whether a tensor's elements are in its storage, at the places that its strides give.
bool has_own_memory(const at::Tensor& tensor);

/// From its first byte to its last. All of memory for a tensor that keeps its elements out of sight.
footprint footprint_of(const at::Tensor& tensor, std::size_t item, bool written);

/// The same sizes, and the same strides wherever a size is above 1.
bool same_layout(const at::Tensor& a, const at::Tensor& b);

/// Where the addresses and sizes of consecutive items go.
struct item_rows {
  u64* addresses;  ///< of argument 0
  std::size_t argument_stride;
  i64* sizes;
};

class item_reader {
 public:
  explicit item_reader(const list_call& call);

  /// Describes the item in the members below. The addresses are valid only if it returns `none`.
  reason read(std::size_t item);

  /// Most items have the signature and the device of the one before. After an item that the engine took, this reads
  /// some of those from `first` on, much faster, and says how many. It stops before one that may be different.
  std::size_t read_alike(std::size_t first, const item_rows& to);

  item_signature signature;
  c10::Device device = c10::kCPU;
  i64 elements = 0;
  by_argument<u64> addresses;

  /// Each writes the memory that items touch, at most one footprint for each argument, and gives their end.
  footprint* write_footprints(std::size_t first, std::size_t count, const item_rows& taken, footprint* next) const;
  footprint* write_footprints(std::size_t handed_over, footprint* next) const;

 private:
  /// An argument with tensors, and what its tensor in the last item was like.
  struct tensor_argument {
    std::size_t index;
    const at::Tensor* const* list;  ///< null if the items share one tensor
    bool written;
    bool has_footprint;
    bool is_array = false;
    bool zero_dim = false;
    c10::DispatchKeySet keys = {};
    caffe2::TypeMeta type = {};
    c10::Device device = c10::kCPU;
    u64 element_bytes = 0;
  };

  template <bool IsLeader>
  std::size_t read_alike(const tensor_argument& last, std::size_t first, std::size_t count, const item_rows& to) const;
  reason read_tensor(std::size_t k, std::size_t item, const at::Tensor& leader);
  [[nodiscard]] reason why_not_plain(const at::Tensor& tensor) const;
  [[nodiscard]] kind kind_of_number(std::size_t k, std::size_t item) const;

  const list_call& call_;
  bool is_traced_;
  by_argument<tensor_argument> with_tensors_;  // the leader first
  by_argument<std::size_t> with_number_lists_;
  bool records_gradients_;
};

}  // namespace eachwise::detail::binding
