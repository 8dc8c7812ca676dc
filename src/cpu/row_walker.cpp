#include <cstring>
#include <map>

#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr i64 block = cpu_pass::blocks::size;

/// Without reductions, a task is just so many elements.
constexpr i64 map_task = 1 << 14;

using axes = std::vector<const axis*>;

i64 offset_of(const axes& all, std::size_t operand, i64 index) {
  i64 offset = 0;
  for (const axis* each : all) {
    if (each == all.back()) return offset + index * each->strides[operand];
    offset += index % each->size * each->strides[operand];
    index /= each->size;
  }
  return offset;
}

/// Calls visit(address, stride, length) for the runs that make up `count` places, from number `first` on.
template <class Visit>
void for_each_run(const axes& all, std::size_t operand, u64 address, i64 first, i64 count, const Visit& visit) {
  while (count != 0) {
    const i64 length = all.size() < 2 ? count : std::min(count, all[0]->size - first % all[0]->size);
    visit(address + offset_of(all, operand, first), all.empty() ? 0 : all[0]->strides[operand], length);
    first += length;
    count -= length;
  }
}

void copy_elements(u8* to, i64 to_stride, const u8* from, i64 from_stride, i64 count, dtype type) {
  with_type(type, [&]<class T>(type_tag<T>) {
    using bytes = byte_array<sizeof(T)>;
    if (to_stride == sizeof(T) && from_stride == sizeof(T)) {
      if (to != from) std::memmove(to, from, count * sizeof(T));
    } else if (to_stride == sizeof(T) && from_stride == 0) {
      repeat(to, from, type, count);
    } else {
      for (i64 i = 0; i < count; ++i) write_as(to + i * to_stride, read_as<bytes>(from + i * from_stride));
    }
  });
}

/// How an item is cut into tasks: each is a row; or, where rows lie side by side or are very short, a block of them.
struct cut {
  bool across_rows;
  i64 tasks;

  cut(const cpu_nest& code, const space& own)
      : across_rows(!code.across_rows.empty() && own.rows() >= 16 &&
                    (!own.axes[0].is_reduced || own.row_length() <= 8)),
        tasks(static_cast<i64>(!code.ports.load.reduces ? divide_up(own.rows() * own.row_length(), map_task)
                               : across_rows            ? divide_up(own.rows(), block)
                                                        : own.rows())) {}
};

/// One thread's way through tasks. A block lies along some axes, at one place of the others.
class row_walker {
 public:
  row_walker(const cpu_nest& code, const job& work) : code_(code), work_(work) {}

  void start_item(u32 item, const space& own) {
    item_ = item;
    across_rows_ = cut(code_, own).across_rows;
    passes_ = across_rows_ ? code_.across_rows : code_.along_rows;
    for (std::vector<cpu_pass::blocks>& mine = blocks_[across_rows_]; mine.size() < passes_.size();)
      mine.emplace_back(passes_[mine.size()]);
    along_.clear();
    others_.clear();
    for (const axis& each : own.axes)
      (!code_.ports.load.reduces || each.is_reduced != across_rows_ ? along_ : others_).push_back(&each);
    rows_ = own.rows();
    length_ = own.row_length();
    is_new_item_ = true;
  }

  void run(i64 task) {
    for (std::size_t index = 0; index < passes_.size(); ++index) {
      if (!code_.ports.load.reduces) {
        const i64 end = std::min(rows_ * length_, (task + 1) * map_task);
        settle(index, 0);
        for (i64 first = task * map_task; first < end; first += block)
          evaluate(index, 0, first, std::min(block, end - first));
      } else if (across_rows_) {
        run_across(index, task * block, std::min(block, rows_ - task * block));
      } else {
        run_along(index, task);
      }
    }
    is_new_item_ = false;
  }

 private:
  struct running_sum {
    reducer_source source;
    std::vector<u64> partials;
  };

  template <class Visit>
  void for_each_reduction(std::size_t index, const Visit& visit) {
    for (std::size_t k = 0; k < passes_[index].outputs.size(); ++k) {
      if (passes_[index].outputs[k].reducer != nullptr)
        visit(passes_[index].outputs[k], code_.plan.passes[index].outputs[k].node);
    }
  }

  void run_along(std::size_t index, i64 row) {
    settle(index, row);
    if (passes_[index].over_items) return evaluate(index, row, 0, 1);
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
    settle(index, 0);
    if (passes_[index].over_items) return evaluate(index, 0, first_row, rows);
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
  void start_sum(const cpu_pass::endpoint& output, node_id id, u32 partials) {
    running_sum& sum = sums_[id];
    sum.partials.resize(divide_up(u64{partials} * output.reducer->accumulator_bytes, sizeof(u64)));
    std::memcpy(sum.source.bytes, source(code_.ports.values.size(), code_.ports.reductions, id),
                output.reducer->source_bytes);
    write_as(sum.source.bytes, sum.partials.data());
    for (u32 partial = 0; partial < partials; ++partial) output.reducer->reset(&sum.source, partial);
  }

  [[nodiscard]] u64 address(u32 slot, i64 place) const {
    return work_.operands[slot].address(item_) + offset_of(others_, slot, place);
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

  /// Of a block that is whole chunks in one piece of memory, or else null.
  [[nodiscard]] u8* in_one_piece(u32 slot, dtype type, i64 place, i64 first, i64 count) const {
    if (count % chunk != 0 || along_[0]->strides[slot] != facts(type).bytes) return nullptr;
    if (along_.size() > 1 && first % along_[0]->size + count > along_[0]->size) return nullptr;
    return reinterpret_cast<u8*>(address(slot, place) + offset_of(along_, slot, first));
  }

  void load(cpu_pass::blocks& values, const cpu_pass::endpoint& input, const connection& c, i64 place, i64 first,
            i64 count) {
    if (c.kind == port::partials || c.kind == port::carried) return values.use(input.value, row_values(c.node));
    const u8* const whole = c.kind == port::array ? in_one_piece(c.slot, input.type, place, first, count) : nullptr;
    if (whole != nullptr) return values.use(input.value, whole);
    const i64 bytes = facts(input.type).bytes;
    u8* to = values.buffer_for(input.value);
    for_each_run(along_, c.slot, address(c.slot, place), first, count, [&](u64 at, i64 stride, i64 length) {
      if (c.kind != port::index) copy_elements(to, bytes, reinterpret_cast<const u8*>(at), stride, length, input.type);
      for (i64 i = 0; i < length && c.kind == port::index; ++i) write_as(to + i * bytes, at + i * stride);
      to += length * bytes;
    });
  }

  void evaluate(std::size_t index, i64 place, i64 first, i64 count) {
    const cpu_pass& p = passes_[index];
    const pass& ports = code_.plan.passes[index];
    cpu_pass::blocks& values = blocks_[across_rows_][index];
    for (const cpu_pass::endpoint& input : p.inputs) {
      if (input.varies) load(values, input, ports.inputs[input.value], place, first, count);
    }
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      if (p.outputs[k].kind == port::array)
        values.aim(p.outputs[k], in_one_piece(ports.outputs[k].slot, p.outputs[k].type, place, first, count));
    }
    values.compute(count);
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      const connection& c = ports.outputs[k];
      const dtype type = p.outputs[k].type;
      const u8* from = values[p.outputs[k]];
      if (c.kind == port::flag) raise_if_any(reinterpret_cast<u8*>(address(c.slot, place)), from, count);
      if (c.kind == port::carried) std::memcpy(row_values(c.node), from, count * facts(type).bytes);
      if (c.kind != port::array && c.kind != port::cell) continue;
      for_each_run(along_, c.slot, address(c.slot, place), first, count, [&](u64 at, i64 stride, i64 length) {
        copy_elements(reinterpret_cast<u8*>(at), stride, from, facts(type).bytes, length, type);
        from += length * facts(type).bytes;
      });
    }
  }

  const cpu_nest& code_;
  const job& work_;
  std::vector<cpu_pass::blocks> blocks_[2];  // along rows, and across them
  std::span<const cpu_pass> passes_;
  u32 item_ = 0;
  bool is_new_item_ = true;
  bool across_rows_ = false;
  i64 rows_ = 0;
  i64 length_ = 0;
  axes along_;
  axes others_;
  std::map<node_id, running_sum> sums_;
  std::map<node_id, std::vector<u64>> row_values_;
};

}  // namespace

void walk_rows(const cpu_nest& code, const shaped_job& items, context& where) {
  if (items.work.skip != nullptr && *items.work.skip != 0) return;
  std::vector<i64> tasks_before{0};
  u64 elements = 0;
  for (const u32 which : items.space_of) {
    const space& own = items.spaces[which];
    elements += own.rows() * std::max<i64>(1, own.row_length());
    tasks_before.push_back(tasks_before.back() + cut(code, own).tasks);
  }
  share_out(where, tasks_before.back(), elements, [&](task_queue& queue) {
    row_walker mine(code, items.work);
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
