#include "group.hpp"

#include <algorithm>
#include <utility>

namespace eachwise::detail::engine {

group::group(const procedure& called, int device, item_signature signature, std::shared_ptr<const recipe> how)
    : device(device),
      signature(std::move(signature)),
      how(std::move(how)),
      slots(called.inputs.size() + this->how->results.size()),
      batch_slots_(slots.size()) {
  if (this->how->code) {
    dense_.emplace(*this->how->code, device);
  } else {
    shaped_.emplace(*this->how, device);
  }
  for (const parameter& input : called.inputs) traits_.push_back(input.traits);
}

void group::resize(std::size_t rows) {
  positions.words.resize(rows);
  sizes.words.resize(rows);
  forms.resize(shaped_ ? rows : 0);
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const kind input = slot < traits_.size() ? signature.inputs[slot] : kind{.per_item = true};
    slots[slot].words.resize((input.per_item ? rows : 1) * (input.form == kind::host ? number_words : 1));
  }
}

bool group::take_until(std::size_t end) {
  const u64* const first = positions.words.data();
  first_taken = end_taken;
  end_taken = std::lower_bound(first + first_taken, first + count, end) - first;
  return first_taken != end_taken;
}

planned_run& group::prepare(total* part_of, bool is_last_part) {
  const bool is_whole = first_taken == 0 && end_taken == count;
  batch taken{{reinterpret_cast<const i64*>(sizes.words.data()) + first_taken, end_taken - first_taken}, batch_slots_};
  taken.is_like_last = std::exchange(ran_whole_, is_whole) && is_whole && count == last_count_ && sizes.changes == 0;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const kind input = slot < traits_.size() ? signature.inputs[slot] : kind{.per_item = part_of == nullptr};
    const u32 words = !input.per_item ? 0 : input.form == kind::host ? number_words : 1;
    batch_slots_[slot] = {slots[slot].words.data() + first_taken * words, words * u32{sizeof(u64)},
                          slots[slot].changes};
    if (input.form == kind::cell && (traits_[slot] & skips_call) != 0)
      taken.skip = reinterpret_cast<const float*>(slots[slot].words[0]);
  }
  if (shaped_) {
    shaped_->prepare(taken, std::span(forms).subspan(first_taken, end_taken - first_taken));
    return *shaped_;
  }
  dense_->prepare(taken, part_of, is_last_part);
  return *dense_;
}

bool group::has_footprints(std::size_t slot) const {
  const kind::form_type form = signature.inputs[slot].form;
  return (form == kind::array || form == kind::cell) && (traits_[slot] & (is_raised | skips_call)) == 0;
}

footprint group::footprint_of(std::size_t slot, std::size_t row) const {
  const kind& input = signature.inputs[slot];
  const u64 begin = slots[slot].words[input.per_item ? row : 0];
  const u64 bytes =
      shaped_ ? forms[row]->spans[slot] : (input.form == kind::array ? sizes.words[row] : 1) * facts(input.type).bytes;
  return {begin, begin + bytes, static_cast<u32>(positions.words[row]), (traits_[slot] & is_written) != 0 ? 1U : 0U};
}

void group::end_call() {
  last_count_ = std::exchange(count, 0);
  first_taken = end_taken = 0;
  positions.changes = sizes.changes = 0;
  for (word_column& slot : slots) slot.changes = 0;
}

}  // namespace eachwise::detail::engine
