#include "shapes.hpp"

#include <algorithm>
#include <numeric>

namespace eachwise::detail::engine {
namespace {

layout elementwise(const shaping& s) {
  if (s.row.has(keeps_layout)) return dense_like(s.self());
  std::vector<const layout*> operands;
  shape sizes;
  for (const layout* each : s.tensors) {
    if (each == nullptr) continue;
    const shape before = sizes;
    if (each->sizes.size() > sizes.size()) sizes.insert(sizes.begin(), each->sizes.size() - sizes.size(), 1);
    for (std::size_t d = 0; d < each->sizes.size(); ++d) {
      i64& size = sizes[sizes.size() - each->sizes.size() + d];
      if (size == 1) size = each->sizes[d];
      if (each->sizes[d] != 1 && each->sizes[d] != size)
        s.refuse("the shapes ", shape_text(before), " and ", shape_text(each->sizes), " do not broadcast");
    }
    operands.push_back(each);
  }
  return s.row.has(is_row_major) ? dense_layout(sizes) : layout_after(sizes, operands);
}

void check_write(const shaping& s, const layout& result, const layout& target, item_shapes& found) {
  if (result.sizes != target.sizes)
    s.refuse("a result of shape ", shape_text(result.sizes), " does not fit an output of shape ",
             shape_text(target.sizes));
  if (!target.may_overlap()) return;
  found.overlaps_itself = true;
  const bool repeats = std::ranges::count(places(target).runs, 0, &places::run::stride) != 0;
  if (repeats && s.row.name != "fill" && s.row.name != "zero" && s.row.name != "masked_fill")
    s.refuse("the output has several elements at one memory location; clone() it before writing to it");
}

}  // namespace

i64 step_shapes::row_length() const {
  i64 length = 1;
  for (std::size_t d = 0; d < whole.size(); ++d) length *= has(d) ? whole[d] : 1;
  return length;
}

std::size_t shaping::dimension(std::size_t k, std::size_t count) const {
  const auto limit = static_cast<i64>(std::max<std::size_t>(count, 1));
  const i64 given = integers->at(k);
  if (given < -limit || given >= limit)
    refuse_index("dimension ", given, " is out of range: for the shape ", shape_text(self().sizes), " it must be from ",
                 -limit, " to ", limit - 1);
  return given < 0 ? given + limit : given;
}

u64 shaping::dimensions() const {
  u64 named = 0;
  for (std::size_t k = 0; k < integers->size(); ++k) {
    const u64 bit = u64{1} << dimension(k, rank());
    if ((named & bit) != 0) refuse("a dimension appears twice in ", shape_text(*integers));
    named |= bit;
  }
  return named;
}

layout shaping::result() {
  layout found = row.shape == nullptr ? elementwise(*this) : row.shape(*this);
  i64 count = 1;
  for (const i64 size : found.sizes) {
    if (__builtin_mul_overflow(count, std::max<i64>(size, 1), &count))
      refuse("the shape ", shape_text(found.sizes), " is too large");
  }
  if (row.shape != nullptr) made.to = found.sizes;
  return found;
}

item_shapes shapes_of(const record& steps, const lowered& made, const item_signature& signature,
                      std::vector<layout> inputs) {
  item_shapes found{std::move(inputs)};
  // Whether a step copies matters only if its source or its result is written later.
  std::vector<u32> bases(found.variables.size());
  std::iota(bases.begin(), bases.end(), 0);
  std::vector<std::pair<u32, u32>> copied;  // steps that no write has followed yet, and their bases

  for (u32 index = 0; index < steps.steps.size(); ++index) {
    const step& taken = steps.steps[index];
    shaping s{*taken.row, std::vector<const layout*>(taken.arguments.size())};
    for (std::size_t k = 0; k < taken.arguments.size(); ++k) {
      const step::argument& given = taken.arguments[k];
      const parameter& declared = taken.row->parameters[k];
      if (declared.keywords.starts_with("keepdim")) s.keeps_dimensions = given.value != 0;
      if (given.form != step::argument::variable) continue;
      const u32 at = given.position();
      const bool is_number = at < signature.inputs.size() && signature.inputs[at].form != kind::array &&
                             signature.inputs[at].form != kind::cell;
      if (declared.has(takes_integers)) {
        s.integers = &found.variables[at].sizes;
      } else if (!is_number || k == 0) {
        s.tensors[k] = &found.variables[at];
        found.has_too_many_dimensions |= s.tensors[k]->sizes.size() > most_dimensions;
      }
    }
    if (found.has_too_many_dimensions) return found;
    layout result = s.result();
    if (s.made.row_length() == 0 && std::ranges::count(made.steps_without_identity, index) != 0) {
      const std::string problem = concat("the shape ", shape_text(s.made.whole),
                                         " leaves nothing to reduce, and this reduction has no identity");
      const bool names_dimension = s.integers != nullptr && !s.integers->empty() && s.row.name != "vector_norm";
      throw shape_error(concat(s.row.name, ": ", problem), names_dimension || s.row.has(needs_shapes));
    }
    found.has_too_many_dimensions |= result.sizes.size() > most_dimensions;
    if (result.sizes.empty() && (s.integers != nullptr || s.row.has(needs_shapes))) found.zero_dims.push_back(index);
    if (s.made.copies) copied.emplace_back(index, bases[taken.arguments[0].position()]);
    if (taken.in_place) {
      check_write(s, result, found.variables[taken.target], found);
      for (const auto& [step, base] : copied) {
        if (base == bases[taken.target]) found.copies.push_back(step);
      }
      std::erase_if(copied, [&](const auto& each) { return each.second == bases[taken.target]; });
    }
    if (taken.target >= found.variables.size()) {
      bases.push_back(taken.row->has(aliases) ? bases[taken.arguments[0].position()] : taken.target);
      found.variables.push_back(std::move(result));
    }
    found.steps.push_back(std::move(s.made));
  }
  return found;
}

}  // namespace eachwise::detail::engine
