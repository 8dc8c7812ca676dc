// Reads one item's tensors: whether the engine can take them, with which program, and at which addresses.
#pragma once

#include "call.hpp"

namespace eachwise::detail::binding {

/// Whether a tensor's elements are in its storage, at the places that its strides give.
bool has_own_memory(const at::Tensor& tensor);

/// From its first byte to its last. All of memory for a tensor that keeps its elements out of sight.
footprint footprint_of(const at::Tensor& tensor, std::size_t item, bool written);

/// The same sizes, and the same strides wherever a size is above 1.
bool same_layout(const at::Tensor& a, const at::Tensor& b);

layout layout_of(const at::Tensor& tensor);

/// A quicker test than `same_layout`, which most pairs that have it pass.
inline bool is_identical(const c10::impl::SizesAndStrides& a, const c10::impl::SizesAndStrides& b) {
  if (a.size() != b.size() || a.size() > C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE) return false;
  i64 differences = 0;
  for (std::size_t d = 0; d < a.size(); ++d)
    differences |= (a.sizes_data()[d] ^ b.sizes_data()[d]) | (a.strides_data()[d] ^ b.strides_data()[d]);
  return differences == 0;
}

inline void prefetch_tensor(const c10::TensorImpl* impl) {
  for (std::size_t line = 0; line < sizeof(c10::TensorImpl) + 48; line += 64)
    __builtin_prefetch(reinterpret_cast<const char*>(impl) + line);
}

class item_reader {
 public:
  explicit item_reader(const list_call& call);

  /// Describes the item in the members below.
  reason read(std::size_t item);

  /// Writes the item that the engine has just taken to the group's next row.
  void write_to(group& into) const;

  /// Most items have the signature and the device of the one before. This reads some of those from `first` on, much
  /// faster, into the group's next rows, and says how many. It stops before one that may be different.
  /// With shapes, an item must also have the form that an earlier call left in its row.
  std::size_t read_alike(std::size_t first, group& into);

  /// For a call with shapes: the item just read, as words that tell it from any of another form; and its inputs.
  void describe(std::size_t item, std::vector<i64>& words) const;
  [[nodiscard]] std::vector<layout> layouts(std::size_t item) const;

  item_signature signature;
  c10::Device device = c10::kCPU;
  i64 elements = 0;

 private:
  /// An argument with tensors, and what its tensor in the last item was like.
  struct tensor_argument {
    std::size_t index;
    const at::Tensor* const* list;  ///< null if the items share one tensor
    bool written;
    bool tracked;
    u64 address = 0;
    bool is_array = false;
    bool zero_dim = false;
    c10::DispatchKeySet keys = {};
    caffe2::TypeMeta type = {};
    c10::Device device = c10::kCPU;
    u64 element_bytes = 0;
  };

  /// What a tensor's sizes and strides must be.
  enum class wanted : u8 { dense, as_leader, as_form };

  template <wanted Layout>
  std::size_t read_alike(const tensor_argument& last, std::size_t first, std::size_t count, group& into) const;
  [[nodiscard]] bool may_have_form(std::size_t item, const item_form* form) const;
  reason read_tensor(tensor_argument& each, std::size_t item, const at::Tensor& leader);
  [[nodiscard]] reason why_not_plain(const at::Tensor& tensor, bool tracked) const;
  [[nodiscard]] kind kind_of_number(std::size_t k, std::size_t item) const;

  const list_call& call_;
  by_argument<tensor_argument> with_tensors_;  // the leader first
  by_argument<std::size_t> with_number_lists_;
  by_argument<std::size_t> with_integers_;
};

}  // namespace eachwise::detail::binding
