#include "layout.hpp"

#include <algorithm>
#include <eachwise/plan/error.hpp>
#include <numeric>
#include <utility>

namespace eachwise::detail::engine {
namespace {

using run = places::run;

std::vector<run> by_stride(std::vector<run> runs) {
  std::ranges::sort(runs, {}, &run::stride);
  return runs;
}

i64 reach_of(std::span<const run> runs) {
  return std::accumulate(runs.begin(), runs.end(), i64{0},
                         [](i64 sum, run each) { return sum + (each.size - 1) * each.stride; });
}

/// Whether two elements of these runs, sorted by stride, may lie so far apart.
bool may_span(std::span<const run> runs, i64 distance) {
  distance = std::abs(distance);
  if (distance == 0 || distance > reach_of(runs)) return distance == 0;
  const run outer = runs.back();
  const std::span<const run> inner = runs.first(runs.size() - 1);
  if (reach_of(inner) >= outer.stride) return true;
  const i64 steps = distance / outer.stride;
  return may_span(inner, distance % outer.stride) ||
         (steps + 1 < outer.size && may_span(inner, distance % outer.stride - outer.stride));
}

/// Negative if dimension a of the operands lies inside b, positive if outside, and 0 if they do not tell.
int compare_dimensions(const shape& sizes, std::span<const layout* const> operands, std::size_t a, std::size_t b) {
  for (const layout* each : operands) {
    const auto stride = [&](std::size_t d) {
      const std::size_t missing = sizes.size() - each->sizes.size();
      return d < missing || each->sizes[d - missing] != sizes[d] ? 0 : each->strides[d - missing];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) < stride(b) ? -1 : 1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

layout sorted_like(const shape& sizes, std::span<const layout* const> operands) {
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  // An insertion sort that looks past undecided pairs, since the comparison is no total order.
  for (std::size_t next = 1; next < order.size(); ++next) {
    for (std::size_t moving = next, inner = next; inner-- > 0;) {
      const int side = compare_dimensions(sizes, operands, order[inner], order[moving]);
      if (side < 0) break;
      if (side > 0) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return dense_layout(sizes, order);
}

}  // namespace

i64 count_of(const shape& sizes) { return std::accumulate(sizes.begin(), sizes.end(), i64{1}, std::multiplies{}); }

std::string shape_text(const shape& sizes) {
  std::string text;
  for (const i64 size : sizes) text += concat(text.empty() ? "" : ", ", size);
  return concat("(", text, sizes.size() == 1 ? ",)" : ")");
}

bool layout::is_dense() const {
  return count_of(sizes) == 0 || (!may_overlap() && reach_of(places(*this).runs) + 1 == count_of(sizes));
}

bool layout::may_overlap() const {
  if (count_of(sizes) == 0) return false;
  i64 reach = 0;
  for (const run each : by_stride(places(*this).runs)) {
    if (each.stride <= reach) return true;
    reach += (each.size - 1) * each.stride;
  }
  return false;
}

layout dense_layout(const shape& sizes, std::span<const std::size_t> order) {
  layout made{sizes, shape(sizes.size())};
  i64 stride = 1;
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    const std::size_t d = order.empty() ? sizes.size() - 1 - k : order[k];
    made.strides[d] = stride;
    stride *= std::max<i64>(sizes[d], 1);
  }
  return made;
}

layout layout_after(const shape& sizes, std::span<const layout* const> operands) {
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(operands, [&](const layout* each) { return each->sizes == sizes && holds(*each); });
  };
  constexpr std::size_t channels_last[] = {1, 3, 2, 0};
  for (const bool is_row_major : {true, false}) {
    if (!is_row_major && sizes.size() != 4) continue;
    layout usual = is_row_major ? dense_layout(sizes) : dense_layout(sizes, channels_last);
    if (all([&](const layout& each) { return count_of(sizes) == 0 || places(each) == places(usual); })) return usual;
  }
  if (all([&](const layout& each) { return each.strides == operands[0]->strides && each.is_dense(); }))
    return *operands[0];
  return sorted_like(sizes, operands);
}

layout dense_like(const layout& model) {
  const layout* const only[] = {&model};
  return model.is_dense() ? model : sorted_like(model.sizes, only);
}

places::places(const layout& tensor) {
  for (std::size_t d = 0; d < tensor.sizes.size(); ++d) append({tensor.sizes[d], tensor.strides[d]});
}

void places::append(run inner) {
  if (inner.size == 1) return;
  if (runs.empty() || runs.back().stride != inner.size * inner.stride) return runs.push_back(inner);
  runs.back() = {runs.back().size * inner.size, inner.stride};
}

std::optional<std::vector<std::vector<run>>> places::by_dimension(const shape& sizes) const {
  std::vector<std::vector<run>> parts(sizes.size());
  std::size_t next = 0;
  run rest{1, 0};
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    for (i64 wanted = sizes[d]; wanted > 1;) {
      if (rest.size == 1) rest = runs.at(next++);
      const i64 taken = std::min(wanted, rest.size);
      if (wanted % taken != 0 || rest.size % taken != 0) return std::nullopt;
      wanted /= taken;
      rest.size /= taken;
      parts[d].push_back({taken, rest.stride * rest.size});
    }
  }
  return parts;
}

bool places::is_apart_from(const places& other) const {
  if (offset > other.offset + reach_of(other.runs) || other.offset > offset + reach_of(runs)) return true;
  return runs == other.runs && !may_span(by_stride(runs), offset - other.offset);
}

selection selection::whole(std::size_t rank, std::size_t leading) {
  selection all{std::vector<pick>(leading, {repeats}), shape(rank)};
  for (std::size_t d = 0; d < rank; ++d) all.picks.push_back({static_cast<int>(d)});
  return all;
}

std::optional<places> selected(const places& source, const shape& from, const selection& view, const shape& to) {
  const auto parts = source.by_dimension(from);
  if (!parts) return std::nullopt;
  places made;
  made.offset = source.offset;
  for (std::size_t d = 0; d < from.size(); ++d) {
    i64 index = view.starts[d];
    for (auto each = (*parts)[d].rbegin(); each != (*parts)[d].rend(); index /= each++->size)
      made.offset += index % each->size * each->stride;
  }
  for (std::size_t d = 0; d < to.size(); ++d) {
    const auto [along, step] = view.picks[d];
    if (along == selection::repeats || to[d] == 1) {
      made.append({to[d], 0});
      continue;
    }
    // A slice of several runs must take whole steps of the outermost.
    const std::vector<run>& runs = (*parts)[along];
    const i64 inner = from[along] / runs[0].size;
    if (inner != 1 && (step != 1 || view.starts[along] % inner != 0 || to[d] % inner != 0)) return std::nullopt;
    made.append({to[d] / inner, runs[0].stride * step});
    for (std::size_t k = 1; k < runs.size(); ++k) made.append(runs[k]);
  }
  return made;
}

std::optional<places> broadcast(const places& source, const shape& from, const shape& to) {
  if (count_of(from) == count_of(to)) return source;
  selection view = selection::whole(from.size(), to.size() - from.size());
  for (selection::pick& each : view.picks) {
    if (each.source != selection::repeats && from[each.source] == 1) each.source = selection::repeats;
  }
  return selected(source, from, view, to);
}

}  // namespace eachwise::detail::engine
