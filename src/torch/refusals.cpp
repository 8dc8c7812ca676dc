#include "refusals.hpp"

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <eachwise/plan/checks.hpp>

#include "item_reader.hpp"

namespace eachwise::detail::binding {
namespace {

std::string name_of(const parameter& input) { return input.names.substr(0, input.names.find(' ')); }

std::string shape_text(c10::IntArrayRef sizes) { return engine::shape_text(shape(sizes.begin(), sizes.end())); }

/// With `grows`, `shape` may grow to fit; else `other` must broadcast to it as it is.
bool broadcast(std::vector<i64>& shape, c10::IntArrayRef other, bool grows) {
  if (other.size() > shape.size()) {
    if (!grows) return false;
    shape.insert(shape.begin(), other.size() - shape.size(), 1);
  }
  for (std::size_t d = 0; d < other.size(); ++d) {
    i64& size = shape[shape.size() - other.size() + d];
    if (size == 1 && grows) size = other[d];
    if (other[d] != 1 && other[d] != size) return false;
  }
  return true;
}

/// Turns a tensor with a number for each item into those numbers.
void unpack_numbers(list_call& call, std::size_t k) {
  argument& given = call.arguments[k];
  const at::Tensor& packed = *given.tensors[0];
  if (!packed.is_cpu() || packed.dim() != 1) {
    refuse(call, k, 0,
           concat("must be a 1-D tensor on the CPU, but has shape ", shape_text(packed.sizes()), " on ",
                  packed.device().str()));
  }
  check_item_count(call.called.name.c_str(), packed.numel());
  const at::Tensor dense = packed.resolve_conj().resolve_neg().contiguous();
  const std::optional<dtype> type = engine_dtype(dense.scalar_type());
  if (!type) refuse(call, k, 0, concat("cannot have dtype ", c10::toString(dense.scalar_type())));
  given = {.per_item = true};
  for (i64 i = 0; i < dense.numel(); ++i) {
    given.numbers.push_back(with_type(*type, [&]<class T>(type_tag<T>) -> c10::Scalar {
      const T value = static_cast<const T*>(dense.const_data_ptr())[i];
      if constexpr (is_complex<T>) {
        return c10::complex<double>(value.re, value.im);
      } else {
        return convert<choose_t<same<T, bool>, bool, choose_t<integer<T>, int64_t, double>>>(value);
      }
    }));
  }
}

void settle_argument(list_call& call, std::size_t k) {
  const parameter& declared = call.called.inputs[k];
  argument& given = call.arguments[k];
  if (given.tensors.empty() || (given.per_item && !given.as_numbers && !declared.has(holds_one_value))) return;
  if (!given.per_item && declared.has(takes_number_tensor) && given.tensors[0]->dim() != 0)
    return unpack_numbers(call, k);

  for (std::size_t i = 0; i < given.tensors.size(); ++i) {
    const at::Tensor& tensor = *given.tensors[i];
    if (declared.has(holds_one_value) ? tensor.numel() != 1 : tensor.dim() != 0) {
      refuse(call, k, i, concat("must be a 0-d tensor, but has shape ", shape_text(tensor.sizes())));
    }
  }
  given.as_numbers = given.as_numbers || declared.has(holds_one_value);
  if (given.as_numbers && declared.has(read_on_host)) {
    for (const at::Tensor* tensor : given.tensors) given.numbers.push_back(tensor->item());
    given.tensors.clear();
  }
}

/// A list such as [1, 0.5] would otherwise need a program and a launch for each kind of number.
void unify_numbers(const argument& leader, std::span<c10::Scalar> numbers) {
  if (std::ranges::none_of(numbers, [](const c10::Scalar& number) { return number.isFloatingPoint(); })) return;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i].isIntegral(false) && c10::isFloatingType(leader.tensors[i]->scalar_type()))
      numbers[i] = numbers[i].toDouble();
  }
}

}  // namespace

std::string list_call::place(std::size_t k, std::size_t item) const {
  return arguments[k].per_item ? concat(name_of(called.inputs[k]), "[", item, "]") : name_of(called.inputs[k]);
}

void refuse(const list_call& call, std::size_t k, std::size_t item, const std::string& problem) {
  fail(call.called.name, ": ", call.place(k, item), " ", problem);
}

void settle_lists(list_call& call) {
  const std::vector<parameter>& parameters = call.called.inputs;
  // A new tensor takes its shape from the first list that is not all 0-d, as an optimizer's step counts are.
  const auto has_dimensions = [](const argument& given) {
    return given.per_item && std::ranges::any_of(given.tensors, [](const at::Tensor* each) { return each->dim() > 0; });
  };
  if (call.called.is_traced || !call.called.writes)
    call.leader = (std::ranges::find_if(call.arguments, has_dimensions) - call.arguments.begin()) % parameters.size();
  while (!call.arguments[call.leader].per_item) ++call.leader;
  const parameter& leader = parameters[call.leader];
  call.items = call.arguments[call.leader].tensors.size();
  if (call.items == 0)
    fail(call.called.name, ": ", name_of(leader), " is empty, but a list must have at least one tensor");
  check_item_count(call.called.name.c_str(), call.items);

  for (std::size_t k = 0; k < parameters.size(); ++k) {
    argument& given = call.arguments[k];
    if (given.size() == 0 && parameters[k].has(may_be_absent)) given.per_item = false;
    settle_argument(call, k);
    if (!given.per_item) continue;
    if (given.size() != call.items) {
      fail(call.called.name, ": ", name_of(parameters[k]), " has ", given.size(), " items, but ", name_of(leader),
           " has ", call.items);
    }
    unify_numbers(call.arguments[call.leader], given.numbers);
  }
}

void check_handed_over(const list_call& call, std::size_t item, reason why) {
  const at::Tensor& leader = call.arguments[call.leader].tensor(item);
  if (leader.is_nested()) return;
  const bool in_place = call.called.writes;
  const bool copies = call.called.name == "copy_";
  std::vector<i64> sizes(leader.sizes().begin(), leader.sizes().end());
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const argument& given = call.arguments[k];
    if (given.tensors.empty() || given.as_numbers || given.tensor(item).is_nested()) continue;
    const at::Tensor& tensor = given.tensor(item);
    if (!broadcast(sizes, tensor.sizes(), !in_place)) {
      refuse(call, k, item,
             concat("has shape ", shape_text(tensor.sizes()), ", but ", call.place(call.leader, item), " has shape ",
                    shape_text(leader.sizes())));
    }
    const auto is_cpu_scalar = [](const at::Tensor& t) { return t.is_cpu() && t.dim() == 0; };
    if (tensor.device() != leader.device() && !copies && !is_cpu_scalar(tensor) &&
        (in_place || !is_cpu_scalar(leader))) {
      refuse(call, k, item,
             concat("is on ", tensor.device().str(), ", but ", call.place(call.leader, item), " is on ",
                    leader.device().str()));
    }
  }
  if (!in_place || why == reason::subclass) return;
  if (!call.below_autograd && call.called.is_differentiable && c10::GradMode::is_enabled() && leader.requires_grad() &&
      (leader.is_view() ? leader._base().is_leaf() : leader.is_leaf())) {
    refuse(call, call.leader, item,
           "is a leaf that requires grad, or a view of one; write to it under torch.no_grad()");
  }
  // Filling with zeros is the one write that may reach an element twice.
  if (leader.layout() == at::kStrided && call.called.name != "zero_" &&
      at::has_internal_overlap(leader) == at::MemOverlap::Yes) {
    refuse(call, call.leader, item, "has several elements at one memory location; clone() it before writing to it");
  }
}

overlap own_overlap(const list_call& call, std::size_t item) {
  overlap found = overlap::none;
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    if (!call.called.inputs[k].has(is_written) || call.arguments[k].tensors.empty()) continue;
    const at::Tensor& written = call.arguments[k].tensor(item);
    const footprint a = footprint_of(written, item, true);
    for (std::size_t j = 0; j < call.arguments.size(); ++j) {
      if (j == k || call.arguments[j].tensors.empty()) continue;
      const at::Tensor& other = call.arguments[j].tensor(item);
      const footprint b = footprint_of(other, item, false);
      if (a.begin == a.end || b.begin == b.end || !a.conflicts_with(b)) continue;
      if (!has_own_memory(written) || !has_own_memory(other) || written.element_size() != other.element_size())
        return overlap::partial;
      places theirs(layout_of(other));
      theirs.offset = static_cast<i64>(b.begin - a.begin) / other.element_size();
      if (places(layout_of(written)).is_apart_from(theirs)) continue;
      if (a.begin != b.begin || !same_layout(written, other)) return overlap::partial;
      found = overlap::whole;
    }
  }
  return found;
}

void refuse_shapes(const std::string& place, const shape_error& problem) {
  TORCH_CHECK_INDEX(!problem.is_index, place, problem.what());
  fail(place, problem.what());
}

void check_own_overlap(const list_call& call, std::size_t item) {
  const auto is_dense = [](const at::Tensor& t) { return has_own_memory(t) && t.is_non_overlapping_and_dense(); };
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    if (!call.called.inputs[k].has(is_written) || call.arguments[k].tensors.empty()) continue;
    const at::Tensor& written = call.arguments[k].tensor(item);
    for (std::size_t j = 0; j < call.arguments.size(); ++j) {
      if (j == k || call.arguments[j].tensors.empty()) continue;
      const at::Tensor& other = call.arguments[j].tensor(item);
      if (!is_dense(written) || !is_dense(other)) continue;  // PyTorch does not judge those either
      const footprint a = footprint_of(written, item, true);
      const footprint b = footprint_of(other, item, false);
      if (a.conflicts_with(b) && (a.begin != b.begin || a.end != b.end || !same_layout(written, other))) {
        refuse(call, k, item, concat("partly overlaps ", call.place(j, item), "; clone() one of them first"));
      }
    }
  }
}

void check_number_fits(const list_call& call, std::size_t k, std::size_t item, dtype arithmetic) {
  const c10::Scalar& number = call.arguments[k].number(item);
  try {
    if (arithmetic == dtype::uint8) number.toByte();
    if (arithmetic == dtype::int8) number.toChar();
    if (arithmetic == dtype::int16) number.toShort();
    if (arithmetic == dtype::int32) number.toInt();
    if (arithmetic == dtype::int64) number.toLong();
    if (arithmetic == dtype::float32) number.toFloat();
    if (arithmetic == dtype::complex64) number.toComplexFloat();
  } catch (const std::exception&) {
    refuse(call, k, item,
           concat("cannot be converted to ", facts(arithmetic).name, ", for ", call.place(call.leader, item),
                  ", without overflow"));
  }
}

}  // namespace eachwise::detail::binding
