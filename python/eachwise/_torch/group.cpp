#include "group.hpp"

#include <cstring>
#include <numeric>

namespace eachwise::detail::binding {

group::group(const list_call& call, const item_reader& first, const recipe& how, std::size_t capacity)
    : device(first.device),
      how(how),
      call_(call),
      signature_(first.signature),
      capacity_(capacity),
      slots_(call.arguments.size() + how.results.size()) {
  words_ = std::make_unique_for_overwrite<u64[]>(slots_.size() * capacity * number_words);
  items_.reserve(capacity);
  sizes_.reserve(capacity);
}

bool group::is_on_host(std::size_t slot) const {
  return slot < call_.arguments.size() && signature_.arguments[slot].form == kind::host;
}

void group::add(const item_reader& read, std::size_t item) {
  for (std::size_t k = 0; k < read.addresses.size(); ++k) column(k)[items_.size()] = read.addresses[k];
  items_.push_back(static_cast<u32>(item));
  sizes_.push_back(read.elements);
}

void group::allocate_results(const device_context& where, std::vector<at::Tensor>& results) {
  const auto keep = [&](std::size_t result, std::size_t row, std::size_t position, at::Tensor tensor) {
    column(call_.arguments.size() + result)[row] = reinterpret_cast<u64>(tensor.mutable_data_ptr());
    results[position] = std::move(tensor);
  };
  if (call_.op.results == returns::values_in_all) {
    results.resize(how.results.size());
    for (std::size_t r = 0; r < results.size(); ++r)
      keep(r, 0, r, std::move(where.empty_scalars(1, how.results[r])[0]));
  } else if (call_.op.results == returns::value_each) {
    std::vector<at::Tensor> values = where.empty_scalars(size(), how.results[0]);
    for (std::size_t row = 0; row < size(); ++row) keep(0, row, items_[row], std::move(values[row]));
  } else {
    const argument& leader = call_.arguments[call_.leader];
    for (std::size_t row = 0; row < size(); ++row)
      keep(0, row, items_[row], where.empty_like(leader.tensor(items_[row]), how.results[0]));
  }
}

void group::read_number(std::size_t k, std::size_t item, u64* words) const {
  const argument& given = call_.arguments[k];
  if (given.numbers.empty()) {
    std::memcpy(words, given.tensor(item).const_data_ptr(), given.tensor(item).element_size());
    return;
  }
  const c10::Scalar& number = given.number(item);
  if (number.isComplex()) {
    words[0] = bit_cast<u64>(number.toComplexDouble().real());
    words[1] = bit_cast<u64>(number.toComplexDouble().imag());
  } else {
    words[0] = number.isFloatingPoint() ? bit_cast<u64>(number.toDouble()) : static_cast<u64>(number.toLong());
  }
}

engine::batch group::take_until(std::size_t end) {
  taken_from_ = taken_to_;
  taken_to_ = std::lower_bound(items_.begin() + static_cast<i64>(taken_from_), items_.end(), end) - items_.begin();
  engine::batch taken{{sizes_.data() + taken_from_, taken_to_ - taken_from_}, slots_};
  if (taken.sizes.empty()) return taken;

  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    const bool is_argument = slot < call_.arguments.size();
    const bool per_item = is_argument ? call_.arguments[slot].per_item : call_.op.results != returns::values_in_all;
    if (is_on_host(slot)) {
      const std::size_t count = per_item ? taken.sizes.size() : 1;
      for (std::size_t i = 0; i < count; ++i)
        read_number(slot, items_[taken_from_ + i], column(slot) + i * number_words);
      slots_[slot] = {column(slot), per_item ? u32{number_words * sizeof(u64)} : 0};
    } else {
      slots_[slot] = {column(slot) + (per_item ? taken_from_ : 0), per_item ? u32{sizeof(u64)} : 0};
    }
    if (is_argument && call_.op.parameters[slot].has(skips_call) && signature_.arguments[slot].form == kind::cell) {
      taken.skip = reinterpret_cast<const float*>(column(slot)[0]);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  return taken;
}

void group::bump_versions() const {
  for (std::size_t k = 0; k < call_.arguments.size(); ++k) {
    if ((how.stored_slots >> k & 1) == 0) continue;
    for (std::size_t row = taken_from_; row < taken_to_; ++row)
      call_.arguments[k].tensor(items_[row]).unsafeGetTensorImpl()->bump_version();
  }
}

explanation::group group::describe() const {
  explanation::group described{device.str(), {}, size(), std::accumulate(sizes_.begin(), sizes_.end(), i64{0}), {}};
  for (const kind& argument : signature_.arguments) {
    if (argument.form == kind::array) described.dtypes.push_back(argument.type);
  }
  return described;
}

}  // namespace eachwise::detail::binding
