#include "shaped_run.hpp"

#include <unordered_map>
#include <utility>

#include "gpu/driver.hpp"
#include "gpu/source.hpp"
#include "settings.hpp"

namespace eachwise::detail::engine {

void shaped_run::cut(std::span<const form_pointer> forms) {
  std::vector<form_pointer> distinct;
  std::unordered_map<const item_form*, u32> positions;
  form_of_.clear();
  for (const form_pointer& each : forms) {
    const auto [where, is_new] = positions.emplace(each.get(), distinct.size());
    if (is_new) distinct.push_back(each);
    form_of_.push_back(where->second);
  }
  std::vector<i64> items_of_form(distinct.size());
  for (const u32 form : form_of_) ++items_of_form[form];
  if (distinct != distinct_ || items_of_form != items_of_form_) {
    std::vector<const item_shapes*> shapes;
    for (const form_pointer& each : distinct) shapes.push_back(&each->shapes);
    plan_ = cut_into_nests(how_.steps, how_, shapes,
                           {device_ == context::host ? card{} : driver_card(device_), items_of_form});
    std::erase_if(plan_.nests, [](const nest& each) { return each.nodes.stores().empty(); });
    nests_ = std::vector<planned_nest>(plan_.nests.size());
    for (std::size_t index = 0; index < nests_.size(); ++index)
      nests_[index].code = &how_.program_for(std::move(plan_.nests[index].nodes), plan_.nests[index].operands.size());
    distinct_ = std::move(distinct);
    items_of_form_ = std::move(items_of_form);
  }

  scratch_bytes_ = 0;
  scratch_offsets_.assign(plan_.memories.size(), {});
  for (std::size_t m = 0; m < plan_.memories.size(); ++m) {
    for (std::size_t item = 0; item < form_of_.size() && !plan_.memories[m].bytes.empty(); ++item)
      scratch_offsets_[m].push_back(
          std::exchange(scratch_bytes_, scratch_bytes_ + round_up(plan_.memories[m].bytes[form_of_[item]], 16)));
  }
  for (std::size_t index = 0; index < nests_.size(); ++index) {
    nests_[index].counts.clear();
    for (const std::vector<i64>& by_form : plan_.nests[index].counts) {
      std::vector<i64>& by_item = nests_[index].counts.emplace_back();
      for (const u32 form : form_of_) by_item.push_back(by_form[form]);
    }
  }
}

void shaped_run::connect(std::size_t index, u64 scratch) {
  const nest& own = plan_.nests[index];
  planned_nest& planned = nests_[index];
  const graph& g = planned.code->nodes;
  planned.operands.clear();
  planned.addresses.resize(own.operands.size());
  for (std::size_t k = 0; k < own.operands.size(); ++k) {
    const auto& [memory, offsets] = own.operands[k];
    const u32 slot = plan_.memories[memory].slot;
    std::vector<u64>& addresses = planned.addresses[k];
    addresses.resize(form_of_.size());
    for (std::size_t item = 0; item < addresses.size(); ++item) {
      u64 first = scratch_offsets_[memory].empty() ? 0 : scratch + scratch_offsets_[memory][item];
      if (slot != nest_plan::memory::scratch)
        first = read_as<u64>(static_cast<const u8*>(items_.slots[slot].data) + item * items_.slots[slot].stride);
      addresses[item] = first + offsets[form_of_[item]];
    }
    planned.operands.push_back({addresses.data(), sizeof(u64), sizeof(u64)});
  }
  for (const node_id id : planned.code->ports.values)
    planned.operands.push_back({(*planned.values)[id].data, facts(g[id].type).bytes, (*planned.values)[id].stride});
  planned.reductions.resize(planned.code->ports.reductions.size());
  for (std::size_t k = 0; k < planned.reductions.size(); ++k)
    planned.operands.push_back(
        {&planned.reductions[k], reducer_for(g, g[planned.code->ports.reductions[k]]).source_bytes});
}

shaped_job shaped_run::job_of(std::size_t index) const {
  return {{items_.sizes, nests_[index].operands, items_.skip}, plan_.nests[index].spaces, form_of_};
}

void shaped_run::prepare(const batch& items, std::span<const form_pointer> forms) {
  items_ = items;
  u64 moved = 0;
  for (const slot_data& slot : items.slots) moved |= slot.changes;
  // Rows are aligned to 16 bytes, so the order of a sum depends on an address only that far.
  is_new_ = is_new_ || !items.is_like_last || moved % 16 != 0;
  if (is_new_) cut(forms);
  for (std::size_t index = 0; index < nests_.size(); ++index) {
    planned_nest& planned = nests_[index];
    std::vector<slot_data> slots(items.slots.begin(), items.slots.begin() + how_.inputs);
    for (const std::vector<i64>& each : planned.counts) slots.push_back({each.data(), sizeof(i64)});
    planned.values.emplace(planned.code->nodes, planned.code->plan.on_host, batch{items.sizes, slots});
    if (!is_new_) continue;
    connect(index, 0);
    planned.launches.emplace(job_of(index), planned.code->ports.load,
                             planned.code->backend_for(device_).card_of(device_), generated_format);
  }
}

void shaped_run::reserve(context& where, total* /*part_of*/) {
  loading missing;
  for (const planned_nest& each : nests_) {
    if (is_new_) each.code->backend_for(device_).find_missing(each.code->ports, device_, *each.launches, missing);
  }
  load_all(missing);
  const u64 scratch = scratch_bytes_ == 0 ? 0 : reinterpret_cast<u64>(where.scratch(scratch_bytes_));
  for (std::size_t index = 0; index < nests_.size(); ++index) {
    planned_nest& planned = nests_[index];
    const graph& g = planned.code->nodes;
    connect(index, scratch);
    for (std::size_t k = 0; k < planned.reductions.size(); ++k) {
      const node& reduction = g[planned.code->ports.reductions[k]];
      const erased_reducer& reducer = reducer_for(g, reduction);
      const u64 bytes = device_ == context::host ? 0 : planned.launches->partials() * reducer.accumulator_bytes;
      const double order =
          reduction.arity == 2 ? read_as<double>(static_cast<const u8*>((*planned.values)[reduction.args[1]].data)) : 0;
      planned.reductions[k] = reducer.make_source(bytes == 0 ? nullptr : where.scratch(bytes), order);
    }
  }
}

void shaped_run::run(context& where) {
  for (std::size_t index = 0; index < nests_.size(); ++index) {
    planned_nest& planned = nests_[index];
    const shaped_job items = job_of(index);
    for (kept_launches& launches : planned.launches->kernels) {
      for (std::size_t k = 0; k < planned.operands.size(); ++k) launches.patch(items.work, k);
      launches.set_skip(items_.skip);
    }
    counted().launches += planned.code->backend_for(device_).run(planned.code->ports, where, items, *planned.launches);
  }
  is_new_ = false;
}

std::vector<pass_report> shaped_run::describe() const {
  std::vector<pass_report> reports;
  for (std::size_t index = 0; index < nests_.size(); ++index) {
    const nest_program& code = *nests_[index].code;
    const team_workload& load = code.ports.load;
    pass_report& report = reports.emplace_back();
    report.policy = concat("rows{vectors=", load.vectors, ", lane_elements=", load.lane_elements, "}");
    report.source = nest_source(code.nodes, code.plan, code.ports, code.label);
    for (std::size_t team = 0; team < std::size(team_names); ++team) {
      for (const launch& each : nests_[index].launches->kernels[team].all())
        report.kernels.push_back(team_kernel_name(team, each.size_class));
    }
    std::map<std::pair<u32, bool>, u32> moved;  // the bytes of an element, by slot and direction
    for (const pass& p : code.plan.passes) {
      for (const bool is_output : {true, false}) {
        for (const connection& c : is_output ? p.outputs : p.inputs) {
          if (c.kind == port::array || c.kind == port::cell)
            moved[{c.slot, is_output}] = facts(code.nodes[c.node].type).bytes;
        }
      }
    }
    for (const auto& [operand, bytes] : moved) {
      for (const u32 form : form_of_) report.bytes += bytes * plan_.nests[index].spaces[form].reach_of(operand.first);
    }
  }
  return reports;
}

}  // namespace eachwise::detail::engine
