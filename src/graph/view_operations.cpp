// The rows that compute nothing: views, and joining tensors. Each is only a rule for shapes.
#include <algorithm>

#include "formula.hpp"
#include "shapes.hpp"

namespace eachwise::detail::engine {
namespace {

layout picked(shaping& s, shape sizes, selection view) {
  layout made{std::move(sizes), shape(view.picks.size())};
  for (std::size_t d = view.picks.size(); d-- > 0;) {
    const auto [source, step] = view.picks[d];
    const i64 of_next = d + 1 < made.sizes.size() ? made.sizes[d + 1] * made.strides[d + 1] : 1;
    made.strides[d] = source != selection::repeats ? s.self().strides[source] * step : made.sizes[d] == 1 ? of_next : 0;
  }
  s.made.from = s.self().sizes;
  s.made.view = std::move(view);
  return made;
}

/// Replaces a size of -1 by what makes up `count` elements.
shape completed(const shaping& s, shape sizes, i64 count) {
  const auto open = std::ranges::find(sizes, -1);
  i64 known = 1;
  bool is_valid = true;
  for (auto each = sizes.begin(); each != sizes.end(); ++each)
    is_valid = is_valid && (each == open || (*each >= 0 && !__builtin_mul_overflow(known, *each, &known)));
  if (!is_valid || (open == sizes.end() ? known != count : known == 0 || count % known != 0))
    s.refuse("the shape ", shape_text(sizes), " is invalid for ", count, " elements");
  if (open != sizes.end()) *open = count / known;
  return sizes;
}

layout reshaped(shaping& s, const shape& sizes, bool may_copy) {
  s.made.from = s.self().sizes;
  layout made = dense_layout(sizes);
  if (count_of(sizes) == 0) return made;
  const places source(s.self());
  const auto parts = source.by_dimension(sizes);
  s.made.copies = !parts || std::ranges::any_of(*parts, [](const auto& runs) { return runs.size() > 1; });
  if (s.made.copies && !may_copy) {
    s.refuse("no view of the shape ", shape_text(s.self().sizes), " with the strides ", shape_text(s.self().strides),
             " has the shape ", shape_text(sizes), "; call reshape");
  }
  i64 next = source.runs.empty() ? 1 : source.runs.back().stride;
  for (std::size_t d = sizes.size(); !s.made.copies && d-- > 0; next = made.strides[d] * sizes[d])
    made.strides[d] = (*parts)[d].empty() ? next : (*parts)[d][0].stride;
  return made;
}

template <bool MayCopy>
layout reshape(shaping& s) {
  return reshaped(s, completed(s, *s.integers, count_of(s.self().sizes)), MayCopy);
}

/// The shape with some dimensions replaced by others.
shape replaced(shape sizes, std::size_t first, std::size_t end, const shape& others) {
  const auto at = sizes.erase(sizes.begin() + static_cast<i64>(first), sizes.begin() + static_cast<i64>(end));
  sizes.insert(at, others.begin(), others.end());
  return sizes;
}

layout flatten(shaping& s) {
  const std::size_t first = s.dimension(0, s.rank());
  const std::size_t end = std::min(s.dimension(1, s.rank()) + 1, s.rank());
  if (first > s.dimension(1, s.rank())) s.refuse("start_dim cannot come after end_dim");
  const shape& sizes = s.self().sizes;
  const shape joined(sizes.begin() + static_cast<i64>(first), sizes.begin() + static_cast<i64>(end));
  return reshaped(s, replaced(sizes, first, end, {count_of(joined)}), true);
}

/// The integers are the dimension, and then its sizes.
layout unflatten(shaping& s) {
  const std::size_t d = s.dimension(0, s.rank());
  if (s.rank() == 0 || s.integers->size() == 1) s.refuse("it needs a dimension, and sizes for it");
  const shape parts = completed(s, {s.integers->begin() + 1, s.integers->end()}, s.self().sizes[d]);
  return reshaped(s, replaced(s.self().sizes, d, d + 1, parts), false);
}

layout expand(shaping& s) {
  shape sizes = *s.integers;
  const auto refuse = [&] {
    s.refuse("the shape ", shape_text(s.self().sizes), " cannot be expanded to ", shape_text(*s.integers));
  };
  if (sizes.size() < s.rank()) refuse();
  selection view = selection::whole(s.rank(), sizes.size() - s.rank());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    int& source = view.picks[d].source;
    if (source != selection::repeats && sizes[d] == -1) sizes[d] = s.self().sizes[source];
    if (sizes[d] < 0) refuse();
    if (source == selection::repeats || sizes[d] == s.self().sizes[source]) continue;
    if (s.self().sizes[source] != 1) refuse();
    source = selection::repeats;
  }
  return picked(s, std::move(sizes), std::move(view));
}

/// With the source's dimensions that `picks` lists, whole.
layout rearranged(shaping& s, std::vector<selection::pick> picks, shape starts = {}) {
  shape sizes;
  for (const selection::pick each : picks)
    sizes.push_back(each.source == selection::repeats ? 1 : s.self().sizes[each.source]);
  starts.resize(s.rank());
  return picked(s, std::move(sizes), {std::move(picks), std::move(starts)});
}

layout permute(shaping& s) {
  if (s.integers->size() != s.rank())
    s.refuse(shape_text(*s.integers), " is no order for the shape ", shape_text(s.self().sizes));
  static_cast<void>(s.dimensions());
  std::vector<selection::pick> picks;
  for (std::size_t k = 0; k < s.rank(); ++k) picks.push_back({static_cast<int>(s.dimension(k, s.rank()))});
  return rearranged(s, std::move(picks));
}

layout transpose(shaping& s) {
  std::vector<selection::pick> picks = selection::whole(s.rank()).picks;
  const std::size_t a = s.dimension(0, s.rank());
  if (const std::size_t b = s.dimension(1, s.rank()); a != b) std::swap(picks[a], picks[b]);
  return rearranged(s, std::move(picks));
}

layout squeeze(shaping& s) {
  const u64 named = s.integers == nullptr ? ~u64{0} : s.dimensions();
  std::vector<selection::pick> picks = selection::whole(s.rank()).picks;
  std::erase_if(
      picks, [&](selection::pick each) { return (named >> each.source & 1) != 0 && s.self().sizes[each.source] == 1; });
  return rearranged(s, std::move(picks));
}

layout unsqueeze(shaping& s) {
  std::vector<selection::pick> picks = selection::whole(s.rank()).picks;
  picks.insert(picks.begin() + static_cast<i64>(s.dimension(0, s.rank() + 1)), {selection::repeats});
  return rearranged(s, std::move(picks));
}

std::size_t indexed_dimension(const shaping& s) {
  if (s.rank() == 0) s.refuse_index("a 0-d tensor cannot be indexed");
  return s.dimension(0, s.rank());
}

/// The integers are the dimension and the index.
layout select(shaping& s) {
  const std::size_t d = indexed_dimension(s);
  const i64 size = s.self().sizes[d];
  const i64 index = s.integers->at(1);
  if (index < -size || index >= size)
    s.refuse_index("index ", index, " is out of range for dimension ", d, " of the shape ", shape_text(s.self().sizes));
  selection view = selection::whole(s.rank());
  view.starts[d] = index < 0 ? index + size : index;
  view.picks.erase(view.picks.begin() + static_cast<i64>(d));
  return rearranged(s, std::move(view.picks), std::move(view.starts));
}

/// The integers are the dimension, the start, the end, and a step of at least 1.
layout slice(shaping& s) {
  const std::size_t d = indexed_dimension(s);
  shape sizes = s.self().sizes;
  const auto bound = [&](i64 index) { return std::clamp<i64>(index < 0 ? index + sizes[d] : index, 0, sizes[d]); };
  selection view = selection::whole(s.rank());
  view.starts[d] = bound(s.integers->at(1));
  const i64 length = bound(s.integers->at(2)) - view.starts[d];
  const i64 step = view.picks[d].step = std::clamp<i64>(s.integers->at(3), 1, std::max<i64>(sizes[d], 1));
  sizes[d] = length <= 0 ? 0 : (length - 1) / step + 1;
  return picked(s, std::move(sizes), std::move(view));
}

layout channels_last(const shape& sizes) {
  std::vector<std::size_t> order{1};
  for (std::size_t d = sizes.size() - 1; d > 1; --d) order.push_back(d);
  order.push_back(0);
  return dense_layout(sizes, order);
}

/// The integer is the number of dimensions of a channels-last format, or 0 for row-major.
layout contiguous(shaping& s) {
  const auto rank = static_cast<std::size_t>(s.integers->at(0));
  if (rank != 0 && rank != s.rank())
    s.refuse("this memory format needs ", rank, " dimensions, and the shape is ", shape_text(s.self().sizes));
  layout same = rearranged(s, selection::whole(s.rank()).picks);
  layout wanted = rank == 0 ? dense_layout(same.sizes) : channels_last(same.sizes);
  s.made.copies = count_of(same.sizes) != 0 && places(same) != places(wanted);
  return s.made.copies ? wanted : same;
}

/// Whether its strides are in the order of channels-last, and not also in the usual one.
bool suggests_channels_last(const layout& tensor) {
  const shape& sizes = tensor.sizes;
  if ((sizes.size() != 4 && sizes.size() != 5) || tensor.strides[1] == 0 || count_of(sizes) == 0) return false;
  i64 least = tensor.strides[1] * sizes[1];
  for (std::size_t d = sizes.size() - 1; d > 1; least = tensor.strides[d] * sizes[d], --d) {
    if (tensor.strides[d] < least) return false;
  }
  return tensor.strides[0] >= least && least != tensor.strides[1];
}

layout cat(shaping& s) {
  std::vector<const layout*> pieces;
  std::ranges::copy_if(s.tensors, std::back_inserter(pieces), [](const layout* each) { return each != nullptr; });
  if (std::ranges::any_of(pieces, [](const layout* each) { return each->sizes.empty(); }))
    s.refuse("a 0-d tensor cannot be joined");
  const bool is_channels_last =
      std::ranges::all_of(pieces, [](const layout* each) { return suggests_channels_last(*each); });
  std::erase_if(pieces, [](const layout* each) { return each->sizes == shape{0}; });  // which fits any shape
  if (pieces.empty()) return dense_layout({0});
  shape sizes = pieces[0]->sizes;
  const std::size_t d = s.dimension(0, sizes.size());
  s.made.dimensions = u64{1} << d;
  sizes[d] = 0;
  for (const layout* each : pieces) {
    if (each->sizes.size() != sizes.size() || replaced(each->sizes, d, d + 1, {sizes[d]}) != sizes)
      s.refuse("the shapes ", shape_text(pieces[0]->sizes), " and ", shape_text(each->sizes),
               " differ outside dimension ", d);
    sizes[d] += each->sizes[d];
  }
  return is_channels_last ? channels_last(sizes) : dense_layout(sizes);
}

}  // namespace

std::vector<operation> view_operations() {
  const parameter self{"input"};
  const parameter numbers{"integers", takes_integers};
  const auto view = [&](const char* name, layout (*rule)(shaping&)) {
    return operation{name, {self, numbers}, nullptr, aliases | needs_shapes | moves, {}, rule};
  };
  std::vector<parameter> pieces(most_pieces, {"tensor"});
  pieces.push_back(numbers);
  return {
      view("view", reshape<false>),
      view("reshape", reshape<true>),
      view("flatten", flatten),
      view("unflatten", unflatten),
      view("expand", expand),
      view("permute", permute),
      view("transpose", transpose),
      view("squeeze", squeeze),
      view("unsqueeze", unsqueeze),
      view("select", select),
      view("slice", slice),
      view("contiguous", contiguous),
      {"cat", pieces, nullptr, needs_shapes | moves, {}, cat},
      {"view_dtype", {self, {"dtype", takes_dtype}}, nullptr, aliases | moves, {}, [](shaping& s) { return s.self(); }},
  };
}

}  // namespace eachwise::detail::engine
