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

/// The memory that a variable and its views share, as far as a graph needs any.
struct storage {
  dtype type;
  u32 variable;            ///< that it began with
  expr value;              ///< widened
  std::vector<u32> views;  ///< if any, `value` is only what was written through these, and the rest is in the buffer
  u32 seen_as;             ///< the variable that has those views
  bool is_ahead;           ///< of its buffer
  bool is_undefined = false;
  std::optional<u32> buffer = {};
};

struct place {
  u32 storage;
  std::vector<u32> views;
};

class lowering {
 public:
  lowering(const record& steps, const std::vector<parameter>& inputs, const item_signature& signature)
      : record_(steps), inputs_(inputs), signature_(signature), written_(inputs.size()) {
    made_.inputs = inputs.size();
    made_.nodes.is_rough = steps.is_rough;
    for (u32 slot = 0; slot < inputs.size(); ++slot) {
      add_variable(load(slot));
      storages_[slot].is_ahead = false;
      storages_[slot].buffer = slot;
      made_.buffers.push_back({slot, signature.inputs[slot].type, slot});
    }
  }

  lowered finish() {
    for (const step& each : record_.steps) take(each);
    // A result is read first, so that it is not read from what this call is about to store. A part of a reduction is
    // taken as it was made, since later steps are meant for the whole.
    std::vector<variable> results;
    for (const u32 position : record_.results)
      results.push_back(record_.partial ? variables_.at(position) : read(position));
    for (u32 slot = 0; slot < inputs_.size(); ++slot) {
      if (!written_[slot] || !inputs_[slot].has(is_written)) continue;
      const kind& input = signature_.inputs[slot];
      signature_.is_shaped ? flush(storages_[slot])
                           : store(input.form == kind::cell, slot, storages_[slot].value.to(input.type));
      made_.stored.push_back(slot);
    }
    for (std::size_t r = 0; r < results.size(); ++r) {
      const expr value = record_.partial ? results[r].value : results[r].value.to(results[r].is.type);
      const bool is_value = has_dimensions_ && results[r].is.rank != kind::dimensioned;
      const u32 slot = inputs_.size() + r;
      signature_.is_shaped ? give(slot, record_.results[r], value) : store(is_value, slot, value);
      made_.results.push_back({value.type(), is_value});
    }
    return std::move(made_);
  }

 private:
  void store(bool is_cell, u32 slot, expr value) {
    made_.nodes.write(is_cell ? target::cell : target::array, slot, value.id);
  }

  /// A tensor that was filled in parts is the result itself.
  void give(u32 slot, u32 position, expr value) {
    const storage& whole = storages_[places_[position].storage];
    if (!record_.partial && whole.buffer && !whole.is_ahead && whole.variable == position &&
        whole.type == value.type() && made_.buffers[*whole.buffer].slot == lowered::buffer::scratch) {
      made_.buffers[*whole.buffer].slot = slot;
      return;
    }
    made_.writes.push_back({static_cast<u32>(made_.buffers.size()), {}, position, value.id});
    made_.buffers.push_back({slot, value.type(), position});
  }

  void flush(storage& memory) {
    if (!memory.is_ahead) return;
    require(memory.variable >= inputs_.size() || inputs_[memory.variable].has(is_written));
    if (!memory.buffer) {
      memory.buffer = made_.buffers.size();
      made_.buffers.push_back({lowered::buffer::scratch, memory.type, memory.variable});
    }
    if (!memory.is_undefined)
      made_.writes.push_back({*memory.buffer, memory.views, memory.seen_as, memory.value.to(memory.type).id});
    const expr loaded{&made_.nodes, made_.nodes.operand(op::array, *memory.buffer, memory.type, made_.writes.size())};
    memory = {memory.type, memory.variable, loaded.to(widened(memory.type)), {}, memory.variable, false,
              false,       memory.buffer};
  }

  static expr reinterpreted(expr value, dtype from, dtype to) {
    return from == to ? value : expr{value.g, value.g->reinterpret(value.to(from).id, to)}.to(widened(to));
  }

  variable read(u32 position) {
    variable found = variables_.at(position);
    const place& at = places_[position];
    storage& memory = storages_[at.storage];
    if (found.is.form <= kind::option) return found;
    if (!memory.views.empty() && memory.views != at.views) flush(memory);
    found.value = memory.value;
    for (std::size_t k = memory.views.size(); k < at.views.size(); ++k)
      found.value.id = made_.nodes.through(op::view, found.value.id, at.views[k]);
    found.value = reinterpreted(found.value, memory.type, found.is.type);
    return found;
  }

  void write(u32 position, expr value, u32 step) {
    const place& at = places_[position];
    storage& memory = storages_[at.storage];
    if (!at.views.empty() && at.views != memory.views) flush(memory);
    value = reinterpreted(value, variables_[position].is.type, memory.type);
    const bool is_input = at.storage < inputs_.size();
    if (is_input) written_[at.storage] = true;
    if (is_input && signature_.is_shaped && at.views.empty())
      value = expr{value.g, value.g->through(op::stored, value.to(memory.type).id, step)}.to(widened(memory.type));
    memory = {memory.type, memory.variable, value, at.views, position, true, false, memory.buffer};
  }

  void add_variable(const variable& made, bool is_undefined = false) {
    const auto position = static_cast<u32>(variables_.size());
    places_.push_back({static_cast<u32>(storages_.size()), {}});
    storages_.push_back({made.is.type, position, made.value, {}, position, true, is_undefined});
    variables_.push_back(made);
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
    const u32 position = given.form == step::argument::variable ? given.position() : 0;
    const variable found = given.form == step::argument::number ? number(given.value, given.type) : read(position);
    // If PyTorch has taken an integer that overflows, it has its own idea of what that means.
    const bool is_graded_input = found.is_input && inputs_[position].has(is_graded) && found.is.grade >= first_edge;
    if (declared.has(must_fit) && found.is.type == dtype::int64 && (is_graded_input || !found.is_input))
      require(
          !overflows(is_graded_input ? example_of(declared, found.is.grade) : found.known.value_or(0), taken.common));
    return found;
  }

  void take_view(const step& taken, u32 index) {
    const u32 source = taken.arguments[0].position();
    const kind is{variables_[source].is.form, variables_[source].is.rank, taken.result};
    const bool is_view = taken.row->has(needs_shapes);
    if (std::ranges::count(signature_.copies, index) != 0)
      return add_variable({{&made_.nodes, made_.nodes.through(op::view, read(source).value.id, index)}, is});
    require(facts(taken.result).bytes == facts(variables_[source].is.type).bytes);
    place at = places_[source];
    if (is_view) at.views.push_back(index);
    places_.push_back(std::move(at));
    variables_.push_back({{}, is});
  }

  expr join(const step& taken, u32 index, const formula& f) {
    for (int k = 0; k < int{most_pieces} && f.has(k); ++k) made_.joins[index].push_back(f[k].id);
    return {&made_.nodes, made_.nodes.operand(op::join, index, widened(taken.common))};
  }

  expr rounded(expr value, dtype type) const {
    const bool is_widened_float8 =
        made_.nodes[value.id].code == op::cast && made_.nodes[made_.nodes[value.id].args[0]].type == type;
    if (type == dtype::float8_e4m3fn && record_.saturates && !is_widened_float8)
      value = call(op::minimum, call(op::maximum, value.to(dtype::float32), -448), 448);
    return value.to(type);
  }

  void take(const step& taken) {
    const operation& row = *taken.row;
    const auto index = static_cast<u32>(&taken - record_.steps.data());
    require(signature_.is_shaped || !row.has(needs_shapes));
    if (row.has(aliases)) return take_view(taken, index);
    std::vector<variable> arguments;
    arguments.reserve(row.parameters.size());
    for (std::size_t k = 0; k < row.parameters.size(); ++k) arguments.push_back(argument(taken, k));
    // Without shapes, the engine would count a single value once for each element of its item.
    require(signature_.is_shaped || !row.has(reduces) || !has_dimensions_ || arguments[0].is.rank == kind::dimensioned);
    const bool on_host = row.shape == nullptr && std::ranges::none_of(arguments, [](const variable& each) {
                           return each.is.form == kind::array || each.is.form == kind::cell;
                         });

    formula f(taken, std::move(arguments), record_, signature_, made_);
    expr value = row.compute == nullptr ? join(taken, index, f) : row.compute(f);
    made_.arithmetic = widened(taken.common);
    if (row.has(totals)) return;
    if (row.has(reduces) && signature_.is_shaped) value.id = made_.nodes.through(op::view, value.id, index);
    if (taken.in_place || row.has(rounds) || record_.packed) value = rounded(value, taken.result);
    value = value.to(widened(taken.result));
    if (taken.target >= variables_.size()) {
      const kind::form_type form = on_host ? kind::host : taken.is_zero_dim ? kind::cell : kind::array;
      return add_variable({value, {form, taken.is_zero_dim ? kind::zero_dim : kind::dimensioned, taken.result}},
                          row.has(is_undefined));
    }
    storage& memory = storages_[places_[taken.target].storage];
    if (taken.in_place) {
      write(taken.target, value, index);
    } else if ((row.has(rounds) || record_.packed) && memory.type == taken.result) {
      memory.value = memory.value.to(memory.type).to(widened(memory.type));
    }
    if (!on_host && variables_[taken.target].is.form == kind::host) variables_[taken.target].is.form = kind::cell;
  }

  const record& record_;
  const std::vector<parameter>& inputs_;
  const item_signature& signature_;
  lowered made_;
  std::vector<variable> variables_;  // whose values are their storages'
  std::vector<place> places_;
  std::vector<storage> storages_;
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

// A 16-bit temporary is not rounded, so it may lie between a number and that number's 16-bit value, as what `clamp`
// gives does. PyTorch would round it to that value, so it counts as equal. Elsewhere the answer is that of float32.
expr formula::compare(op comparison, int a, int b) const {
  if (!is_half(common)) return call(comparison, (*this)[a], (*this)[b]);
  const auto is_rounded = [&](int k) { return kind_of(k).type != common; };
  const auto is_temporary = [&](int k) { return !is_rounded(k) && !arguments_[k].is_input && !record_.packed; };
  const auto end = [&](int k, op which) {
    if (!is_rounded(k)) return own(k);
    const expr narrow = own(k).to(common).to(dtype::float32);
    return is_temporary(a + b - k) ? call(which, narrow, own(k).to(dtype::float32)) : narrow;
  };
  const auto holds = [&](op order) {
    const bool takes_lower_a = order == op::le || order == op::gt;
    return call(order, end(a, takes_lower_a ? op::minimum : op::maximum),
                end(b, takes_lower_a ? op::maximum : op::minimum));
  };
  const bool has_range = (is_rounded(a) && is_temporary(b)) || (is_rounded(b) && is_temporary(a));
  if (!has_range || (comparison != op::eq && comparison != op::ne)) return holds(comparison);
  const expr is_equal = both(holds(op::le), holds(op::ge));
  return comparison == op::eq ? is_equal : call(op::logical_not, is_equal);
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
