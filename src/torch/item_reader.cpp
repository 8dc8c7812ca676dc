#include "item_reader.hpp"

#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <eachwise/device/operands/registers.hpp>

#include "refusals.hpp"

namespace eachwise::detail::binding {
namespace {

using c10::DispatchKey;

/// Items that are read a list at a time. Their leaders are still in the L1 cache when the others are compared to them.
constexpr std::size_t block = 32;

constexpr c10::DispatchKeySet plain_keys{DispatchKey::CPU,
                                         DispatchKey::CUDA,
                                         DispatchKey::AutogradCPU,
                                         DispatchKey::AutogradCUDA,
                                         DispatchKey::ADInplaceOrView,
                                         DispatchKey::AutocastCPU,
                                         DispatchKey::AutocastCUDA};
constexpr c10::DispatchKeySet lazy_keys{DispatchKey::Conjugate, DispatchKey::Negative};

bool has_only(const at::Tensor& tensor, c10::DispatchKeySet keys) {
  return (tensor.key_set().raw_repr() & ~keys.raw_repr()) == 0;
}

u64 address_of(const at::Tensor& tensor, bool written) {
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  // Asking for mutable data gives a copy-on-write tensor its own memory.
  return reinterpret_cast<u64>(written ? impl.mutable_data() : impl.data());
}

u64 span_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.is_non_overlapping_and_dense()) return tensor.numel();
  u64 span = 1;
  for (i64 d = 0; d < tensor.dim(); ++d) span += (tensor.size(d) - 1) * tensor.stride(d);
  return span;
}

bool fits_storage(const at::Tensor& tensor, u64 element_bytes) {
  return tensor.numel() == 0 || (tensor.storage_offset() + span_of(tensor)) * element_bytes <=
                                    tensor.unsafeGetTensorImpl()->unsafe_storage().nbytes();
}

bool has_layout(const c10::impl::SizesAndStrides& shape, const layout& known) {
  if (shape.size() != known.sizes.size()) return false;
  i64 differences = 0;
  for (std::size_t d = 0; d < shape.size(); ++d)
    differences |= (shape.sizes_data()[d] ^ known.sizes[d]) | (shape.strides_data()[d] ^ known.strides[d]);
  return differences == 0;
}

kind kind_for(kind::form_type form, kind::rank_type rank, c10::ScalarType type, bool per_item) {
  const std::optional<dtype> known = engine_dtype(type);
  return {known ? form : kind::foreign, rank, known.value_or(dtype{}), 0, per_item};
}

/// A long list's tensors are scattered over more memory than the caches hold, each behind two pointers.
void prefetch_after(const at::Tensor* const* tensor, std::size_t left) {
  constexpr std::size_t distance = 6;
  if (left <= 3 * distance) return;
  __builtin_prefetch(tensor[3 * distance]);
  prefetch_tensor(tensor[2 * distance]->unsafeGetTensorImpl());
  const auto* storage =
      reinterpret_cast<const char*>(tensor[distance]->unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
  __builtin_prefetch(storage + 16);
  __builtin_prefetch(storage + 64);
}

}  // namespace

bool has_own_memory(const at::Tensor& tensor) {
  return has_only(tensor, plain_keys | lazy_keys) && tensor.has_storage();
}

footprint footprint_of(const at::Tensor& tensor, std::size_t item, bool written) {
  if (tensor.is_sparse() && !tensor.key_set().has(DispatchKey::Python))
    return footprint_of(tensor._values(), item, written);
  footprint bytes{0, ~u64{0}, static_cast<u32>(item), u32{written}};
  if (!has_own_memory(tensor)) return bytes;
  bytes.begin = address_of(tensor, written);
  bytes.end = bytes.begin + span_of(tensor) * tensor.element_size();
  return bytes;
}

layout layout_of(const at::Tensor& tensor) {
  return {{tensor.sizes().begin(), tensor.sizes().end()}, {tensor.strides().begin(), tensor.strides().end()}};
}

bool same_layout(const at::Tensor& a, const at::Tensor& b) {
  const c10::IntArrayRef sizes = a.sizes();
  const c10::IntArrayRef other_sizes = b.sizes();
  if (sizes.size() != other_sizes.size()) return false;
  const c10::IntArrayRef strides = a.strides();
  const c10::IntArrayRef other_strides = b.strides();
  bool sizes_differ = false;
  bool strides_differ = false;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    sizes_differ |= sizes[d] != other_sizes[d];
    strides_differ |= strides[d] != other_strides[d] && sizes[d] > 1;
  }
  return !sizes_differ && (!strides_differ || a.numel() == 0);
}

item_reader::item_reader(const list_call& call) : call_(call) {
  // A trace has noted for each of its steps whether gradients were on.
  const bool records_gradients = !call.below_autograd && (call.called.is_traced || c10::GradMode::is_enabled());
  signature.default_float = static_cast<u8>(c10::get_default_dtype_as_scalartype());
  signature.is_shaped = call.is_shaped;
  signature.inputs.resize(call.arguments.size());
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const argument& given = call.arguments[k];
    const parameter& declared = call.called.inputs[k];
    if (given.option) signature.inputs[k] = {.form = kind::option, .grade = *given.option};
    if (!given.integers.empty()) signature.inputs[with_integers_.emplace_back(k)].form = kind::integers;
    if (!given.tensors.empty()) {
      with_tensors_.insert(k == call.leader ? with_tensors_.begin() : with_tensors_.end(),
                           {k, given.per_item ? given.tensors.data() : nullptr, declared.has(is_written | is_raised),
                            records_gradients && declared.has(is_tracked)});
    }
    if (!given.numbers.empty()) signature.inputs[k] = kind_of_number(k, 0);
    if (!given.numbers.empty() && given.per_item) with_number_lists_.push_back(k);
  }
  if (!call.called.has(totals)) return;
  c10::ScalarType promoted = call.arguments[call.leader].tensor(0).scalar_type();
  for (const at::Tensor* tensor : call.arguments[call.leader].tensors) {
    if (tensor->scalar_type() != promoted) promoted = c10::promoteTypes(promoted, tensor->scalar_type());
  }
  signature.of_all_items = engine_dtype(promoted).value_or(dtype{});
}

kind item_reader::kind_of_number(std::size_t k, std::size_t item) const {
  const parameter& declared = call_.called.inputs[k];
  const argument& given = call_.arguments[k];
  const c10::Scalar& number = given.number(item);
  kind found =
      kind_for(kind::host, declared.has(is_like_tensor) ? kind::zero_dim : kind::number, number.type(), given.per_item);
  if ((!declared.specials.empty() || declared.has(is_graded)) && !number.isComplex())
    found.grade = grade_of(declared, number.toDouble(), number.isIntegral(false), given.per_item);
  return found;
}

reason item_reader::why_not_plain(const at::Tensor& tensor, bool tracked) const {
  if (!call_.python_subclasses.empty() && std::ranges::binary_search(call_.python_subclasses, &tensor))
    return reason::subclass;
  if (has_only(tensor, plain_keys)) return tracked && tensor.requires_grad() ? reason::autograd : reason::none;
  if (has_own_memory(tensor)) return tracked && tensor.requires_grad() ? reason::autograd : reason::conjugate;
  if (tensor.key_set().has(DispatchKey::Python) || tensor.is_nested()) return reason::subclass;
  if (tensor.layout() != at::kStrided) return reason::sparse;
  return tensor.is_cpu() || tensor.is_cuda() ? reason::subclass : reason::device;
}

reason item_reader::read_tensor(tensor_argument& each, std::size_t item, const at::Tensor& leader) {
  const std::size_t k = each.index;
  const parameter& declared = call_.called.inputs[k];
  const argument& given = call_.arguments[k];
  const at::Tensor& tensor = given.tensor(item);
  const kind::rank_type rank = given.as_numbers ? kind::number : tensor.dim() == 0 ? kind::zero_dim : kind::dimensioned;
  const bool one_value = given.as_numbers || !given.per_item ||
                         (rank == kind::zero_dim && k != call_.leader && (call_.called.is_traced || !each.written) &&
                          (leader.dim() != 0 || tensor.device() != device));
  const bool may_be_read = one_value && !each.written && tensor.is_cpu() &&
                           (declared.has(may_be_on_cpu) || (given.as_numbers && !declared.has(holds_one_value)));
  const bool is_elsewhere = tensor.device() != device;
  signature.inputs[k] = kind_for(!one_value                    ? kind::array
                                 : is_elsewhere && may_be_read ? kind::host
                                                               : kind::cell,
                                 rank, tensor.scalar_type(), given.per_item);
  each.is_array = !one_value;
  each.zero_dim = tensor.dim() == 0;
  each.keys = tensor.key_set();
  each.type = tensor.dtype();
  each.device = tensor.device();
  each.element_bytes = tensor.element_size();

  if (each.written && tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
    refuse(call_, k, item,
           "is an inference tensor, which can be written only under torch.inference_mode(); clone() it first");
  }
  if (const reason why = why_not_plain(tensor, each.tracked); why != reason::none) return why;
  if (is_elsewhere && !may_be_read) return reason::device;
  if (!one_value && k != call_.leader) {
    if (leader.is_nested()) return reason::subclass;
    if (leader.layout() != at::kStrided) return reason::sparse;
    if (!call_.is_shaped && !same_layout(leader, tensor)) return reason::broadcast;
  }
  if (!one_value && !call_.is_shaped && !tensor.is_non_overlapping_and_dense()) return reason::broadcast;
  if (!fits_storage(tensor, each.element_bytes))
    refuse(call_, k, item, "is larger than its storage, which was freed or resized");
  each.address = address_of(tensor, each.written);
  return (each.address & (each.element_bytes - 1)) == 0 ? reason::none : reason::strided;
}

reason item_reader::read(std::size_t item) {
  const at::Tensor& leader = call_.arguments[call_.leader].tensor(item);
  device = leader.device();
  elements = leader.numel();
  signature.on_gpu = device.is_cuda();

  reason why = reason::none;
  bool one_dtype = !call_.called.is_traced;  // a traced function may cast
  for (tensor_argument& each : with_tensors_) {
    const reason this_one = read_tensor(each, item, leader);
    // The caller treats these two apart from the rest, so they are not hidden behind another.
    if (why == reason::none || this_one == reason::subclass ||
        (this_one == reason::autograd && why != reason::subclass))
      why = this_one;
    one_dtype = one_dtype && (signature.inputs[each.index].rank == kind::number || each.type == leader.dtype());
  }
  for (const tensor_argument& each : with_tensors_) {
    kind& found = signature.inputs[each.index];
    // Then the number of dimensions cannot matter, and 0-d items share the others' launch.
    if (one_dtype && found.form == kind::array) found.rank = kind::dimensioned;
  }
  for (const std::size_t k : with_number_lists_) signature.inputs[k] = kind_of_number(k, item);
  return why;
}

void item_reader::describe(std::size_t item, std::vector<i64>& words) const {
  words.assign({device.is_cuda() ? 1 : 0, signature.default_float});
  for (std::size_t k = 0; k < signature.inputs.size(); ++k) {
    const kind& input = signature.inputs[k];
    words.push_back(input.form | input.rank << 4 | static_cast<int>(input.type) << 8 | input.grade << 16 |
                    int{input.per_item} << 24);
    const auto append = [&](const auto& numbers) {
      words.push_back(std::ssize(numbers));
      words.insert(words.end(), numbers.begin(), numbers.end());
    };
    if (input.form == kind::integers) append(call_.arguments[k].integers_of(item));
    if (input.form != kind::array) continue;
    append(call_.arguments[k].tensor(item).sizes());
    append(call_.arguments[k].tensor(item).strides());
  }
}

std::vector<layout> item_reader::layouts(std::size_t item) const {
  std::vector<layout> all(signature.inputs.size());
  for (std::size_t k = 0; k < all.size(); ++k) {
    if (signature.inputs[k].form == kind::integers) all[k].sizes = call_.arguments[k].integers_of(item);
    if (signature.inputs[k].form == kind::array) all[k] = layout_of(call_.arguments[k].tensor(item));
  }
  return all;
}

void item_reader::write_to(group& into) const {
  into.sizes.set(into.count, elements);
  for (const tensor_argument& each : with_tensors_) {
    if (signature.inputs[each.index].form != kind::host)
      into.slots[each.index].set(each.list == nullptr ? 0 : into.count, each.address);
  }
}

template <item_reader::wanted Layout>
[[gnu::flatten]] std::size_t item_reader::read_alike(const tensor_argument& last, std::size_t first, std::size_t count,
                                                     group& into) const {
  const tensor_argument like = last;  // a copy stays in registers
  const at::Tensor* const* const leaders = with_tensors_[0].list + first;
  const at::Tensor* const* const tensors = like.list + first;
  const std::size_t left = call_.items - first;
  u64 unused[block]{};
  u64* const found =
      signature.inputs[like.index].form == kind::host ? unused : &into.slots[like.index].words[into.count];
  u64* const sizes = &into.sizes.words[into.count];
  u64 moved = 0;
  u64 resized = 0;
  std::size_t i = 0;
  for (; i < count; ++i) {
    prefetch_after(tensors + i, left - i);
    c10::TensorImpl& impl = *tensors[i]->unsafeGetTensorImpl();
    if (impl.key_set() != like.keys || impl.dtype() != like.type || impl.has_symbolic_sizes_strides() ||
        impl.device() != like.device || (like.tracked && impl.autograd_meta() != nullptr && impl.requires_grad())) {
      break;
    }
    const c10::impl::SizesAndStrides& shape = impl.sizes_and_strides();
    if ((shape.size() == 0) != like.zero_dim) break;
    u64 bytes = like.element_bytes;
    if constexpr (Layout == wanted::dense) {
      if (!impl.is_non_overlapping_and_dense()) break;
      resized |= std::exchange(sizes[i], impl.numel()) ^ impl.numel();
      bytes *= sizes[i];
    } else if (!like.is_array) {
      if (impl.numel() != 1) break;
    } else if constexpr (Layout == wanted::as_form) {
      const item_form& form = *into.forms[into.count + i];
      if (!has_layout(shape, form.inputs[like.index])) break;
      bytes = form.spans[like.index];
    } else {
      if (!is_identical(shape, leaders[i]->unsafeGetTensorImpl()->sizes_and_strides()) &&
          !same_layout(*leaders[i], *tensors[i])) {
        break;
      }
      bytes *= sizes[i];
    }
    // As `address_of` and `fits_storage`, in a third of their instructions.
    c10::StorageImpl* const storage = impl.unsafe_storage().unsafeGetStorageImpl();
    const u64 offset = impl.storage_offset() * like.element_bytes;
    if (storage == nullptr || (bytes != 0 && offset + bytes > storage->nbytes())) break;
    const u64 address =
        bytes == 0 ? 0 : offset + reinterpret_cast<u64>(like.written ? storage->mutable_data() : storage->data());
    if ((address & (like.element_bytes - 1)) != 0) break;
    moved |= std::exchange(found[i], address) ^ address;
    // An atomic increment of a version counter would wait for memory.
    if (like.written) __builtin_prefetch(read_as<const void*>(reinterpret_cast<const u8*>(&impl.version_counter())), 1);
  }
  into.slots[like.index].changes |= moved;
  into.sizes.changes |= resized;
  return i;
}

bool item_reader::may_have_form(std::size_t item, const item_form* form) const {
  const auto are_same = [&](std::size_t k) { return form->inputs[k].sizes == call_.arguments[k].integers_of(item); };
  return form != nullptr && form->default_float == signature.default_float &&
         std::ranges::all_of(with_integers_, are_same);
}

std::size_t item_reader::read_alike(std::size_t first, group& into) {
  std::size_t count = call_.python_subclasses.empty() ? std::min(block, call_.items - first) : 0;
  into.make_room(count, call_.items - first);
  if (call_.is_shaped) {
    std::size_t known = 0;
    while (known < count && may_have_form(first + known, into.forms[into.count + known].get())) ++known;
    count = known;
  }
  for (const std::size_t k : with_number_lists_) {
    std::size_t alike = 0;
    while (alike < count && kind_of_number(k, first + alike) == signature.inputs[k]) ++alike;
    count = alike;
  }
  for (const tensor_argument& last : with_tensors_) {
    if (last.list == nullptr || count == 0) continue;
    count = call_.is_shaped              ? read_alike<wanted::as_form>(last, first, count, into)
            : last.index == call_.leader ? read_alike<wanted::dense>(last, first, count, into)
                                         : read_alike<wanted::as_leader>(last, first, count, into);
  }
  return count;
}

}  // namespace eachwise::detail::binding
