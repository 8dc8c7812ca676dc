#include "nests.hpp"

#include <algorithm>
#include <set>

#include "tasks.hpp"

namespace eachwise::detail::engine {
namespace {

// More would not fit in a thread's registers.
constexpr std::size_t most_operands = 32;
constexpr std::size_t most_reductions = 8;

constexpr u32 no_buffer = ~u32{0};

/// How a task joins a nest. What has one element for each row and is updated, as a block's scale is, can be stored in
/// the nest only if it is read as a cell, which takes a team for each row. A sum down the columns of a nest
/// that reduces rows is left `in_bands`.
enum class joining : u8 { by_row, with_row_cells, by_element, in_bands };

/// A nest that tasks are being added to. Its places are over all elements of its space, or of an empty one's rows.
struct draft {
  struct operand {
    u32 buffer;
    op level;  ///< an array; a cell, which has one element for each row; or an index
    std::vector<places> by_form;
    bool is_written = false;
  };

  nest made;
  std::vector<u32> tasks;
  std::vector<std::pair<u32, u32>> column_sums;  ///< the task, and the slot of its partial sums
  std::vector<operand> operands;
  std::vector<i64> elements;
  std::vector<i64> rows;       ///< empty without reductions
  std::vector<places> row_of;  ///< each element
  std::map<node_id, node_id> reductions;
  std::map<u32, u32> count_slots;  ///< by step
  bool reads_reductions = false;   ///< some elements wait for their row's

  [[nodiscard]] bool has(u32 task) const { return std::ranges::count(tasks, task) != 0; }
};

/// Places over rows, as places over their elements.
std::optional<places> spread(const places& by_row, const places& row_of) {
  shape kept;
  for (const places::run each : row_of.runs) {
    if (each.stride != 0) kept.push_back(each.size);
  }
  const auto parts = by_row.by_dimension(kept);
  if (!parts) return std::nullopt;
  places made;
  made.offset = by_row.offset;
  auto next = parts->begin();
  for (const places::run each : row_of.runs) {
    for (const places::run part : each.stride == 0 ? std::vector{each} : *next++) made.append(part);
  }
  return made;
}

class nest_cutter {
 public:
  nest_cutter(task_list tasks, const band_planner& bands)
      : tasks_(std::move(tasks)), bands_(bands), g_(tasks_.made.nodes), forms_(tasks_.forms.size()) {}

  nest_plan cut() {
    nest_plan plan;
    while (!std::ranges::all_of(tasks_.all, &task::is_done)) {
      std::optional<draft> next;
      // Reductions that others wait for go first, so that the rest may share a read with those others.
      const std::set<node_id> awaited = read_by(task::reduction);
      const auto turn_of = [&](const task& t) {
        return t.does != task::reduction ? 2 : awaited.contains(t.makes) ? 0 : 1;
      };
      for (const int turn : {0, 1, 2}) {
        for (u32 seed = 0; seed < tasks_.all.size() && !next; ++seed) {
          if (!tasks_.all[seed].is_done && turn_of(tasks_.all[seed]) == turn) next = grown_from(seed);
        }
      }
      if (next) {
        plan.nests.push_back(finish(std::move(*next)));
      } else {
        copy_what_is_in_the_way();
      }
    }
    for (u32 buffer = 0; buffer < tasks_.buffers.size(); ++buffer) {
      nest_plan::memory& each = plan.memories.emplace_back(nest_plan::memory{tasks_.buffers[buffer].slot, {}});
      for (std::size_t form = 0; form < forms_ && each.slot == nest_plan::memory::scratch; ++form)
        each.bytes.push_back(tasks_.count(tasks_.buffers[buffer], form) * bytes_of(buffer));
    }
    plan.memories.push_back({nest_plan::memory::scratch, {}});
    for (nest& each : plan.nests) {
      for (nest::operand& operand : each.operands)
        operand.memory = std::min<u32>(operand.memory, tasks_.buffers.size());
    }
    return plan;
  }

 private:
  [[nodiscard]] i64 bytes_of(u32 buffer) const {
    return buffer == no_buffer ? 1 : facts(tasks_.buffers[buffer].type).bytes;
  }

  /// What the tasks that are not done yet read: all of them, or those of one kind.
  [[nodiscard]] std::set<node_id> read_by(std::optional<task::kind> does = {}) const {
    std::set<node_id> found;
    for (const task& later : tasks_.all) {
      if (!later.is_done && later.does == does.value_or(later.does))
        tasks_.for_each_read(later, [&](node_id id, const view_path& /*path*/) { found.insert(id); });
    }
    return found;
  }

  /// With as many other tasks as fit. A store stays out while a later nest needs what it would overwrite.
  std::optional<draft> grown_from(u32 seed) {
    for (std::set<u32> left_out; !left_out.contains(seed);) {
      draft d;
      if (!try_adding(d, seed)) break;
      for (std::size_t before = 0; before != d.tasks.size();) {
        before = d.tasks.size();
        for (u32 index = 0; index < tasks_.all.size(); ++index) {
          if (!tasks_.all[index].is_done && !d.has(index) && !left_out.contains(index)) try_adding(d, index);
        }
      }
      for (u32 index = 0; index < tasks_.all.size(); ++index) {
        if (!tasks_.all[index].is_done && !d.has(index)) try_summing_in_bands(d, index);
      }
      for (const u32 index : d.tasks) tasks_.all[index].is_done = true;
      const auto early = std::ranges::find_if(d.tasks.rbegin(), d.tasks.rend(),
                                              [&](u32 index) { return !overwritten_reads(tasks_.all[index]).empty(); });
      if (early == d.tasks.rend()) return d;
      for (const u32 index : d.tasks) tasks_.all[index].is_done = false;
      left_out.insert(*early);
    }
    return std::nullopt;
  }

  /// What the tasks that are not done yet read of a store's buffer from before that store.
  [[nodiscard]] std::set<node_id> overwritten_reads(const task& store) const {
    std::set<node_id> found;
    for (const task& other : tasks_.all) {
      if (other.is_done || store.write == task::no_write) continue;
      tasks_.for_each_read(other, [&](node_id id, const view_path& /*path*/) {
        const bool is_load = g_[id].code == op::array || g_[id].code == op::cell;
        if (is_load && tasks_.buffer_of(other, id) == store.buffer && g_[id].bits[1] <= store.write) found.insert(id);
      });
    }
    return found;
  }

  void copy_what_is_in_the_way() {
    const task& first =
        *std::ranges::min_element(tasks_.all, {}, [](const task& t) { return t.is_done ? task::no_write : t.write; });
    std::set<node_id> reads = overwritten_reads(first);
    std::erase_if(reads, [&](node_id id) { return std::ranges::count(tasks_.all, id, &task::makes) != 0; });
    if (reads.empty()) throw needs_copies{};
    for (const node_id id : reads) tasks_.copy_first(id);
  }

  [[nodiscard]] bool is_ready_in(const draft& d, const task& t) const {
    bool is_ready = true;
    tasks_.for_each_read(t, [&](node_id id, const view_path& /*path*/) {
      is_ready = is_ready && (d.reductions.contains(id) || tasks_.is_ready(t, id));
    });
    return is_ready;
  }

  [[nodiscard]] std::vector<i64> counts_of(const task& t) const {
    std::vector<i64> counts(forms_);
    for (std::size_t form = 0; form < forms_; ++form) counts[form] = tasks_.count(t, form);
    return counts;
  }

  bool try_adding(draft& d, u32 index) const {
    const task& t = tasks_.all[index];
    for (u32 other = 0; other < tasks_.all.size() && t.write != task::no_write; ++other) {
      const task& earlier = tasks_.all[other];
      if (!earlier.is_done && !d.has(other) && earlier.write < t.write && earlier.buffer == t.buffer) return false;
    }
    if (!is_ready_in(d, t)) return false;
    bool reads_memory = false;
    tasks_.for_each_read(t, [&](node_id id, const view_path& /*path*/) { reads_memory |= g_[id].code == op::array; });
    const std::vector<i64> counts = counts_of(t);
    // Where rows have one element, either level will do. The one that goes first is most likely that of other shapes.
    std::array ways{joining::by_row, joining::with_row_cells, joining::by_element};
    if (reads_memory && d.rows == d.elements) std::ranges::rotate(ways, ways.begin() + 1);
    for (const joining how : ways) {
      const bool by_row = how == joining::by_row;
      if (how == joining::with_row_cells && !updates_inputs_) continue;
      if (by_row ? t.does != task::store || counts != d.rows : !d.tasks.empty() && counts != d.elements) continue;
      draft larger = d;
      if (!by_row) larger.elements = counts;
      larger.tasks.push_back(index);
      if (!add(larger, t, how) || !is_free_of_races(larger) || !find_spaces(larger)) continue;
      if (!d.tasks.empty() && larger.operands.size() > most_operands) continue;
      d = std::move(larger);
      return true;
    }
    return false;
  }

  void try_summing_in_bands(draft& d, u32 index) {
    task t = tasks_.all[index];
    if (bands_.gpu.shared_bytes == 0 || t.does != task::reduction || t.adds_bands || g_[t.makes].code != op::sum ||
        g_[t.makes].type != dtype::float32 || d.reductions.empty() || counts_of(t) != d.elements ||
        std::ranges::count(d.elements, 0) != 0 || !is_ready_in(d, t)) {
      return;
    }
    t.buffer = static_cast<u32>(tasks_.buffers.size());
    tasks_.buffers.push_back({lowered::buffer::scratch, dtype::float32, {shape_name::from, t.space.index}, false});
    draft larger = d;
    larger.tasks.push_back(index);
    if (add(larger, t, joining::in_bands) && is_free_of_races(larger) && find_spaces(larger) &&
        larger.operands.size() <= most_operands) {
      const u32 slot = larger.made.nodes.stores().back().slot;
      larger.column_sums.emplace_back(index, slot);
      if (larger.operands[slot].by_form == larger.operands[larger.column_sums[0].second].by_form &&
          bands_.suit(larger.made.spaces, slot, larger.column_sums.size())) {
        d = std::move(larger);
        return;
      }
    }
    tasks_.buffers.pop_back();
  }

  static u32 slot_for(draft& d, draft::operand wanted) {
    const auto is_same = [&](const draft::operand& each) {
      return each.buffer == wanted.buffer && each.level == wanted.level && each.by_form == wanted.by_form &&
             !(each.is_written && wanted.is_written);
    };
    const auto found = std::ranges::find_if(d.operands, is_same);
    const auto slot = static_cast<u32>(found - d.operands.begin());
    if (found == d.operands.end()) d.operands.push_back(wanted);
    d.operands[slot].is_written |= wanted.is_written;
    return slot;
  }

  /// The result that each element of a reduction goes into.
  [[nodiscard]] places results_of(const task& reduction, std::size_t form) const {
    const step_shapes& own = tasks_.forms[form]->steps[reduction.space.index];
    const i64 results = count_of(own.from);
    const i64 elements = tasks_.count(reduction, form);
    if (results == 0) return {};
    if (reduction.adds_bands) return places(layout{{elements / results, results}, {0, 1}});
    const places dense(dense_layout(own.from));
    return elements == 0 ? dense : broadcast(dense, own.from, own.whole).value();
  }

  bool share_rows(draft& d, const task& reduction) const {
    std::vector<i64> rows;
    std::vector<places> row_of;
    for (std::size_t form = 0; form < forms_; ++form) {
      rows.push_back(count_of(tasks_.forms[form]->steps[reduction.space.index].from));
      row_of.push_back(results_of(reduction, form));
    }
    if (d.rows.empty()) std::tie(d.rows, d.row_of) = std::tie(rows, row_of);
    return d.rows == rows && d.row_of == row_of && d.reductions.size() < most_reductions;
  }

  /// Some have several elements, and none is empty, whose cell would not exist.
  static bool has_long_rows(const draft& d) {
    return d.rows != d.elements && std::ranges::equal(d.rows, d.elements, std::less_equal{});
  }

  [[nodiscard]] bool is_updated(u32 buffer) const {
    const auto stores_it = [&](const task& t) { return t.does == task::store && t.buffer == buffer; };
    return buffer < tasks_.made.inputs && std::ranges::any_of(tasks_.all, stores_it);
  }

  bool add(draft& d, const task& t, joining how) const {
    const bool by_row = how == joining::by_row;
    if (t.does == task::reduction && how != joining::in_bands && !share_rows(d, t)) return false;
    graph& into = d.made.nodes;
    bool fits = true;
    const auto over_space = [&](const auto& places_in) {
      std::vector<places> by_form(forms_);
      for (std::size_t form = 0; form < forms_ && fits; ++form) {
        if ((by_row ? d.rows : d.elements)[form] == 0) continue;
        const std::optional<places> found = by_row ? spread(places_in(form), d.row_of[form]) : places_in(form);
        fits = found.has_value();
        by_form[form] = found.value_or(places());
      }
      return by_form;
    };
    const bool has_several = std::ranges::any_of(d.elements, [](i64 count) { return count > 1; });
    const auto read = [&](node_id id, const view_path& path) {
      const node& n = g_[id];
      if (n.code == op::count) return into.operand(op::value, count_slot(d, n.step()), n.type);
      std::vector<places> by_form = over_space([&](std::size_t form) { return tasks_.places_read(t, id, path, form); });
      if (const auto own = d.reductions.find(id); own != d.reductions.end()) {
        for (std::size_t form = 0; form < forms_; ++form)
          fits = fits && (by_form[form] == d.row_of[form] || (by_row ? d.rows : d.elements)[form] == 0);
        d.reads_reductions |= !by_row;
        return own->second;
      }
      const u32 buffer = tasks_.buffer_of(t, id).value_or(no_buffer);
      if (by_row && buffer == no_buffer) fits = false;
      const bool is_row_cell = how == joining::with_row_cells && by_form == d.row_of && has_long_rows(d) &&
                               is_updated(buffer) && !tasks_.buffers[buffer].is_single;
      d.reads_reductions |= is_row_cell;
      const op level = buffer == no_buffer                                                          ? op::index
                       : by_row || is_row_cell || (has_several && tasks_.buffers[buffer].is_single) ? op::cell
                                                                                                    : op::array;
      return into.operand(level, slot_for(d, {buffer, level, std::move(by_form)}), n.type);
    };

    const auto read_bands = [&] {
      const auto all = [&](std::size_t form) { return places(dense_layout({d.elements[form]})); };
      return into.operand(op::array, slot_for(d, {t.buffer, op::array, over_space(all)}), dtype::float32);
    };

    const node_id value = t.adds_bands ? read_bands() : tasks_.walk(t, t.value, &into, read);
    if (how == joining::in_bands) {
      std::vector<places> by_form = over_space([&](std::size_t form) { return results_of(t, form); });
      const u32 slot = slot_for(d, {t.buffer, op::array, std::move(by_form), true});
      into.write(target::sum, slot, into.cast(value, dtype::float32));
    } else if (t.does == task::reduction) {
      const node& n = g_[t.makes];
      d.reductions[t.makes] =
          into.reduce(n.code, n.type, value, n.arity == 2 ? tasks_.walk(t, n.args[1], &into, read) : no_node);
    } else if (t.does == task::flag) {
      into.write(target::flag, slot_for(d, {t.buffer, op::cell, std::vector<places>(forms_)}), value);
    } else {
      std::vector<places> by_form = over_space([&](std::size_t form) { return tasks_.places_written(t, form); });
      const u32 slot = slot_for(d, {t.buffer, by_row ? op::cell : op::array, std::move(by_form), true});
      into.write(by_row ? target::cell : target::array, slot, value);
    }
    return fits;
  }

  u32 count_slot(draft& d, u32 step) const {
    const auto [slot, is_new] = d.count_slots.emplace(step, tasks_.made.inputs + d.made.counts.size());
    if (is_new) {
      std::vector<i64>& lengths = d.made.counts.emplace_back();
      for (const item_shapes* form : tasks_.forms) lengths.push_back(form->steps[step].row_length());
    }
    return slot->second;
  }

  /// A thread may read what it will write itself, which is one operand. Two that share memory would race.
  [[nodiscard]] bool is_free_of_races(const draft& d) const {
    for (const draft::operand& a : d.operands) {
      for (const draft::operand& b : d.operands) {
        for (std::size_t form = 0; &a != &b && a.is_written && a.buffer == b.buffer && form < forms_; ++form) {
          const auto is_idle = [&](const draft::operand& each) {
            return (each.level == op::cell && !d.rows.empty() ? d.rows : d.elements)[form] == 0;
          };
          if (!is_idle(a) && !is_idle(b) && !a.by_form[form].is_apart_from(b.by_form[form])) return false;
        }
      }
    }
    return true;
  }

  /// The axes are the coarsest that every operand has a stride for.
  [[nodiscard]] std::optional<space> space_of(const draft& d, std::size_t form) const {
    const std::vector<i64> no_strides(d.operands.size());
    const bool is_empty = d.elements[form] == 0;
    if (is_empty && (d.rows.empty() || d.rows[form] == 0)) return space{{{0, false, no_strides}}};
    std::vector<const places*> all;
    for (const draft::operand& each : d.operands) all.push_back(&each.by_form[form]);
    if (!d.rows.empty()) all.push_back(&d.row_of[form]);

    std::set<i64> ends{1, is_empty ? d.rows[form] : d.elements[form]};
    for (const places* each : all) {
      i64 inner = 1;
      for (auto run = each->runs.rbegin(); run != each->runs.rend(); ++run) ends.insert(inner *= run->size);
    }
    shape sizes;
    for (auto outer = ends.rbegin(); *outer != 1; ++outer) {
      if (*outer % *std::next(outer) != 0) return std::nullopt;
      sizes.push_back(*outer / *std::next(outer));
    }
    space made{std::vector<axis>(sizes.size(), {1, false, no_strides})};
    for (std::size_t k = 0; k < all.size(); ++k) {
      const auto parts = all[k]->runs.empty() ? std::nullopt : all[k]->by_dimension(sizes);
      for (std::size_t a = 0; a < sizes.size(); ++a) {
        axis& own = made.axes[sizes.size() - 1 - a];
        const i64 stride = parts ? (*parts)[a][0].stride : 0;
        own.size = sizes[a];
        if (k < d.operands.size()) own.strides[k] = stride * bytes_of(d.operands[k].buffer);
        if (k == d.operands.size()) own.is_reduced = stride == 0;
      }
    }
    const auto weight = [&](std::size_t k) {
      return std::tuple(d.operands[k].level == op::array, made.reach_of(k), d.operands[k].is_written);
    };
    std::size_t guide = 0;
    for (std::size_t k = 1; k < d.operands.size(); ++k) guide = weight(k) > weight(guide) ? k : guide;
    if (!d.operands.empty()) made.collapse(guide);
    if (is_empty) made.axes.push_back({0, true, no_strides});
    return made;
  }

  bool find_spaces(draft& d) const {
    d.made.spaces.clear();
    for (std::size_t form = 0; form < forms_; ++form) {
      std::optional<space> found = space_of(d, form);
      if (!found || (d.reads_reductions && !found->suits_teams())) return false;
      d.made.spaces.push_back(std::move(*found));
    }
    return true;
  }

  /// Stores the reductions that later nests need, and leaves the sums of its bands to one of them.
  nest finish(draft d) {
    const std::set<node_id> needed = read_by();
    for (const auto& [id, own] : d.reductions) {
      if (!needed.contains(id)) continue;
      const u32 buffer = tasks_.keep_in_scratch(id, {shape_name::from, g_[id].step()});
      d.made.nodes.write(target::cell, slot_for(d, {buffer, op::cell, d.row_of, true}), own);
    }
    // What is stored has the strides of the rows, so it changes no axis.
    d.reads_reductions = false;
    d.made.nodes.is_exact = g_.is_exact;
    find_spaces(d);
    const std::vector<i64> bands =
        d.column_sums.empty() ? std::vector<i64>() : bands_.deal(d.made.nodes, d.made.spaces, d.operands.size());
    for (const auto& [index, slot] : d.column_sums) {
      task& rest = tasks_.all[index];
      rest.buffer = d.operands[slot].buffer;
      rest.adds_bands = true;
      rest.is_done = false;
      tasks_.buffers[rest.buffer].bands = bands;
    }
    for (const draft::operand& each : d.operands) {
      nest::operand& made = d.made.operands.emplace_back(nest::operand{each.buffer, {}});
      for (const places& own : each.by_form) made.offsets.push_back(own.offset * bytes_of(each.buffer));
    }
    return std::move(d.made);
  }

  task_list tasks_;
  const band_planner& bands_;
  const graph& g_;
  std::size_t forms_;
  bool updates_inputs_ = std::ranges::any_of(tasks_.all, [&](const task& t) { return is_updated(t.buffer); });
};

}  // namespace

nest_plan cut_into_nests(const record& steps, const lowered& made, std::span<const item_shapes* const> forms,
                         const band_planner& bands) {
  for (const copying copies : {copying::nothing, copying::reshapes, copying::all_views}) {
    try {
      return nest_cutter(task_list(steps, made, forms, copies), bands).cut();
    } catch (const needs_copies&) {
      continue;
    }
  }
  fail("eachwise: no order was found for this function's stores");
}

}  // namespace eachwise::detail::engine
