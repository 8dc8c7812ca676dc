// All that an item's shapes and strides settle. Items that are alike in those share one, also from call to call.
#pragma once

#include "graph/shapes.hpp"
#include "procedure.hpp"

namespace eachwise::detail::engine {

struct item_form {
  /// Throws `shape_error`, and what the procedure raises for these dtypes.
  item_form(procedure& called, item_signature signature, std::vector<layout> given, std::size_t item);

  std::vector<layout> inputs;  ///< an argument's integers stand as sizes
  u8 default_float;
  reason why_not = reason::none;
  std::shared_ptr<const recipe> how;
  item_shapes shapes;
  std::vector<layout> results;
  std::vector<u64> spans;  ///< of the inputs, in bytes
};

using form_pointer = std::shared_ptr<const item_form>;

}  // namespace eachwise::detail::engine
