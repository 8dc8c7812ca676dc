#include <cstring>
#include <map>

#include "walkers.hpp"

namespace eachwise::detail::engine {
namespace {

/// Without reductions, a "row" is just so many elements.
constexpr i64 map_row = 1 << 15;

/// Calls visit(address, stride, count) for the runs that make up `count` places of some axes, from number `first` on.
template <class Visit>
void for_each_run(std::span<const axis* const> axes, std::size_t operand, u64 address, i64 first, i64 count,
                  const Visit& visit) {
  while (count != 0) {
    u64 at = address;
    i64 index = first;
    for (const axis* each : axes) {
      at += index % each->size * each->strides[operand];
      index /= each->size;
    }
    const i64 length = axes.empty() ? 1 : std::min(count, axes[0]->size - first % axes[0]->size);
    visit(at, axes.empty() ? 0 : axes[0]->strides[operand], length);
    first += length;
    count -= length;
  }
}

void copy_elements(u8* to, i64 to_stride, const u8* from, i64 from_stride, i64 count, dtype type) {
  with_type(type, [&]<class T>(type_tag<T>) {
    using bytes = byte_array<sizeof(T)>;
    if (to_stride == sizeof(T) && from_stride == sizeof(T)) {
      std::memmove(to, from, count * sizeof(T));
    } else {
      for (i64 i = 0; i < count; ++i) write_as(to + i * to_stride, read_as<bytes>(from + i * from_stride));
    }
  });
}

/// One thread's way through rows.
class row_walker {
 public:
  row_walker(const pass_plan& plan, std::span<const cpu_pass> passes, const nest_ports& ports, const job& work)
      : plan_(plan), passes_(passes), ports_(ports), work_(work), addresses_(ports.load.element_bytes.size()) {
    for (const cpu_pass& each : passes) blocks_.emplace_back(each);
  }

  void start_item(u32 item, const space& own) {
    item_ = item;
    across_.clear();
    along_.clear();
    for (const axis& each : own.axes) (ports_.load.reduces && !each.is_reduced ? across_ : along_).push_back(&each);
    length_ = own.row_length() * (ports_.load.reduces ? 1 : own.rows());
  }

  void run_row(i64 row) {
    for (std::size_t k = 0; k < addresses_.size(); ++k)
      for_each_run(across_, k, work_.operands[k].address(item_), row, 1, [&](u64 at, i64, i64) { addresses_[k] = at; });
    const i64 first = ports_.load.reduces ? 0 : row * map_row;
    const i64 end = ports_.load.reduces ? length_ : std::min(length_, first + map_row);
    for (std::size_t index = 0; index < passes_.size(); ++index) {
      if (passes_[index].over_items) {
        evaluate(index, 0, 1, 0);
        continue;
      }
      const auto block = static_cast<i64>(blocks_[index].size);
      const auto partials = static_cast<u32>(divide_up(end - first, block));
      for_each_reduction(index,
                         [&](const erased_reducer& reducer, node_id id) { start_reduction(reducer, id, partials); });
      for (u32 partial = 0; partial < partials; ++partial)
        evaluate(index, first + partial * block, std::min(block, end - first - partial * block), partial);
      for_each_reduction(index, [&](const erased_reducer& reducer, node_id id) {
        reducer.finish(&sums_[id].source, 0, partials, row_values_[id].data());
      });
    }
  }

 private:
  struct running_sum {
    reducer_source source;
    std::vector<u64> partials;
  };

  template <class Visit>
  void for_each_reduction(std::size_t index, const Visit& visit) {
    for (std::size_t k = 0; k < passes_[index].outputs.size(); ++k) {
      if (const erased_reducer* reducer = passes_[index].outputs[k].reducer)
        visit(*reducer, plan_.passes[index].outputs[k].node);
    }
  }

  [[nodiscard]] const u8* source(std::size_t first, const std::vector<node_id>& nodes, node_id id) const {
    return work_.operands[first + (std::ranges::find(nodes, id) - nodes.begin())].source(item_);
  }

  /// A source starts with the address of its partial results, and these are the thread's own.
  void start_reduction(const erased_reducer& reducer, node_id id, u32 partials) {
    running_sum& sum = sums_[id];
    sum.partials.resize(divide_up(u64{partials} * reducer.accumulator_bytes, sizeof(u64)));
    std::memcpy(sum.source.bytes, source(addresses_.size() + ports_.values.size(), ports_.reductions, id),
                reducer.source_bytes);
    write_as(sum.source.bytes, sum.partials.data());
    for (u32 partial = 0; partial < partials; ++partial) reducer.reset(&sum.source, partial);
  }

  void load(const connection& c, dtype type, u8* to, i64 first, i64 count) {
    const i64 bytes = facts(type).bytes;
    if (c.kind == port::value) return repeat(to, source(addresses_.size(), ports_.values, c.node), type, count);
    if (c.kind == port::cell) return repeat(to, reinterpret_cast<const u8*>(addresses_[c.slot]), type, count);
    if (c.kind != port::array && c.kind != port::index) return repeat(to, row_values_[c.node].data(), type, count);
    for_each_run(along_, c.slot, addresses_[c.slot], first, count, [&](u64 at, i64 stride, i64 length) {
      if (c.kind == port::array) copy_elements(to, bytes, reinterpret_cast<const u8*>(at), stride, length, type);
      for (i64 i = 0; i < length && c.kind == port::index; ++i) write_as(to + i * bytes, at + i * stride);
      to += length * bytes;
    });
  }

  void evaluate(std::size_t index, i64 first, i64 count, u32 partial) {
    const cpu_pass& p = passes_[index];
    cpu_pass::blocks& values = blocks_[index];
    for (std::size_t k = 0; k < p.inputs.size(); ++k)
      load(plan_.passes[index].inputs[k], p.type_of(p.inputs[k]), values.buffer_for(k), first, count);
    values.compute(count);
    for (std::size_t k = 0; k < p.outputs.size(); ++k) {
      const connection& c = plan_.passes[index].outputs[k];
      const dtype type = p.type_of(p.outputs[k]);
      const u8* from = values[p.outputs[k]];
      if (c.kind == port::partials) {
        p.outputs[k].reducer->accumulate(&sums_[c.node].source, partial, from, count);
      } else if (c.kind == port::flag) {
        raise_if_any(reinterpret_cast<u8*>(addresses_[c.slot]), from, count);
      } else if (c.kind == port::carried || c.kind == port::cell) {
        std::memcpy(c.kind == port::cell ? reinterpret_cast<void*>(addresses_[c.slot]) : row_values_[c.node].data(),
                    from, facts(type).bytes);
      } else {
        for_each_run(along_, c.slot, addresses_[c.slot], first, count, [&](u64 at, i64 stride, i64 length) {
          copy_elements(reinterpret_cast<u8*>(at), stride, from, facts(type).bytes, length, type);
          from += length * facts(type).bytes;
        });
      }
    }
  }

  const pass_plan& plan_;
  std::span<const cpu_pass> passes_;
  const nest_ports& ports_;
  const job& work_;
  std::vector<cpu_pass::blocks> blocks_;
  u32 item_ = 0;
  i64 length_ = 0;
  std::vector<const axis*> across_;
  std::vector<const axis*> along_;
  std::vector<u64> addresses_;  // of the row, by operand
  std::map<node_id, running_sum> sums_;
  std::map<node_id, std::array<u64, 2>> row_values_;
};

}  // namespace

void walk_rows(const pass_plan& plan, std::span<const cpu_pass> passes, const nest_ports& ports,
               const shaped_job& items, context& where) {
  if (items.work.skip != nullptr && *items.work.skip != 0) return;
  std::vector<i64> rows_before{0};
  i64 elements = 1;
  for (const u32 which : items.space_of) {
    const space& own = items.spaces[which];
    elements += own.rows() * own.row_length();
    const auto rows =
        static_cast<i64>(ports.load.reduces ? own.rows() : divide_up(own.rows() * own.row_length(), map_row));
    rows_before.push_back(rows_before.back() + rows);
  }
  const i64 grain = std::max<i64>(1, map_row / std::max<i64>(1, elements / std::max<i64>(1, rows_before.back())));
  where.parallel_for(rows_before.back(), grain, [&](i64 first, i64 end) {
    row_walker mine(plan, passes, ports, items.work);
    for (auto item = static_cast<u32>(std::ranges::upper_bound(rows_before, first) - rows_before.begin() - 1);
         first < end; ++item) {
      mine.start_item(item, items.spaces[items.space_of[item]]);
      for (; first < std::min(end, rows_before[item + 1]); ++first) mine.run_row(first - rows_before[item]);
    }
  });
}

}  // namespace eachwise::detail::engine
