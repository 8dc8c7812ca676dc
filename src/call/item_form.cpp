#include "item_form.hpp"

#include <algorithm>
#include <utility>

namespace eachwise::detail::engine {

item_form::item_form(procedure& called, item_signature signature, std::vector<layout> given, std::size_t item)
    : inputs(std::move(given)), default_float(signature.default_float) {
  // Dtypes and aliases follow from the shapes, which follow from the steps. So the first steps are a guess.
  for (bool is_settled = false; !is_settled;) {
    const std::shared_ptr<const recipe> guess = std::exchange(how, called.recipe_for(signature, item));
    if (how == nullptr) {
      why_not = reason::dtype;
      return;
    }
    if (how != guess) shapes = shapes_of(how->steps, *how, signature, inputs);
    if (shapes.has_too_many_dimensions || shapes.overlaps_itself) {
      why_not = shapes.overlaps_itself ? reason::strided : reason::dimensions;
      return;
    }
    is_settled = signature.copies == shapes.copies && signature.zero_dims == shapes.zero_dims;
    signature.copies = shapes.copies;
    signature.zero_dims = shapes.zero_dims;
  }
  for (const u32 result : how->steps.results) results.push_back(dense_like(shapes.variables[result]));
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    i64 span = std::ranges::count(inputs[k].sizes, 0) == 0 ? 1 : 0;
    for (std::size_t d = 0; d < inputs[k].strides.size() && span != 0; ++d)
      span += (inputs[k].sizes[d] - 1) * inputs[k].strides[d];
    spans.push_back(span * facts(signature.inputs[k].type).bytes);
  }
}

}  // namespace eachwise::detail::engine
