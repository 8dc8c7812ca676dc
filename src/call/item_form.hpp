// All that an item's shapes and strides settle. Items that are alike in those share one, also from call to call.
#pragma once

#include "graph/shapes.hpp"
#include "procedure.hpp"

namespace eachwise::detail::engine {

struct item_form {
  /// Throws `shape_error`, and what the procedure raises for these dtypes.
  item_form(procedure& called, item_signature signature, const std::vector<layout>& inputs, std::size_t item);

  reason why_not = reason::none;
  std::shared_ptr<const recipe> how;
  item_shapes shapes;
  std::vector<layout> results;
  std::vector<u64> spans;  ///< of the inputs, in bytes
};

using form_pointer = std::shared_ptr<const item_form>;

}  // namespace eachwise::detail::engine
