#include "procedure.hpp"

#include <algorithm>

namespace eachwise::detail::engine {
namespace {

std::mutex tallies_mutex;
auto* const tallies = new std::map<std::string, tally>;
std::atomic<u64> procedures_made{0};

}  // namespace

tally& tally_for(const std::string& name) {
  const std::scoped_lock lock(tallies_mutex);
  return (*tallies)[name];
}

std::vector<std::pair<std::string, const tally*>> all_tallies() {
  const std::scoped_lock lock(tallies_mutex);
  std::vector<std::pair<std::string, const tally*>> all;
  for (const auto& [name, counted] : *tallies) all.emplace_back(name, &counted);
  return all;
}

procedure::procedure(std::string name, std::vector<parameter> inputs)
    : name(std::move(name)),
      inputs(std::move(inputs)),
      writes(std::ranges::any_of(this->inputs, [](const parameter& each) { return each.has(is_written); })),
      id(++procedures_made),
      counted(tally_for(this->name)) {}

std::shared_ptr<const recipe> procedure::recipe_for(const item_signature& signature, std::size_t item) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = recipes_.find(signature); found != recipes_.end()) return found->second;
  }
  std::shared_ptr<const recipe> made;
  // Outside the lock, since the front end takes one of its own.
  const bool is_foreign = std::ranges::count(signature.inputs, kind::foreign, &kind::form) != 0;
  if (std::optional<record> steps = is_foreign ? std::nullopt : record_for(signature, item)) {
    try {
      // Whether a step gives a 0-d tensor has had its say in the dtypes. Items that agree on those share a recipe.
      for (step& each : steps->steps) each.is_zero_dim = each.is_zero_dim && !signature.is_shaped;
      lowered graph = lower(*steps, inputs, signature);
      // An in-place form shares the kernels of the other.
      made = std::make_shared<recipe>(std::move(*steps), std::move(graph), signature.is_shaped,
                                      name.substr(0, name.find_last_not_of('_') + 1));
    } catch (const unsupported&) {
      made = nullptr;
    }
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, how] : recipes_) {
    if (!signature.is_shaped || made == nullptr || how == nullptr) continue;
    const auto rest = [](const item_signature& each) {
      return std::tie(each.inputs, each.on_gpu, each.is_shaped, each.copies);
    };
    if (rest(known) == rest(signature) && how->steps == made->steps) made = how;
  }
  return recipes_.emplace(signature, std::move(made)).first->second;
}

const nest_program& recipe::program_for(graph g, std::size_t strided) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(nests_, [&](const nest_program& each) {
    return each.nodes == g && each.ports.load.element_bytes.size() == strided;
  });
  return found != nests_.end() ? *found : nests_.emplace_back(std::move(g), label_, strided);
}

}  // namespace eachwise::detail::engine
