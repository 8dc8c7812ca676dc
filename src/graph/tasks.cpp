#include "tasks.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace eachwise::detail::engine {
namespace {

/// Each use of a view repeats the work below it, so views of views could double it again and again.
constexpr int most_paths = 512;

places or_copy(std::optional<places> found) {
  if (!found) throw needs_copies{};
  return std::move(*found);
}

}  // namespace

task_list::task_list(const record& taken, const lowered& result, std::span<const item_shapes* const> of_items,
                     copying copies)
    : steps(taken), made(result), forms(of_items), copies_(copies) {
  for (const lowered::buffer& each : made.buffers)
    buffers.push_back({each.slot, each.type, {shape_name::of_variable, each.variable}, false});
  for (node_id id = 0; id < made.nodes.size(); ++id) {
    if (made.nodes[id].code == op::cell) buffers[made.nodes[id].slot()].is_single = true;
  }
  for (u32 index = 0; index < made.writes.size(); ++index) {
    const lowered::write& each = made.writes[index];
    std::erase_if(stored_by_, [&](const auto& earlier) { return made.writes[earlier.second].buffer == each.buffer; });
    if (made.nodes[each.value].code == op::stored && each.buffer < made.inputs && each.views.empty() &&
        steps.steps[made.nodes[each.value].step()].target == each.variable) {
      stored_by_[each.value] = index;
    }
    add_store({task::store, each.value, {shape_name::of_variable, each.variable}, each.buffer, each.views, index});
  }
  for (const store& each : made.nodes.stores())
    all.push_back({task::flag, each.value, {shape_name::of_variable, 0}, each.slot});
  for (std::size_t index = 0; index < all.size(); ++index) add_sources(task(all[index]));
}

void task_list::add_store(const task& whole) {
  std::optional<std::pair<node_id, view_path>> found;
  for_each_read(whole, [&](node_id id, const view_path& path) {
    if (found || made.nodes[id].code != op::join || copies_ != copying::nothing) return;
    for (std::size_t form = 0; form < forms.size(); ++form) {
      const layout joined = dense_layout(forms[form]->steps[made.nodes[id].step()].to);
      if (count(whole, form) != 0 && seen_through(whole, joined, path, form) != places(joined)) return;
    }
    found.emplace(id, path);
  });
  found ? add_in_pieces(whole, found->first, found->second) : all.push_back(whole);
}

void task_list::add_in_pieces(task whole, node_id join, const view_path& path) {
  for (u32 index = 0; index < made.joins.at(made.nodes[join].step()).size(); ++index) {
    whole.piece = {join, path, index};
    all.push_back(whole);
  }
}

void task_list::add_sources(const task& t) {
  for_each_read(t, [&](node_id id, const view_path& /*path*/) {
    const node& n = made.nodes[id];
    if (std::ranges::count(all, id, &task::makes) != 0) return;
    if (is_reduction(n.code)) {
      all.push_back({.does = task::reduction, .value = n.args[0], .space = {shape_name::whole, n.step()}, .makes = id});
    } else if (n.code == op::view) {
      const shape_name source{shape_name::from, n.step()};
      all.push_back({.does = task::store,
                     .value = n.args[0],
                     .space = source,
                     .buffer = keep_in_scratch(id, source),
                     .makes = id});
    } else if (n.code == op::join) {
      const shape_name joined{shape_name::to, n.step()};
      add_in_pieces(
          {.does = task::store, .value = id, .space = joined, .buffer = keep_in_scratch(id, joined), .makes = id}, id,
          {});
    }
  });
}

u32 task_list::keep_in_scratch(node_id id, shape_name sizes) {
  const node& n = made.nodes[id];
  const auto names_dimensions = [&](const step& taken) {
    for (std::size_t k = 0; k < taken.arguments.size(); ++k) {
      if (taken.row->parameters[k].has(takes_integers) && taken.arguments[k].form != step::argument::absent)
        return true;
    }
    return false;
  };
  buffers.push_back(
      {lowered::buffer::scratch, n.type, sizes, is_reduction(n.code) && !names_dimensions(steps.steps[n.step()])});
  return in_scratch_[id] = buffers.size() - 1;
}

void task_list::copy_first(node_id read) {
  const shape_name whole = buffers[made.nodes[read].slot()].sizes;
  all.push_back(
      {.does = task::store, .value = read, .space = whole, .buffer = keep_in_scratch(read, whole), .makes = read});
}

bool task_list::is_read(const task& t, node_id id) const {
  const node& n = made.nodes[id];
  if (n.code == op::stored) {
    const auto by = stored_by_.find(id);
    return by != stored_by_.end() && t.write != by->second &&
           std::ranges::all_of(all, [&](const task& other) { return other.is_done || other.write != by->second; });
  }
  if (n.code == op::view) {
    const bool is_reshape = !forms[0]->steps[n.step()].view && !steps.steps[n.step()].row->has(reduces);
    return copies_ == copying::all_views || (copies_ == copying::reshapes && is_reshape);
  }
  return n.code == op::array || n.code == op::cell || n.code == op::index || n.code == op::join || is_reduction(n.code);
}

node_id task_list::walk(const task& t, node_id root, const view_path& path, graph* into, const reader& read,
                        int& paths) const {
  if (++paths > most_paths) throw needs_copies{};
  const graph& g = made.nodes;
  std::vector<bool> needed(root + 1);
  needed[root] = true;
  for (node_id id = root + 1; id-- > 0;) {
    if (!needed[id] || g[id].code == op::view || is_read(t, id)) continue;
    for (const node_id arg : g[id].arguments()) needed[arg] = true;
  }
  std::vector<node_id> copies(root + 1);
  for (node_id id = 0; id <= root; ++id) {
    if (!needed[id]) continue;
    node n = g[id];
    if (t.piece && t.piece->join == id && t.piece->path == path) {
      copies[id] = walk(
          t, made.joins.at(n.step()) [t.piece->index],
          {
            true, {}
          },
          into, read, paths);
    } else if (is_read(t, id) || n.code == op::count) {
      copies[id] = read(id, path);
    } else if (n.code == op::view) {
      view_path longer = path;
      longer.steps.push_back(n.step());
      copies[id] = walk(t, n.args[0], longer, into, read, paths);
    } else if (into != nullptr) {
      for (int k = 0; k < n.arity; ++k) n.args[k] = copies[n.args[k]];
      copies[id] = n.code == op::stored ? n.args[0] : into->copy(n);
    }
  }
  return copies[root];
}

node_id task_list::walk(const task& t, node_id root, graph* into, const reader& read) const {
  int paths = 0;
  return walk(t, root, {}, into, read, paths);
}

void task_list::for_each_read(const task& t, const std::function<void(node_id, const view_path&)>& visit) const {
  if (t.adds_bands) return;
  walk(t, t.value, nullptr, [&](node_id id, const view_path& path) {
    visit(id, path);
    return id;
  });
}

std::optional<u32> task_list::buffer_of(const task& t, node_id read) const {
  const node& n = made.nodes[read];
  if (const auto kept = in_scratch_.find(read); kept != in_scratch_.end() && t.makes != read) return kept->second;
  if (n.code == op::stored) return made.writes[stored_by_.at(read)].buffer;
  return n.code == op::array || n.code == op::cell ? std::optional(n.slot()) : std::nullopt;
}

bool task_list::is_ready(const task& t, node_id read) const {
  const node& n = made.nodes[read];
  const bool is_load = n.code == op::array || n.code == op::cell;
  return std::ranges::none_of(all, [&](const task& other) {
    const bool comes_before =
        is_load && other.does == task::store && other.buffer == n.slot() && other.write < n.bits[1];
    return !other.is_done && &other != &t && (other.makes == read || comes_before);
  });
}

const shape& task_list::sizes(shape_name name, std::size_t form) const {
  if (name.which == shape_name::of_variable) return forms[form]->variables[name.index].sizes;
  const step_shapes& of_step = forms[form]->steps[name.index];
  return name.which == shape_name::from ? of_step.from : name.which == shape_name::to ? of_step.to : of_step.whole;
}

const shape& task_list::piece_sizes(node_id join, u32 index, std::size_t form) const {
  return forms[form]->variables[steps.steps[made.nodes[join].step()].arguments[index].position()].sizes;
}

i64 task_list::count(const task& t, std::size_t form) const {
  if (t.adds_bands) return count(buffers[t.buffer], form);
  const i64 whole = count_of(sizes(t.space, form));
  return t.piece && whole != 0 ? count_of(piece_sizes(t.piece->join, t.piece->index, form)) : whole;
}

i64 task_list::count(const buffer& held, std::size_t form) const {
  return count_of(sizes(held.sizes, form)) * (held.bands.empty() ? 1 : held.bands[form]);
}

layout task_list::layout_of(u32 slot, std::size_t form) const {
  const shape_name name = buffers[slot].sizes;
  if (name.which != shape_name::of_variable) return dense_layout(sizes(name, form));
  const layout& own = forms[form]->variables[name.index];
  return slot < made.inputs ? own : dense_like(own);
}

places task_list::seen_through(const task& t, const layout& source, const view_path& path, std::size_t form) const {
  places found(source);
  const shape* now = &source.sizes;
  for (auto step = path.steps.rbegin(); step != path.steps.rend(); ++step) {
    const step_shapes& view = forms[form]->steps[*step];
    found = or_copy(broadcast(found, *now, view.from));
    if (view.view) found = or_copy(selected(found, view.from, *view.view, view.to));
    now = &view.to;
  }
  if (path.is_in_piece) return or_copy(broadcast(found, *now, piece_sizes(t.piece->join, t.piece->index, form)));
  found = or_copy(broadcast(found, *now, sizes(t.space, form)));
  if (!t.piece) return found;

  const step_shapes& join = forms[form]->steps[made.nodes[t.piece->join].step()];
  const int along = std::countr_zero(join.dimensions);
  selection part = selection::whole(join.to.size());
  for (u32 earlier = 0; earlier < t.piece->index; ++earlier) {
    const shape& other = piece_sizes(t.piece->join, earlier, form);
    part.starts[along] += count_of(other) == 0 ? 0 : other[along];
  }
  return or_copy(selected(found, join.to, part, piece_sizes(t.piece->join, t.piece->index, form)));
}

places task_list::places_read(const task& t, node_id read, view_path path, std::size_t form) const {
  const node& n = made.nodes[read];
  if (n.code == op::view) path.steps.push_back(n.step());
  if (const std::optional<u32> slot = buffer_of(t, read)) return seen_through(t, layout_of(*slot, form), path, form);
  const step_shapes& of_step = forms[form]->steps[n.step()];
  if (is_reduction(n.code)) return seen_through(t, dense_layout(of_step.from), path, form);
  // An index for rounding counts the memory of the first input, which is an optimizer's parameter.
  if (!steps.steps[n.step()].row->has(reduces))
    return seen_through(t, dense_like(forms[form]->variables[0]), path, form);
  layout positions{of_step.whole, shape(of_step.whole.size())};
  i64 stride = 1;
  for (std::size_t d = positions.sizes.size(); d-- > 0;) {
    if (of_step.has(d)) positions.strides[d] = std::exchange(stride, stride * positions.sizes[d]);
  }
  return seen_through(t, positions, path, form);
}

places task_list::places_written(const task& t, std::size_t form) const {
  return seen_through(t, layout_of(t.buffer, form), {false, {t.views.rbegin(), t.views.rend()}}, form);
}

}  // namespace eachwise::detail::engine
