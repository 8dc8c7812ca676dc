#include "prepared_run.hpp"

#include <algorithm>
#include <cstring>
#include <eachwise/device/operands/registers.hpp>
#include <numeric>

#include "gpu/source.hpp"
#include "settings.hpp"

namespace eachwise::detail::engine {
namespace {

const connection& connection_at(const pass& p, std::size_t k) {
  return k < p.inputs.size() ? p.inputs[k] : p.outputs[k - p.inputs.size()];
}

bool is_in_slot(const connection& c) { return c.kind == port::array || c.kind == port::cell || c.kind == port::flag; }

/// Whether the items' cells, of so many bytes each, make up an array.
bool are_neighbours(const operand& cells, std::size_t items, u32 bytes) {
  std::size_t item = 1;
  while (item < items && cells.address(item) == cells.address(0) + item * bytes) ++item;
  return item == items;
}

}  // namespace

void prepared_run::connect(std::size_t index) {
  static constexpr u8 no_source = 0;
  const pass& p = code_.plan.passes[index];
  planned_pass& planned = passes_[index];
  planned.operands.resize(p.inputs.size() + p.outputs.size());
  for (std::size_t k = 0; k < planned.operands.size(); ++k) {
    const connection& c = connection_at(p, k);
    const node& n = code_.nodes[c.node];
    operand& made = planned.operands[k];
    const u32 last_spacing = made.spacing;
    if (is_in_slot(c)) {
      const u32 element_bytes = c.kind == port::array ? facts(n.type).bytes : 0;
      made = {items_.slots[c.slot].data, sizeof(void*), items_.slots[c.slot].stride, element_bytes, 1,
              k >= p.inputs.size()};
    } else if (c.kind == port::value) {
      made = {(*values_)[c.node].data, facts(n.type).bytes, (*values_)[c.node].stride};
    } else if (c.kind == port::partials) {
      planned.reductions.resize(planned.operands.size());
      made = {&planned.reductions[k], reducer_for(code_.nodes, n).source_bytes};
    } else if (c.kind == port::carried) {
      carried_[c.node].resize(items_.sizes.size());
      made = {static_cast<const void*>(carried_[c.node].data()), sizeof(void*), sizeof(void*)};
    } else {
      made = {&no_source, 1};
    }
    if (!p.over_items || k < p.inputs.size() || c.kind == port::flag) continue;
    // The kernel takes any shared output for an array. Items that write one cell never come in one batch.
    if (c.kind == port::carried || are_neighbours(made, items_.sizes.size(), facts(n.type).bytes)) {
      made.stride = 0;
      made.spacing = facts(n.type).bytes;
    }
    is_new_ = is_new_ || made.spacing != last_spacing;
  }
  if (!planned.in_tables.empty())
    planned.in_tables = {*std::ranges::find_if(planned.operands, &operand::is_array), planned.operands.back()};
}

job prepared_run::job_of(const planned_pass& p) const {
  return {items_.sizes, p.in_tables.empty() ? p.operands : p.in_tables, items_.skip};
}

bool prepared_run::still_fits() const {
  u64 changes = 0;
  for (const pass& p : code_.plan.passes) {
    for (std::size_t k = 0; k < p.inputs.size() + p.outputs.size(); ++k) {
      if (connection_at(p, k).kind == port::array) changes |= items_.slots[connection_at(p, k).slot].changes;
    }
  }
  const auto has_columns = [&](const planned_pass& p) { return p.launches.has_columns_for(job_of(p)); };
  return changes == 0 || (changes % line_bytes == 0 && std::ranges::all_of(passes_, has_columns));
}

void prepared_run::prepare(const batch& items, total* part_of, bool is_last_part) {
  items_ = items;
  values_.emplace(code_.nodes, code_.plan.on_host, items);
  for (std::size_t index = 0; index < passes_.size(); ++index) connect(index);
  const u64 tiles_before = part_of == nullptr ? 0 : part_of->tiles;
  if (is_new_ || !items.is_like_last || tiles_before != tiles_before_ || !still_fits())
    plan(tiles_before, part_of != nullptr);
  passes_to_run_ = part_of == nullptr || is_last_part ? passes_.size() : 1;
  if (part_of != nullptr) part_of->tiles += passes_[0].tiles;
}

void prepared_run::plan(u64 tiles_before, bool is_total) {
  const backend& device = code_.backend_for(device_);
  is_new_ = true;
  tiles_before_ = tiles_before;
  std::vector<table_entry> entries;  // of the last pass over the elements
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    planned_pass& p = passes_[index];
    p.in_tables.clear();
    const job work = job_of(p);
    if (code_.plan.passes[index].over_items) {
      if (is_total) {
        entries = {{{}, 0, static_cast<u32>(tiles_before + passes_[0].tiles)}};
      } else if (entries.size() != work.sizes.size()) {
        entries.assign(work.sizes.size(), {});
        for (u32 item = 0; item < entries.size(); ++item) entries[item].item = item;
      }
      p.launches.begin(work, entries);
      launch_items(p.launches, work, entries, device.format(), device.card_of(device_).arch >= 90);
      continue;
    }
    const schedule tiles = device.plan(index, device_, work);
    if (tiles.variant().load == load_method::table)
      p.in_tables = {*std::ranges::find_if(p.operands, &operand::is_array), p.operands.back()};
    p.chosen = tiles.chosen();
    p.tiles = tiles.tiles();
    p.launches.begin(job_of(p), tiles.entries());
    tiles.launch_tiles(p.launches, job_of(p), device.format());
    if (index + 1 < passes_.size()) entries.assign(tiles.entries().begin(), tiles.entries().end());
  }
}

void prepared_run::lend_scratch(context& where, total* part_of) {
  for (auto& [id, cells] : carried_) {
    const u32 bytes = facts(code_.nodes[id].type).bytes;
    auto* const first = static_cast<u8*>(where.scratch(cells.size() * bytes));
    for (std::size_t i = 0; i < cells.size(); ++i) cells[i] = first + i * bytes;
  }
  total own;
  std::vector<u8*>& partials = (part_of == nullptr ? own : *part_of).partials;
  std::vector<node_id> reductions;  // in the order of `partials`
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    const pass& p = code_.plan.passes[index];
    for (std::size_t k = 0; k < passes_[index].reductions.size(); ++k) {
      const connection& c = connection_at(p, k);
      if (c.kind != port::partials) continue;
      const node& reduction = code_.nodes[c.node];
      const erased_reducer& reducer = reducer_for(code_.nodes, reduction);
      const std::size_t which = std::ranges::find(reductions, c.node) - reductions.begin();
      if (which == reductions.size()) reductions.push_back(c.node);
      if (which == partials.size()) {
        const u64 tiles = part_of == nullptr ? passes_[index].tiles : part_of->tiles;
        partials.push_back(static_cast<u8*>(where.scratch(tiles * reducer.accumulator_bytes)));
      }
      double order = 0;
      if (reduction.arity == 2) std::memcpy(&order, (*values_)[reduction.args[1]].data, sizeof order);
      const u64 before = p.over_items ? 0 : tiles_before_;
      passes_[index].reductions[k] = reducer.make_source(partials[which] + before * reducer.accumulator_bytes, order);
    }
  }
}

void prepared_run::reserve(context& where, total* part_of) {
  const backend& device = code_.backend_for(device_);
  if (is_new_) {
    loading missing;
    for (std::size_t index = 0; index < passes_to_run_; ++index)
      device.find_missing(index, device_, passes_[index].launches.all(), missing);
    load_all(missing);
  }
  lend_scratch(where, part_of);
}

void prepared_run::run(context& where) {
  const backend& device = code_.backend_for(device_);
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    planned_pass& p = passes_[index];
    const job work = job_of(p);
    for (std::size_t k = 0; k < work.operands.size(); ++k) {
      const connection& c = connection_at(code_.plan.passes[index], k);
      const bool is_current = is_new_ ? c.kind != port::partials && c.kind != port::carried
                                      : p.in_tables.empty() && is_in_slot(c) && items_.slots[c.slot].changes == 0;
      if (!is_current) p.launches.patch(work, k);
    }
    p.launches.set_skip(items_.skip);
    if (index >= passes_to_run_) continue;
    device.run(index, where, {items_.sizes, p.operands, items_.skip}, p.launches.all());
    counted().launches.fetch_add(p.launches.all().size(), std::memory_order_relaxed);
  }
  is_new_ = false;
}

std::vector<pass_report> prepared_run::describe() const {
  const i64 elements = std::accumulate(items_.sizes.begin(), items_.sizes.end(), i64{0});
  std::vector<pass_report> reports;
  for (std::size_t index = 0; index < passes_.size(); ++index) {
    const pass& p = code_.plan.passes[index];
    const planned_pass& planned = passes_[index];
    pass_report& report = reports.emplace_back();
    report.policy = p.over_items ? "a block for each result" : to_string(planned.chosen);
    for (const operand& each : planned.operands) report.bytes += p.over_items ? 0 : each.element_bytes * elements;
    const bool looks_up = !planned.in_tables.empty();
    report.source = (looks_up ? tabulate_source : functor_source)(code_.nodes, p, code_.label);
    if (looks_up) report.kernels.emplace_back(tabulate_name);
    for (const launch& each : planned.launches.all()) {
      kernel_variant variant = each.variant;
      // The host has no kernel. This is one that a GPU could take, whose threads hold far less than the host's tile.
      if (device_ == context::host) variant.vectors = 2;
      report.kernels.push_back(kernel_name(p, variant, each.size_class));
    }
  }
  return reports;
}

}  // namespace eachwise::detail::engine
