#include "operation.hpp"

#include "formula.hpp"
#include "per_tensor.hpp"

namespace eachwise::detail::binding {
namespace {

// In the order of engine::dtype.
constexpr c10::ScalarType torch_dtypes[] = {c10::kBool,  c10::kByte,   c10::kChar,         c10::kShort,
                                            c10::kInt,   c10::kLong,   c10::kHalf,         c10::kBFloat16,
                                            c10::kFloat, c10::kDouble, c10::kComplexFloat, c10::kComplexDouble};

std::mutex tallies_mutex;
auto* const tallies = new std::map<std::string, tally>;

}  // namespace

std::optional<dtype> engine_dtype(c10::ScalarType type) {
  for (std::size_t i = 0; i < std::size(torch_dtypes); ++i) {
    if (torch_dtypes[i] == type) return static_cast<dtype>(i);
  }
  return std::nullopt;
}

c10::ScalarType torch_dtype(dtype type) { return torch_dtypes[static_cast<int>(type)]; }

std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

bool parameter::is_called(std::string_view name) const {
  for (std::string_view rest = names; !rest.empty();) {
    if (take_word(rest) == name) return true;
  }
  return false;
}

recipe operation::make_recipe(const item_signature& signature, std::size_t item) const {
  for (const kind& argument : signature.arguments) {
    if (argument.form > kind::option && !engine_dtype(argument.type)) return {};
  }
  std::optional<dtype> result;
  if (has_per_tensor_op) {
    result = engine_dtype(probe_result_dtype(*this, signature, item));
    if (!result) return {};
  }
  try {
    formula f(*this, signature, result);
    rule(f);
    return f.finish();
  } catch (const engine::unsupported&) {
    return {};
  }
}

void operation::run_in_pytorch(const list_call& call, std::size_t item, at::Tensor* results) const {
  at::Tensor result = run_per_tensor(call, item);
  if (results_an_item() != 0) *results = std::move(result);
}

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

const std::vector<operation*>& all_operations() {
  static const auto* const all = [] {
    auto* operations = new std::vector<operation*>;
    for (const auto table : {&foreach_definitions, &training_definitions}) {
      for (definition& row : table()) operations->push_back(new operation(std::move(row)));
    }
    return operations;
  }();
  return *all;
}

}  // namespace eachwise::detail::binding
