// Every call takes this path: read the items into a prepared call's groups, refuse what is wrong, then run them in an
// order that gives what a loop over the items would give.
#include "call.hpp"

#include <cstring>
#include <numeric>

#include "device_context.hpp"
#include "item_reader.hpp"
#include "refusals.hpp"

namespace eachwise::detail::binding {
namespace {

// In the order of engine::dtype.
constexpr c10::ScalarType torch_dtypes[] = {
    c10::kBool,         c10::kByte,          c10::kChar,          c10::kShort,      c10::kInt,
    c10::kLong,         c10::kHalf,          c10::kBFloat16,      c10::kFloat,      c10::kDouble,
    c10::kComplexFloat, c10::kComplexDouble, c10::kFloat8_e4m3fn, c10::kFloat8_e5m2};

c10::IntArrayRef as_sizes(const shape& numbers) {
  return {reinterpret_cast<const int64_t*>(numbers.data()), numbers.size()};
}

prepared_call::key key_of(const list_call& call) {
  prepared_call::key name{call.called.id, call.items, 0, call.is_shaped};
  for (std::size_t k = 0; k < call.arguments.size() && name.first_written == 0; ++k) {
    if (call.called.inputs[k].has(is_written) && !call.arguments[k].tensors.empty())
      name.first_written = footprint_of(call.arguments[k].tensor(0), 0, true).begin;
  }
  if (name.first_written == 0 && call.is_shaped && has_own_memory(call.arguments[call.leader].tensor(0))) {
    for (const i64 size : call.arguments[call.leader].tensor(0).sizes())
      name.first_written = name.first_written * 0x9E3779B1 + size;
  }
  return name;
}

class running_call {
 public:
  running_call(const list_call& call, prepared_call& prepared)
      : call_(call), called_(call.called), prepared_(prepared), reader_(call) {}

  /// Gives the reason why the whole call cannot go on like this, if there is one.
  reason read_items() {
    // An item that is written under autograd may make a later one need it too.
    const unsigned stops_for =
        called_.has(stands_alone)
            ? ~0U
            : call_.declines_for |
                  ((called_.writes || called_.is_traced) && call_.hands_over == reason::none ? bit(reason::autograd)
                                                                                             : 0);
    for (std::size_t item = 0; item < call_.items;) {
      reason why = reader_.read(item);
      if (why == reason::none) why = call_.hands_over;
      if (why == reason::none && !is_supported(reader_.device)) why = reason::device;
      if (why == reason::broadcast && call_.hands_over == reason::none) return why;
      if (why == reason::none && call_.is_shaped) {
        if ((why = take_shaped(item)) == reason::none) continue;
      } else if (why == reason::none) {
        if (group* found = prepared_.group_for(called_, device_number(reader_.device), reader_.signature, item)) {
          item = take_alike(*found, item);
          continue;
        }
        // Only the kernels for shapes can reduce a single value that stands beside arrays.
        if (called_.is_traced && (call_.declines_for & bit(reason::broadcast)) == 0 &&
            std::ranges::count(reader_.signature.inputs, kind::cell, &kind::form) != 0) {
          return reason::broadcast;
        }
        why = reason::dtype;
      }
      if ((stops_for & bit(why)) != 0) return why;
      hand_over(item++, why);
    }
    return reason::none;
  }

  reason settle_order() {
    const sharing& found = prepared_.settle(called_.writes);
    const auto is_elsewhere = [&](const group& each) { return each.device != prepared_.groups.front().device; };
    if (called_.has(totals) && std::ranges::any_of(prepared_.groups, is_elsewhere)) return reason::device;
    // A traced function reads all its inputs before it writes, which the function itself may not.
    const auto is_tangled = [&](u32 item) { return own_overlap(call_, item) != overlap::none; };
    if (called_.is_traced && call_.hands_over == reason::none && std::ranges::any_of(found.tangled, is_tangled))
      return reason::overlap;
    for (const u32 item : called_.is_traced ? std::span<const u32>() : found.tangled) check_own_overlap(call_, item);
    breaks_ = found.breaks;
    return reason::none;
  }

  outcome run() {
    outcome done{reason::none, std::vector<at::Tensor>(call_.items * called_.results)};
    if (called_.has(totals)) {
      run_total(done);
    } else {
      // Before any write, so that no room for a result leaves every operand as it was.
      for (group& each : prepared_.groups) allocate_results(each, done);
      for (const u32 end : breaks_) run_until(end, done);
      run_until(call_.items, done);
    }
    called_.counted.calls.fetch_add(1, std::memory_order_relaxed);
    called_.counted.items[0].fetch_add(call_.items - handed_over_.size(), std::memory_order_relaxed);
    return done;
  }

  outcome explain(explanation& report) {
    outcome unwritten{reason::none, std::vector<at::Tensor>(call_.items * called_.results)};
    report.handed_over.insert(report.handed_over.end(), handed_over_.begin(), handed_over_.end());
    for (group& each : prepared_.groups) {
      const u64* const sizes = each.sizes.words.data();
      explanation::group described{
          device_of(each.device).str(), {}, each.count, static_cast<i64>(std::reduce(sizes, sizes + each.count)), {}};
      for (const kind& input : each.signature.inputs) {
        if (input.form == kind::array) described.dtypes.push_back(torch_dtype(input.type));
      }
      allocate_results(each, unwritten);
      for (std::size_t stretch = 0; stretch <= breaks_.size(); ++stretch) {
        if (take_until(each, stretch < breaks_.size() ? breaks_[stretch] : call_.items))
          std::ranges::move(each.prepare().describe(), std::back_inserter(described.passes));
      }
      report.groups.push_back(std::move(described));
    }
    return called_.has(totals) ? unwritten : outcome{};
  }

 private:
  /// Adds the item just read to its group, and those like it that follow. Gives the item after them.
  std::size_t take_alike(group& into, std::size_t item) {
    const bool each_differs = checks_each_number_ || !into.how->steps_without_identity.empty();
    into.make_room(1, call_.items - item);
    reader_.write_to(into);
    for (std::size_t count = 1; count != 0;
         count = item < call_.items && !checks_each_overlap_ ? reader_.read_alike(item, into) : 0) {
      for (std::size_t i = 0; i < (each_differs || into.count == 0 ? count : 0); ++i)
        check_values(into.how.get(), item + i, static_cast<i64>(into.sizes.words[into.count + i]));
      for (std::size_t i = 0; i < count; ++i) into.positions.set(into.count + i, item + i);
      for (std::size_t k = 0; k < call_.arguments.size() && called_.writes; ++k) {
        if (into.signature.inputs[k].form != kind::host || call_.arguments[k].tensors.empty()) continue;
        for (std::size_t i = 0; i < count; ++i) add_footprint(k, item + i);
      }
      into.count += count;
      item += count;
    }
    return item;
  }

  /// As `take_alike`, and moves `item` on, unless it gives a reason.
  reason take_shaped(std::size_t& item) {
    reader_.describe(item, words_);
    form_pointer& form = prepared_.form_for(words_);
    if (form == nullptr) {
      if (!called_.is_traced) check_handed_over(call_, item, reason::broadcast);
      try {
        form = std::make_shared<item_form>(called_, reader_.signature, reader_.layouts(item), item);
      } catch (const shape_error& problem) {
        refuse_shapes(concat(called_.name, ": item ", item, ": "), problem);
      }
    }
    if (form->why_not != reason::none) return form->why_not;
    if (checks_each_overlap_ && own_overlap(call_, item) == overlap::partial) return reason::overlap;
    group& into = prepared_.group_for(called_, device_number(reader_.device), reader_.signature, form->how);
    into.make_room(1, call_.items - item);
    into.set_form(into.count, form);
    item = take_alike(into, item);
    return reason::none;
  }

  void add_footprint(std::size_t k, std::size_t item) {
    prepared_.add_footprint(footprint_of(call_.arguments[k].tensor(item), item, called_.inputs[k].has(is_written)));
  }

  void hand_over(std::size_t item, reason why) {
    if (!called_.is_traced) check_handed_over(call_, item, why);
    if (why != reason::subclass && (!called_.is_traced || call_.hands_over != reason::mode))
      check_values(called_.recipe_for(reader_.signature, item).get(), item, reader_.elements);
    for (std::size_t k = 0; k < call_.arguments.size() && called_.writes; ++k) {
      if (!call_.arguments[k].tensors.empty() && !called_.inputs[k].has(is_raised | skips_call)) add_footprint(k, item);
    }
    handed_over_.emplace_back(item, why);
  }

  /// What the dtypes alone do not settle.
  void check_values(const recipe* how, std::size_t item, i64 elements) const {
    if (how == nullptr) return;
    if (!how->steps_without_identity.empty() && elements == 0 && !(called_.is_traced && call_.is_shaped))
      refuse(call_, call_.leader, item, "is empty, and this reduction has no identity");
    for (std::size_t k = 0; k < call_.arguments.size(); ++k) {
      if (!call_.arguments[k].numbers.empty() && called_.inputs[k].has(must_fit))
        check_number_fits(call_, k, item, how->arithmetic);
    }
  }

  /// Puts each item's new tensors in their places; or for a total, its few.
  void allocate_results(group& items, outcome& done) const {
    const std::vector<lowered::result>& results = items.how->results;
    if (results.empty()) return;
    const device_context where(items.device);
    // Many 0-d results share one storage, which is several times faster than an allocation each.
    c10::Storage shared;
    if (called_.has(totals)) {
      done.results.resize(results.size());
      shared = where.storage(results.size() * widest_dtype);
    }
    for (std::size_t r = 0; r < results.size(); ++r) {
      const c10::ScalarType type = torch_dtype(results[r].type);
      const std::size_t bytes = facts(results[r].type).bytes;
      word_column& addresses = items.slots[call_.arguments.size() + r];
      if (called_.has(totals)) {
        done.results[r] = where.view(shared, type, r * widest_dtype / bytes, {});
        addresses.set(0, reinterpret_cast<u64>(shared.data()) + r * widest_dtype);
        continue;
      }
      const auto has_no_dimensions = [&](const form_pointer& form) { return form->results[r].sizes.empty(); };
      const bool is_value =
          call_.is_shaped
              ? std::all_of(items.forms.begin(), items.forms.begin() + static_cast<i64>(items.count), has_no_dimensions)
              : results[r].is_value;
      // Inductor asserts that what an operator returns starts on 16 bytes, so through the dispatcher nothing is shared.
      const bool shares = is_value && !call_.below_autograd;
      const bool stacks = shares && (called_.stacks >> r & 1) != 0 && items.count == call_.items;
      if (shares) shared = where.storage(items.count * bytes);
      if (stacks) done.results[r * call_.items] = where.view(shared, type, 0, static_cast<i64>(items.count));
      done.stacked |= u64{stacks} << r;
      for (std::size_t row = 0; row < items.count; ++row) {
        const std::size_t item = items.positions.words[row];
        at::Tensor& result = done.results[r * call_.items + item];
        const at::Tensor& leader = call_.arguments[call_.leader].tensor(item);
        if (!is_value && !call_.is_shaped) result = where.empty(leader.sizes(), leader.strides(), type);
        if (!is_value && call_.is_shaped)
          result = where.empty(as_sizes(items.forms[row]->results[r].sizes),
                               as_sizes(items.forms[row]->results[r].strides), type);
        if (is_value && !stacks)
          result = where.view(shares ? shared : where.storage(bytes), type, shares ? row : 0, {});
        addresses.set(row, shares ? reinterpret_cast<u64>(shared.data()) + row * bytes
                                  : reinterpret_cast<u64>(result.mutable_data_ptr()));
      }
    }
  }

  /// Numbers on the host are read only now, since an earlier item may have written to one.
  bool take_until(group& items, std::size_t end) const {
    if (!items.take_until(end)) return false;
    for (std::size_t k = 0; k < call_.arguments.size(); ++k) {
      if (items.signature.inputs[k].form != kind::host) continue;
      const argument& given = call_.arguments[k];
      for (std::size_t row = given.per_item ? items.first_taken : 0; row < (given.per_item ? items.end_taken : 1);
           ++row)
        read_number(given, items.positions.words[row], &items.slots[k].words[row * group::number_words]);
    }
    return true;
  }

  static void read_number(const argument& given, std::size_t item, u64* words) {
    if (given.numbers.empty()) {
      std::memcpy(words, given.tensor(item).const_data_ptr(), given.tensor(item).element_size());
    } else if (const c10::Scalar& number = given.number(item); number.isComplex()) {
      words[0] = bit_cast<u64>(number.toComplexDouble().real());
      words[1] = bit_cast<u64>(number.toComplexDouble().imag());
    } else {
      words[0] = number.isFloatingPoint() ? bit_cast<u64>(number.toDouble()) : static_cast<u64>(number.toLong());
    }
  }

  /// PyTorch's items go first: if one raises after all, the engine has written nothing yet.
  void run_until(std::size_t end, outcome& done) {
    for (; next_handed_ < handed_over_.size() && handed_over_[next_handed_].first < end; ++next_handed_) {
      const auto [item, why] = handed_over_[next_handed_];
      called_.run_in_pytorch(call_, item, done.results.empty() ? nullptr : &done.results[item]);
      ++called_.counted.items[static_cast<int>(why)];
    }
    // No group writes until all have their memory, so that a call which runs out of it can be made again.
    c10::SmallVector<std::pair<const group*, planned_run*>, 4> reserved;
    c10::SmallVector<c10::DataPtr, 4> scratch;
    for (group& each : prepared_.groups) {
      if (!take_until(each, end)) continue;
      device_context where(each.device);
      reserved.emplace_back(&each, &each.prepare()).second->reserve(where, nullptr);
      where.move_scratch_to(scratch);
    }
    for (const auto& [each, planned] : reserved) {
      device_context where(each->device);
      planned->run(where);
      for (const u32 k : each->how->stored) {
        if (!called_.inputs[k].has(keeps_version)) bump_versions(call_.arguments[k], *each);
      }
    }
  }

  static void bump_versions(const argument& written, const group& items) {
    const at::Tensor* const* const tensors = written.tensors.data();
    for (const u64 item :
         std::span(items.positions.words).subspan(items.first_taken, items.end_taken - items.first_taken))
      tensors[item]->unsafeGetTensorImpl()->bump_version();
  }

  void run_total(outcome& done) {
    group& last = prepared_.groups.back();
    allocate_results(last, done);
    device_context where(last.device);
    total all;
    c10::SmallVector<planned_run*, 4> parts;
    for (group& each : prepared_.groups) {
      take_until(each, call_.items);
      parts.push_back(&each.prepare(&all, &each == &last));
    }
    for (planned_run* part : parts) part->reserve(where, &all);
    for (planned_run* part : parts) part->run(where);
  }

  const list_call& call_;
  tensor_procedure& called_;
  prepared_call& prepared_;
  item_reader reader_;
  bool checks_each_number_ = !called_.is_traced && std::ranges::any_of(call_.arguments, [](const argument& given) {
    return given.numbers.size() > 1;
  });
  bool checks_each_overlap_ = call_.is_shaped && !called_.is_traced && called_.writes;
  std::vector<std::pair<std::size_t, reason>> handed_over_;
  std::size_t next_handed_ = 0;
  std::vector<i64> words_;
  std::span<const u32> breaks_;
};

}  // namespace

std::optional<dtype> engine_dtype(c10::ScalarType type) {
  const std::size_t position = std::ranges::find(torch_dtypes, type) - torch_dtypes;
  return position < std::size(torch_dtypes) ? std::optional(static_cast<dtype>(position)) : std::nullopt;
}

c10::ScalarType torch_dtype(dtype type) { return torch_dtypes[static_cast<int>(type)]; }

explanation*& current_explanation() {
  thread_local explanation* current = nullptr;
  return current;
}

outcome run(list_call& call) {
  if (call.hands_over != reason::none &&
      (call.called.has(stands_alone) || (call.declines_for & bit(call.hands_over)) != 0))
    return {call.hands_over, {}};
  settle_lists(call);
  explanation* const report = current_explanation();
  const bool runs = report == nullptr && !call.only_checks && call.hands_over == reason::none;
  const prepared_call::key name = key_of(call);
  std::unique_ptr<prepared_call> prepared = runs ? prepared_call::take(name) : std::make_unique<prepared_call>();

  running_call running(call, *prepared);
  reason why = running.read_items();
  if (why == reason::none && call.only_checks) return {};
  if (why == reason::none) why = running.settle_order();
  if (why == reason::broadcast && !call.called.has(stands_alone) && (call.declines_for & bit(why)) == 0) {
    call.is_shaped = true;
    return run(call);
  }
  if (why != reason::none) {
    call.hands_over = why;
    return run(call);
  }
  outcome done = report == nullptr ? running.run() : running.explain(*report);
  if (runs) prepared_call::keep(name, std::move(prepared));
  return done;
}

}  // namespace eachwise::detail::binding
