#include "prepared_call.hpp"

#include <algorithm>

namespace eachwise::detail::engine {
namespace {

constexpr std::size_t most_calls = 128;
constexpr std::size_t most_operands = 400'000;  // of all their items, at about 50 bytes each

struct kept_call {
  prepared_call::key name;
  std::size_t operands;
  std::unique_ptr<prepared_call> call;
};

struct kept_calls {
  std::vector<kept_call> calls;  // the latest last
  std::size_t operands = 0;

  std::unique_ptr<prepared_call> remove(std::vector<kept_call>::iterator which) {
    std::unique_ptr<prepared_call> call = std::move(which->call);
    operands -= which->operands;
    calls.erase(which);
    return call;
  }
};

thread_local kept_calls kept;

}  // namespace

std::unique_ptr<prepared_call> prepared_call::take(const key& name) {
  kept_calls& mine = kept;
  const auto found =
      std::find_if(mine.calls.rbegin(), mine.calls.rend(), [&](const kept_call& each) { return each.name == name; });
  return found == mine.calls.rend() ? std::make_unique<prepared_call>() : mine.remove(found.base() - 1);
}

void prepared_call::keep(const key& name, std::unique_ptr<prepared_call> call) {
  std::size_t operands = call->others_.size();
  for (group& each : call->groups) {
    operands += each.sizes.words.size() * (1 + std::ranges::count(each.signature.inputs, true, &kind::per_item));
    each.end_call();
  }
  // Only those that this call used are kept. Each takes as much memory as some dozens of operands.
  std::erase_if(call->forms_, [](const auto& known) { return known.second.use_count() < 2; });
  for (const auto& [words, form] : call->forms_) operands += words.size() + 8 * form->shapes.variables.size();
  std::swap(call->last_others_, call->others_);
  call->others_.clear();
  if (operands > most_operands) return;
  kept_calls& mine = kept;
  while (mine.calls.size() == most_calls || mine.operands + operands > most_operands) mine.remove(mine.calls.begin());
  mine.calls.push_back({name, operands, std::move(call)});
  mine.operands += operands;
}

group* prepared_call::group_for(procedure& called, int device, const item_signature& signature, std::size_t item) {
  for (group& each : groups) {
    if (each.device == device && each.signature == signature) return &each;
  }
  std::shared_ptr<const recipe> how = called.recipe_for(signature, item);
  return how == nullptr ? nullptr : &groups.emplace_back(called, device, signature, std::move(how));
}

group& prepared_call::group_for(const procedure& called, int device, const item_signature& signature,
                                const std::shared_ptr<const recipe>& how) {
  for (group& each : groups) {
    if (each.device == device && each.how == how) return each;
  }
  return groups.emplace_back(called, device, signature, how);
}

/// It does if nothing has moved; or only what is read, such as new gradients, and to memory that nothing writes.
bool prepared_call::shares_as_before() const {
  const auto same_footprint = [](const footprint& a, const footprint& b) { return std::memcmp(&a, &b, sizeof a) == 0; };
  if (!std::ranges::equal(others_, last_others_, same_footprint)) return false;
  for (const group& each : groups) {
    if (!each.is_like_last()) return false;
    for (std::size_t slot = 0; slot < each.signature.inputs.size(); ++slot) {
      if (each.slots[slot].changes == 0 || !each.has_footprints(slot)) continue;
      for (std::size_t row = 0; row < (each.signature.inputs[slot].per_item ? each.count : 1); ++row) {
        const footprint moved = each.footprint_of(slot, row);
        if (moved.written != 0 || !writes_ || touches(*writes_, moved)) return false;
      }
    }
  }
  return true;
}

const sharing& prepared_call::settle(bool writes) {
  const bool is_known = !writes || shares_as_before();
  std::erase_if(groups, [](const group& each) { return each.count == 0; });
  if (is_known) return found_;
  std::vector<footprint> all = others_;
  for (const group& each : groups) {
    for (std::size_t slot = 0; slot < each.signature.inputs.size(); ++slot) {
      for (std::size_t row = 0; row < (each.has_footprints(slot) ? each.count : 0); ++row) {
        if (const footprint bytes = each.footprint_of(slot, row); bytes.begin != bytes.end) all.push_back(bytes);
      }
    }
  }
  writes_ = writes_if_apart(all);
  if (!writes_) std::ranges::sort(all, {}, &footprint::item);
  return found_ = writes_ ? sharing{} : analyze_conflicts(all);
}

}  // namespace eachwise::detail::engine
