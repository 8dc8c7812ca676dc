#include "pass_runner.hpp"

#include <eachwise/device/functor.hpp>
#include <eachwise/device/math.hpp>
#include <numeric>
#include <unordered_map>

#include "driver.hpp"
#include "kernel_cache.hpp"
#include "settings.hpp"
#include "source.hpp"

namespace eachwise::detail::engine {
namespace {

bool is_costly_function(op code) {
  switch (code) {
#define EACHWISE_ROW(name, arity, takes, gives) \
  case op::name:                                \
    return is_costly<plain_t<decltype(eachwise::name)>>;
    EACHWISE_FUNCTIONS(EACHWISE_ROW)  // NOLINT(bugprone-branch-clone)
#undef EACHWISE_ROW
    default:
      return false;
  }
}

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
  for (const node_id id : p.body) load.costly = load.costly || is_costly_function(g[id].code);
  return load;
}

card card_for(const context& where) { return where.device == context::host ? card{} : driver_card(where.device); }

/// Programs that differ only on the host share their kernels.
void* shared_kernel(const std::string& source, const std::string& name, int arch) {
  static auto* const loaded = new std::unordered_map<std::string, void*>;
  static std::mutex mutex;
  const std::string key = concat(arch, name, source);
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = loaded->find(key); found != loaded->end()) return found->second;
  }
  void* const kernel = load_kernel(cached_compile(source, name, arch));
  const std::scoped_lock lock(mutex);
  return loaded->emplace(key, kernel).first->second;
}

u64 elements_of(const job& work) { return std::accumulate(work.sizes.begin(), work.sizes.end(), u64{0}); }

}  // namespace

class pass_runner::pass_launcher final : public launcher {
 public:
  pass_launcher(const pass_runner& runner, context& where) : runner_(runner), where_(where) {}

  /// Generated kernels use plain loads, a tile for each warp.
  [[nodiscard]] kernel_variant nearest(const kernel_variant& wanted) const override {
    return {wanted.vector_bytes, wanted.vectors, wanted.shifted};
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
      launch_on(where_.device, where_.stream, runner_.kernel_for(driver_card(where_.device).arch, shape), shape);
    }
    counted().launches.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  void run_on_host(const launch& shape) {
    constexpr u64 elements_worth_a_thread = 1 << 15;
    const table_header& table = *shape.table;
    const bool over_items = runner_.pass_.over_items;
    const bool reduces = runner_.load_.reduces;
    const u64 lane = runner_.load_.lane_elements(shape.variant.vector_bytes);
    const u64 vectors = u64{over_items ? 1 : table.steps} * (reduces ? shape.threads : 32) * shape.variant.vectors;
    const tile_size size{lane, vectors, reduces ? lane * vectors : loose_tile_elements};
    where_.parallel_for(
        over_items ? table.items : table.tiles,
        static_cast<i64>(divide_up(elements_worth_a_thread, size.vectors * size.lane_elements)),
        [&](i64 first, i64 end) { runner_.on_cpu_.run(table, size, static_cast<u32>(first), static_cast<u32>(end)); });
  }

  const pass_runner& runner_;
  context& where_;
};

pass_runner::pass_runner(const graph& g, const pass& p, std::string_view label)
    : pass_(p), source_(functor_source(g, p, label)), load_(workload_for(g, p)), on_cpu_(g, p) {}

policy pass_runner::policy_for(const context& where, const job& work) const {
  if (where.device == context::host) return {.vectors = 8, .dependent_launch = false};
  const card& gpu = driver_card(where.device);
  return pick_policy(gpu, gpu.arch, load_, elements_of(work));
}

schedule pass_runner::plan(context& where, const job& work) const {
  return {work, load_, policy_for(where, work), card_for(where), pass_launcher(*this, where)};
}

void pass_runner::run_elements(context& where, const job& work, const schedule& tiles) const {
  if (where.reports != nullptr) {
    u64 bytes = 0;
    for (const operand& each : work.operands) bytes += each.element_bytes * elements_of(work);
    where.reports->push_back({to_string(policy_for(where, work)), source_, {}, bytes});
  }
  pass_launcher kernels(*this, where);
  tiles.launch_tiles(kernels, generated_format);
}

void pass_runner::run_items(context& where, const job& work, std::span<const table_entry> entries) const {
  if (where.reports != nullptr) where.reports->push_back({"a block for each result", source_, {}, 0});
  pass_launcher kernels(*this, where);
  launch_items(kernels, work, entries, generated_format, card_for(where).arch >= 90);
}

void* pass_runner::kernel_for(int arch, const launch& shape) const {
  {
    const std::scoped_lock lock(mutex_);
    for (const known_kernel& known : kernels_) {
      if (known.arch == arch && known.variant == shape.variant && known.size_class == shape.size_class)
        return known.handle;
    }
  }
  void* const handle = shared_kernel(source_, kernel_name(pass_, load_, shape.variant, shape.size_class), arch);
  const std::scoped_lock lock(mutex_);
  kernels_.push_back({arch, shape.variant, shape.size_class, handle});
  return handle;
}

}  // namespace eachwise::detail::engine
