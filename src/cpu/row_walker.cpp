#include <cstring>
#include <map>

#include "path.hpp"
#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr i64 block = cpu_pass::blocks::size;

/// Without reductions, a task is just so many elements.
constexpr i64 map_task = 1 << 14;

/// What a block of elements is a part of.
enum class way : u8 {
  map,     ///< an item that has no reductions
  row,     ///< one long row
  column,  ///< one place of rows that lie side by side
  bundle,  ///< some whole rows, which share the fixed costs of a block and of the passes over the items
};

/// How an item is cut into tasks.
struct cut {
  way taken = way::row;
  i64 task_rows = 1;
  i64 tasks;

  cut(const cpu_nest& code, const space& own) {
    const i64 length = own.row_length();
    if (!code.ports.load.reduces) {
      taken = way::map;
    } else if (!own.axes.empty() && !own.axes[0].is_reduced && own.rows() >= 16 && code.has_plain_totals) {
      taken = way::column;
      task_rows = block;
    } else if (length != 0 && 2 * length <= block) {
      constexpr i64 most_blocks = 16;  // which later passes find in the cache
      taken = way::bundle;
      task_rows = block / length * std::min(most_blocks, length);
    }
    tasks = static_cast<i64>(taken == way::map ? divide_up(own.rows() * length, map_task)
                                               : divide_up(own.rows(), task_rows));
  }

  [[nodiscard]] bool is_across_rows() const { return taken == way::column || taken == way::bundle; }
};

/// One thread's way through tasks. A block lies along some axes, at one place of the others.
class row_walker {
 public:
  /// With the passes along rows, and those across them.
  row_walker(const cpu_nest& code, std::array<std::span<const cpu_pass>, 2> passes, const job& work)
      : code_(code), work_(work), both_passes_(passes), paths_(code.ports.load.element_bytes.size()) {}

  void start_item(u32 item, const space& own) {
    const cut tasks(code_, own);
    item_ = item;
    way_ = tasks.taken;
    task_rows_ = tasks.task_rows;
    across_rows_ = tasks.is_across_rows();
    passes_ = both_passes_[across_rows_ ? 1 : 0];
    for (std::vector<cpu_pass::blocks>& mine = blocks_[across_rows_]; mine.size() < passes_.size();)
      mine.emplace_back(passes_[mine.size()]);
    for (std::size_t slot = 0; slot < paths_.size(); ++slot) lay_paths(own, slot);
    rows_ = own.rows();
    length_ = own.row_length();
    is_new_item_ = true;
  }

  void run(i64 task) {
    const i64 first_row = task * task_rows_;
    const i64 rows = std::min(task_rows_, rows_ - first_row);
    for (std::size_t index = 0; index < passes_.size(); ++index) {
      settle(index, way_ == way::row ? task : 0);
      if (way_ == way::map) {
        const i64 end = std::min(rows_ * length_, (task + 1) * map_task);
        for (i64 first = task * map_task; first < end; first += block)
          evaluate(index, 0, first, std::min(block, end - first));
      } else if (passes_[index].over_items) {
        across_rows_ ? evaluate(index, 0, first_row, rows) : evaluate(index, task, 0, 1);
      } else if (way_ == way::row) {
        run_along(index, task);
      } else if (way_ == way::column) {
        run_across(index, first_row, rows);
      } else {
        run_bundles(index, first_row, rows);
      }
    }
    is_new_item_ = false;
  }

 private:
  struct running_sum {
    reducer_source source;
    std::vector<u64> partials;
  };

  struct operand_paths {
    path elements;  ///< of a block
    path rows;      ///< of a pass over the items, across rows
    path places;    ///< from one block's elements to those of the next row or column
  };

  void lay_paths(const space& own, std::size_t slot) {
    auto& [elements, rows, places] = paths_[slot];
    for (path* each : {&elements, &rows, &places}) each->clear();
    for (const axis& each : own.axes) {
      const bool is_along = way_ == way::map || each.is_reduced != (way_ == way::column);
      if (is_along || way_ != way::bundle) (is_along ? elements : places).extend(each.size, each.strides[slot]);
    }
    for (const axis& each : own.axes) {
      if (each.is_reduced || !across_rows_) continue;
      rows.extend(each.size, each.strides[slot]);
      if (way_ == way::bundle) elements.extend(each.size, each.strides[slot]);
    }
  }

  template <class Visit>
  void for_each_reduction(std::size_t index, const Visit& visit) {
    for (std::size_t k = 0; k < passes_[index].outputs.size(); ++k) {
      if (passes_[index].outputs[k].reducer != nullptr)
        visit(passes_[index].outputs[k], code_.plan.passes[index].outputs[k].node);
    }
  }

  void run_along(std::size_t index, i64 row) {
    const auto partials = static_cast<u32>(divide_up(length_, block));
    for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) { start_sum(output, id, partials); });
    for (u32 partial = 0; partial < partials; ++partial) {
      const i64 count = std::min(block, length_ - partial * block);
      evaluate(index, row, partial * block, count);
      for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) {
        output.reducer->accumulate(&sums_[id].source, partial, blocks_[0][index][output], count, output.fold);
      });
    }
    for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) {
      output.reducer->finish(&sums_[id].source, 0, partials, row_values(id));
    });
  }

  /// Adds each row's elements in runs, and the runs' totals in the same way, so that errors grow slowly.
  void run_across(std::size_t index, i64 first_row, i64 rows) {
    constexpr i64 run = 64;
    int levels = 1;
    for (i64 most = run; most < length_; most *= run) ++levels;
    const auto clear = [&](const cpu_pass::endpoint& output, node_id id, int level) {
      repeat(row_values(id, level), sums_[id].partials.data(), output.type, block);
    };
    const auto add = [&](const cpu_pass::endpoint& output, u8* totals, const u8* terms) {
      const u32 step = chunk * facts(output.type).bytes;
      output.combine.run(totals, {{totals, terms}, {step, step}}, divide_up(rows, chunk), nullptr);
    };
    for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) {
      start_sum(output, id, 1);
      for (int level = levels; level-- > 0;) clear(output, id, level);
    });
    for (i64 place = 0; place < length_; ++place) {
      evaluate(index, place, first_row, rows);
      for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) {
        add(output, row_values(id, levels - 1), blocks_[1][index][output]);
        i64 done = place + 1;
        for (int level = levels - 1; level > 0 && (done % run == 0 || place + 1 == length_); --level, done /= run) {
          add(output, row_values(id, level - 1), row_values(id, level));
          clear(output, id, level);
        }
      });
    }
  }

  void run_bundles(std::size_t index, i64 first_row, i64 rows) {
    for (bundle_start_ = 0; bundle_start_ < rows; bundle_start_ += block / length_) {
      const i64 count = std::min(block / length_, rows - bundle_start_);
      evaluate(index, 0, (first_row + bundle_start_) * length_, count * length_);
      for_each_reduction(index, [&](const cpu_pass::endpoint& output, node_id id) {
        const i64 total_bytes = facts(code_.g[id].type).bytes;
        u8* const totals = row_values(id) + bundle_start_ * total_bytes;
        const u8* const terms = blocks_[1][index][output];
        if (output.fold_rows != nullptr) return output.fold_rows(totals, terms, count, length_);
        running_sum& sum = start_sum(output, id, count);
        for (u32 row = 0; row < count; ++row) {
          const u8* const own = terms + row * length_ * facts(output.type).bytes;
          output.reducer->accumulate(&sum.source, row, own, length_, output.fold);
          output.reducer->finish(&sum.source, row, row + 1, totals + row * total_bytes);
        }
      });
    }
  }

  /// A value for each row of the task. A reduction across rows keeps its unfinished totals at later levels.
  u8* row_values(node_id id, int level = 0) {
    constexpr std::size_t words = block * widest_dtype / sizeof(u64);
    std::vector<u64>& all = row_values_[id];
    if (all.size() < (level + 1) * words) all.resize((level + 1) * words);
    return reinterpret_cast<u8*>(all.data() + level * words);
  }

  [[nodiscard]] const u8* source(std::size_t first, const std::vector<node_id>& nodes, node_id id) const {
    const std::size_t strided = code_.ports.load.element_bytes.size();
    return work_.operands[strided + first + (std::ranges::find(nodes, id) - nodes.begin())].source(item_);
  }

  /// A source starts with the address of its partial results, and these are the thread's own.
  running_sum& start_sum(const cpu_pass::endpoint& output, node_id id, u32 partials) {
    running_sum& sum = sums_[id];
    sum.partials.resize(divide_up(u64{partials} * output.reducer->accumulator_bytes, sizeof(u64)));
    std::memcpy(sum.source.bytes, source(code_.ports.values.size(), code_.ports.reductions, id),
                output.reducer->source_bytes);
    write_as(sum.source.bytes, sum.partials.data());
    for (u32 partial = 0; partial < partials; ++partial) output.reducer->reset(&sum.source, partial);
    return sum;
  }

  [[nodiscard]] u64 address(u32 slot, i64 place) const {
    return work_.operands[slot].address(item_) + paths_[slot].places.offset_of(place);
  }

  void settle(std::size_t index, i64 row) {
    cpu_pass::blocks& values = blocks_[across_rows_][index];
    bool has_changed = is_new_item_;
    for (std::size_t k = 0; k < passes_[index].inputs.size(); ++k) {
      const connection& c = code_.plan.passes[index].inputs[k];
      if (passes_[index].inputs[k].varies || (c.kind == port::value && !is_new_item_)) continue;
      values.set(k, c.kind == port::value  ? source(0, code_.ports.values, c.node)
                    : c.kind == port::cell ? reinterpret_cast<const u8*>(address(c.slot, row))
                                           : row_values(c.node));
      has_changed = true;
    }
    if (has_changed) values.settle();
  }

  [[nodiscard]] const path& path_in(const cpu_pass& p, u32 slot) const {
    return p.over_items && across_rows_ ? paths_[slot].rows : paths_[slot].elements;
  }

  /// Of a block that is whole chunks in one piece of memory, or else null.
  [[nodiscard]] u8* in_one_piece(const cpu_pass& p, u32 slot, dtype type, i64 place, i64 first, i64 count) const {
    const path& own = path_in(p, slot);
    if (count % chunk != 0 || !own.is_one_piece(first, count, facts(type).bytes)) return nullptr;
    return reinterpret_cast<u8*>(address(slot, place) + own.offset_of(first));
  }

  void load(std::size_t index, const cpu_pass::endpoint& input, i64 place, i64 first, i64 count) {
    const cpu_pass& p = passes_[index];
    const connection& c = code_.plan.passes[index].inputs[input.value];
    cpu_pass::blocks& values = blocks_[across_rows_][index];
    if (c.kind == port::partials || c.kind == port::carried) {
      if (way_ != way::bundle || p.over_items) return values.use(input.value, row_values(c.node));
      repeating_.clear();
      repeating_.extend(length_, 0);
      repeating_.extend(task_rows_, facts(input.type).bytes);
      return repeating_.gather(values.buffer_for(input.value), reinterpret_cast<u64>(row_values(c.node)),
                               bundle_start_ * length_, count, input.type);
    }
    const u8* const whole = c.kind == port::array ? in_one_piece(p, c.slot, input.type, place, first, count) : nullptr;
    if (whole != nullptr) return values.use(input.value, whole);
    u8* const to = values.buffer_for(input.value);
    if (c.kind == port::index) return path_in(p, c.slot).count_into(to, address(c.slot, place), first, count);
    path_in(p, c.slot).gather(to, address(c.slot, place), first, count, input.type);
  }

  void evaluate(std::size_t index, i64 place, i64 first, i64 count) {
    const cpu_pass& p = passes_[index];
    const pass& ports = code_.plan.passes[index];
    cpu_pass::blocks& values = blocks_[across_rows_][index];
    for (const cpu_pass::endpoint& input : p.inputs) {
      if (input.varies) load(index, input, place, first, count);
    }
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      if (p.outputs[k].kind == port::array)
        values.aim(p.outputs[k], in_one_piece(p, ports.outputs[k].slot, p.outputs[k].type, place, first, count));
    }
    values.compute(count);
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      const connection& c = ports.outputs[k];
      const dtype type = p.outputs[k].type;
      const u8* const from = values[p.outputs[k]];
      if (c.kind == port::flag) raise_if_any(reinterpret_cast<u8*>(address(c.slot, place)), from, count);
      if (c.kind == port::carried) std::memcpy(row_values(c.node), from, count * facts(type).bytes);
      if (c.kind == port::array || c.kind == port::cell)
        path_in(p, c.slot).scatter(from, address(c.slot, place), first, count, type);
    }
  }

  const cpu_nest& code_;
  const job& work_;
  const std::array<std::span<const cpu_pass>, 2> both_passes_;
  std::vector<cpu_pass::blocks> blocks_[2];  // for each of those
  std::span<const cpu_pass> passes_;
  u32 item_ = 0;
  bool is_new_item_ = true;
  bool across_rows_ = false;
  i64 rows_ = 0;
  i64 length_ = 0;
  way way_ = way::map;
  i64 task_rows_ = 1;
  i64 bundle_start_ = 0;  // among the task's rows
  std::vector<operand_paths> paths_;
  path repeating_;  // from a value for each row to one for each element
  std::map<node_id, running_sum> sums_;
  std::map<node_id, std::vector<u64>> row_values_;
};

}  // namespace

void walk_rows(const cpu_nest& code, const shaped_job& items, context& where) {
  if (items.work.skip != nullptr && *items.work.skip != 0) return;
  std::vector<i64> tasks_before{0};
  i64 elements[2]{};  // that are taken along rows, and across them
  for (const u32 which : items.space_of) {
    const space& own = items.spaces[which];
    const cut tasks(code, own);
    elements[tasks.is_across_rows()] += own.rows() * std::max<i64>(1, own.row_length());
    tasks_before.push_back(tasks_before.back() + tasks.tasks);
  }
  std::array passes{code.along_rows.best_for(elements[0]), std::span<const cpu_pass>()};
  if (elements[1] != 0) passes[1] = code.across_rows.best_for(elements[1]);
  share_out(where, tasks_before.back(), elements[0] + elements[1], [&](task_queue& queue) {
    row_walker mine(code, passes, items.work);
    for (i64 first = 0, end = 0; queue.take(first, end);) {
      auto item = static_cast<u32>(std::ranges::upper_bound(tasks_before, first) - tasks_before.begin() - 1);
      for (; first < end; ++item) {
        mine.start_item(item, items.spaces[items.space_of[item]]);
        for (; first < std::min(end, tasks_before[item + 1]); ++first) mine.run(first - tasks_before[item]);
      }
    }
  });
}

}  // namespace eachwise::detail::engine
