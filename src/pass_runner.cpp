#include "pass_runner.hpp"

#include <algorithm>
#include <cstring>
#include <eachwise/device/operands/functor.hpp>
#include <eachwise/device/math.hpp>
#include <future>
#include <numeric>
#include <unordered_map>

#include "driver.hpp"
#include "kernel_cache.hpp"
#include "settings.hpp"
#include "source.hpp"

namespace eachwise::detail::engine {
namespace {

/// Roughly what a function takes for one element.
template <class F>
constexpr int instructions_of() {
  if constexpr (requires { F::op::instructions; }) {
    return F::op::instructions;
  } else {
    return is_tabulable<F> ? 60 : is_costly<F> ? 10 : 1;
  }
}

constexpr int instructions_table[] = {
#define EACHWISE_ROW(name, arity, takes, gives) instructions_of<plain_t<decltype(eachwise::name)>>(),
    EACHWISE_FUNCTIONS(EACHWISE_ROW)
#undef EACHWISE_ROW
};

workload workload_for(const graph& g, const pass& p) {
  workload load;
  load.list = true;
  for (const connection& input : p.inputs) {
    if (input.kind == port::array) load.add_array(static_cast<int>(facts(g[input.node].type).bytes), false);
  }
  for (const connection& output : p.outputs) {
    if (output.kind == port::array) load.add_array(static_cast<int>(facts(g[output.node].type).bytes), true);
    load.reduces = load.reduces || output.kind == port::partials;
  }
  load.instructions = 0;
  for (const node_id id : p.body) {
    const int instructions = is_function(g[id].code) ? instructions_table[static_cast<int>(g[id].code)] : 0;
    load.instructions += instructions;
    load.costly = load.costly || instructions >= 10;
  }
  load.tabulable = maps_16_bits(g, p);
  return load;
}

card card_for(const context& where) { return where.device == context::host ? card{} : driver_card(where.device); }

/// Programs that differ only on the host share their kernels.
loaded_kernel* shared_kernel(const std::string& source, const std::string& name, int arch) {
  static auto* const loaded = new std::unordered_map<std::string, loaded_kernel*>;
  static std::mutex mutex;
  const std::string key = concat(arch, name, source);
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = loaded->find(key); found != loaded->end()) return found->second;
  }
  loaded_kernel* const kernel = load_kernel(cached_compile(source, name, arch));
  const std::scoped_lock lock(mutex);
  return loaded->emplace(key, kernel).first->second;
}

bool varies_by_item(const operand& each) { return !each.is_array() && each.stride != 0; }

table_format format_for(const context& where) {
  table_format format = generated_format;
  if (where.device == context::host) format.smallest_class = 1;  // the evaluator reads one layout
  return format;
}

u64 elements_of(const job& work) { return std::accumulate(work.sizes.begin(), work.sizes.end(), i64{0}); }

}  // namespace

class pass_runner::pass_launcher final : public launcher {
 public:
  pass_launcher(const pass_runner& runner, context& where, void* lookup = nullptr)
      : runner_(runner), where_(where), lookup_(lookup) {}

  [[nodiscard]] kernel_variant nearest(const kernel_variant& wanted) const override {
    return wanted.load == load_method::table ? kernel_variant{16, 4, wanted.shifted, load_method::table} : wanted;
  }

  void start(const launch& shape) override {
    if (where_.reports != nullptr) {
      where_.reports->back().kernels.push_back(
          kernel_name(runner_.pass_, runner_.load_, shape.variant, shape.size_class));
      return;
    }
    if (where_.device == context::host) {
      run_on_host(shape);
    } else {
      run_on_gpu(shape);
    }
    counted().launches.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  void run_on_gpu(const launch& shape) {
    const card& gpu = driver_card(where_.device);
    loaded_kernel* const kernel = runner_.kernel_for(gpu.arch, shape);
    const grid blocks = shape.grid_on(gpu, [&] { return resident_blocks(where_.device, kernel, shape.threads); });
    // The lookup table; or else the functor, whose one byte may be anything.
    launch_on(where_.device, where_.stream, kernel, blocks, shape.table, static_cast<const void*>(&lookup_));
  }

  void run_on_host(const launch& shape) {
    constexpr u64 elements_worth_a_thread = 1 << 15;
    constexpr u64 items_worth_a_thread = 128;
    const table_header& table = *shape.table;
    const tile_size size = shape.tile;
    const bool over_items = runner_.pass_.over_items;
    const u64 grain =
        over_items ? items_worth_a_thread : divide_up(elements_worth_a_thread, size.vectors * size.lane_elements);
    where_.parallel_for(over_items ? table.items : table.tiles, static_cast<i64>(grain), [&](i64 first, i64 end) {
      runner_.on_cpu_.run(table, size, static_cast<u32>(first), static_cast<u32>(end));
    });
  }

  const pass_runner& runner_;
  context& where_;
  void* lookup_;
};

pass_runner::pass_runner(const graph& g, const pass& p, std::string_view label)
    : pass_(p),
      source_(functor_source(g, p, label)),
      tabulate_source_(maps_16_bits(g, p) ? source_ + tabulate_source(g, p) : ""),
      load_(workload_for(g, p)),
      on_cpu_(g, p) {}

policy pass_runner::policy_for(const context& where, const job& work) const {
  if (where.device == context::host) return {.vectors = 8, .dependent_launch = false};
  const card& gpu = driver_card(where.device);
  workload load = load_;
  load.tabulable = load.tabulable && (work.sizes.size() == 1 || std::ranges::none_of(work.operands, varies_by_item));
  return pick_policy(gpu, gpu.arch, load, elements_of(work), work.sizes.size());
}

schedule pass_runner::plan(context& where, const job& work) const {
  return {work, load_, policy_for(where, work), card_for(where), pass_launcher(*this, where)};
}

void pass_runner::run_elements(context& where, const job& work, const schedule& tiles) const {
  if (where.reports != nullptr) {
    u64 bytes = 0;
    for (const operand& each : work.operands) bytes += each.element_bytes * elements_of(work);
    where.reports->push_back({to_string(tiles.chosen()),
                              tiles.variant().load == load_method::table ? tabulate_source_ : source_,
                              {},
                              bytes});
  }
  if (tiles.variant().load != load_method::table) {
    pass_launcher kernels(*this, where);
    return tiles.launch_tiles(kernels, format_for(where));
  }
  void* const lookup = where.scratch(sizeof(lookup_table));
  fill_lookup(where, work, lookup);
  const operand arrays[] = {*std::ranges::find_if(work.operands, &operand::is_array), work.operands.back()};
  const job looked_up{work.sizes, arrays, work.skip};
  pass_launcher kernels(*this, where, lookup);
  tiles.launch_tiles(kernels, looked_up, generated_format);
}

void pass_runner::fill_lookup(context& where, const job& work, void* lookup) const {
  if (where.reports != nullptr) {
    where.reports->back().kernels.emplace_back(tabulate_name);
    return;
  }
  alignas(bound_source_bytes) u8 sources[most_bound_sources][bound_source_bytes]{};
  std::size_t count = 0;
  for (const operand& each : work.operands) {
    if (!each.is_array()) std::memcpy(sources[count++], each.sources, each.source_bytes);
  }
  const int arch = driver_card(where.device).arch;
  launch_on(where.device, where.stream, shared_kernel(tabulate_source_, tabulate_name, arch),
            {(1 << 16) / 256, 256, 0, arch >= 90}, static_cast<const void*>(&lookup), sources);
  counted().launches.fetch_add(1, std::memory_order_relaxed);
}

void pass_runner::run_items(context& where, const job& work, std::span<const table_entry> entries) const {
  if (where.reports != nullptr) where.reports->push_back({"a block for each result", source_, {}, 0});
  pass_launcher kernels(*this, where);
  launch_items(kernels, work, entries, format_for(where), card_for(where).arch >= 90);
}

loaded_kernel* pass_runner::kernel_for(int arch, const launch& shape) const {
  {
    const std::scoped_lock lock(mutex_);
    for (const known_kernel& known : kernels_) {
      if (known.arch == arch && known.variant == shape.variant && known.size_class == shape.size_class)
        return known.handle;
    }
  }
  loaded_kernel* const handle = shared_kernel(shape.variant.load == load_method::table ? lookup_source : source_,
                                              kernel_name(pass_, load_, shape.variant, shape.size_class), arch);
  const std::scoped_lock lock(mutex_);
  kernels_.push_back({arch, shape.variant, shape.size_class, handle});
  return handle;
}

void compile_together(int device, std::span<const pass_report> passes) {
  constexpr std::size_t most_threads = 8;
  const int arch = driver_card(device).arch;
  std::vector<std::future<loaded_kernel*>> compiling;
  for (const pass_report& each : passes.first(std::min(passes.size(), most_threads))) {
    if (each.kernels.empty()) continue;
    // Deferred if no thread can be started.
    compiling.push_back(std::async(std::launch::async | std::launch::deferred,
                                   [&] { return shared_kernel(each.source, each.kernels.front(), arch); }));
  }
  for (std::future<loaded_kernel*>& kernel : compiling) kernel.get();
}

}  // namespace eachwise::detail::engine
