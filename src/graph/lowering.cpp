// Turns a record into a graph, with PyTorch's conversions.
#include <algorithm>
#include <cmath>

#include "formula.hpp"

namespace eachwise::detail::engine {
namespace {

/// The integers nearest to 0 that overflow one more dtype. The last stands for every other negative number, and is no
/// parameter's special value.
constexpr double edges[] = {0x1p31, 65505, 0x1p15, 256, 128, -0x1p31 - 1, -65505, -0x1p15 - 1, -256, -129, -3};
constexpr u8 first_edge = 128;
constexpr u8 negative = first_edge + std::size(edges) - 1;

bool overflows(double number, dtype type) {
  return with_type(type, [&]<class T>(type_tag<T>) {
    if constexpr (integer<T> && !same<T, bool> && sizeof(T) < 8) {
      return std::abs(number) > 0x1p62 || static_cast<double>(static_cast<T>(static_cast<i64>(number))) != number;
    }
    return false;
  });
}

class lowering {
 public:
  lowering(const record& steps, const std::vector<parameter>& inputs, const item_signature& signature)
      : record_(steps), inputs_(inputs), signature_(signature), written_(inputs.size()) {
    for (u32 slot = 0; slot < inputs.size(); ++slot) variables_.push_back(load(slot));
  }

  lowered finish() {
    for (const step& each : record_.steps) take(each);
    for (u32 slot = 0; slot < inputs_.size(); ++slot) {
      if (!written_[slot] || !inputs_[slot].has(is_written)) continue;
      const kind& input = signature_.inputs[slot];
      store(input.form == kind::cell, slot, variables_[slot].value.to(input.type));
      made_.stored.push_back(slot);
    }
    for (const u32 position : record_.results) {
      const variable& given = variables_.at(position);
      const expr value = record_.partial ? given.value : given.value.to(given.is.type);
      const bool is_value = has_dimensions_ && given.is.rank != kind::dimensioned;
      store(is_value, inputs_.size() + made_.results.size(), value);
      made_.results.push_back({value.type(), is_value});
    }
    return std::move(made_);
  }

 private:
  void store(bool is_cell, u32 slot, expr value) {
    made_.nodes.write(is_cell ? target::cell : target::array, slot, value.id);
  }

  variable load(u32 slot) {
    const kind& input = signature_.inputs[slot];
    require(input.form != kind::foreign);
    if (input.form <= kind::option) return {{}, input, input.grade};
    const op code = input.form == kind::array ? op::array : input.form == kind::cell ? op::cell : op::value;
    const expr loaded{&made_.nodes, made_.nodes.operand(code, slot, input.type)};
    has_dimensions_ |= input.rank == kind::dimensioned;
    variable found{loaded.to(widened(input.type)), input, {}, true};
    if (input.grade != 0 && input.grade < first_edge) found.known = example_of(inputs_[slot], input.grade);
    return found;
  }

  variable number(double value, dtype type) {
    return {{&made_.nodes, made_.nodes.constant(value, type)}, {kind::host, kind::number, type}, value};
  }

  variable argument(const step& taken, std::size_t k) {
    const parameter& declared = taken.row->parameters[k];
    const step::argument& given = taken.arguments.at(k);
    if (given.form == step::argument::absent)
      return declared.otherwise ? number(*declared.otherwise, dtype::float64) : variable{};
    const auto position = static_cast<u32>(given.form == step::argument::variable ? given.value : 0);
    const variable found =
        given.form == step::argument::number ? number(given.value, given.type) : variables_.at(position);
    // If PyTorch has taken an integer that overflows, it has its own idea of what that means.
    const bool is_graded_input = found.is_input && inputs_[position].has(is_graded) && found.is.grade >= first_edge;
    if (declared.has(must_fit) && found.is.type == dtype::int64 && (is_graded_input || !found.is_input))
      require(
          !overflows(is_graded_input ? example_of(declared, found.is.grade) : found.known.value_or(0), taken.common));
    return found;
  }

  void take(const step& taken) {
    const operation& row = *taken.row;
    std::vector<variable> arguments;
    arguments.reserve(row.parameters.size());
    for (std::size_t k = 0; k < row.parameters.size(); ++k) arguments.push_back(argument(taken, k));
    // The engine would count a single value once for each element of its item.
    require(!row.has(reduces) || !has_dimensions_ || arguments[0].is.rank == kind::dimensioned);
    const bool on_host = !row.has(reduces) && std::ranges::none_of(arguments, [](const variable& each) {
      return each.is.form == kind::array || each.is.form == kind::cell;
    });

    formula f(taken, std::move(arguments), record_, signature_, made_);
    expr value = row.compute(f);
    made_.arithmetic = widened(taken.common);
    if (row.has(totals)) return;
    if (taken.in_place || row.has(rounds) || record_.packed) value = value.to(taken.result);
    value = value.to(widened(taken.result));
    if (taken.target < variables_.size()) {
      variables_[taken.target].value = value;
      if (!on_host && variables_[taken.target].is.form == kind::host) variables_[taken.target].is.form = kind::cell;
      if (taken.in_place && taken.target < written_.size()) written_[taken.target] = true;
    } else {
      const kind::form_type form = on_host ? kind::host : taken.is_zero_dim ? kind::cell : kind::array;
      variables_.push_back({value, {form, taken.is_zero_dim ? kind::zero_dim : kind::dimensioned, taken.result}});
    }
  }

  const record& record_;
  const std::vector<parameter>& inputs_;
  const item_signature& signature_;
  lowered made_;
  std::vector<variable> variables_;
  std::vector<bool> written_;
  bool has_dimensions_ = false;
};

}  // namespace

u8 grade_of(const parameter& declared, double value, bool is_integer, bool per_item) {
  // A shortcut for some items of a list is not worth a launch of their own, unless it changes the result.
  const auto special = std::ranges::find(declared.specials, value);
  if (special != declared.specials.end() && (!per_item || declared.has(read_on_host)))
    return static_cast<u8>(special - declared.specials.begin() + 1);
  const bool by_size = is_integer && declared.has(is_graded);
  for (u8 grade = first_edge; by_size && grade < negative; ++grade) {
    if (value / edges[grade - first_edge] >= 1) return grade;
  }
  return value < 0 && (by_size || declared.has(read_on_host)) ? negative : 0;
}

double example_of(const parameter& declared, u8 grade) {
  return grade == 0 ? 1 : grade < first_edge ? declared.specials[grade - 1] : edges[grade - first_edge];
}

bool formula::is_negative(int k) const { return arguments_[k].known.value_or(0) < 0 || kind_of(k).grade == negative; }

expr formula::operator[](int k) const {
  const variable& given = arguments_[k];
  // PyTorch keeps the digits of a number, and of a 0-d tensor that is in the host's memory. So do temporaries here.
  const bool is_one_value = given.is.rank == kind::number || given.is.form == kind::host ||
                            (given.is.form == kind::cell && !signature.on_gpu);
  const bool is_rounded = step_.row->has(compares) || (record_.packed && step_.row->has(selects)) ||
                          (!is_one_value && (given.is_input || record_.packed));
  return (is_rounded && given.is.type != common ? given.value.to(common) : given.value).to(widened(common));
}

void formula::write(int k, expr value) {
  made_.nodes.write(target::array, k, value.to(kind_of(k).type).id);
  made_.stored.push_back(k);
}

void formula::add_total(expr value) {
  made_.nodes.write(target::cell, signature.inputs.size() + made_.results.size(), value.id);
  made_.results.push_back({value.type(), true});
}

lowered lower(const record& steps, const std::vector<parameter>& inputs, const item_signature& signature) {
  return lowering(steps, inputs, signature).finish();
}

}  // namespace eachwise::detail::engine
