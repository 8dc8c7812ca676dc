// Runs passes as generated kernels, each compiled when it is first needed.
#include "backend.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <mutex>
#include <numeric>
#include <set>
#include <unordered_map>

#include "driver.hpp"
#include "kernel_cache.hpp"
#include "settings.hpp"
#include "source.hpp"

namespace eachwise::detail::engine {
namespace {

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

/// Any variant can be generated, but all functions share the kernel that looks results up.
struct generated_variants final : launcher {
  [[nodiscard]] kernel_variant nearest(const kernel_variant& wanted) const override {
    return wanted.load == load_method::table ? kernel_variant{16, 4, wanted.shifted, load_method::table} : wanted;
  }
  void start(const launch& /*kernel*/) override {}
};

/// One launch for each size of table, and so for each kernel.
std::vector<launch> of_each_class(std::span<const launch> launches) {
  std::vector<launch> distinct;
  for (const launch& each : launches) {
    if (std::ranges::count(distinct, each.size_class, &launch::size_class) == 0) distinct.push_back(each);
  }
  return distinct;
}

class on_gpu final : public backend {
 public:
  on_gpu(const graph& g, const pass_plan& plan, std::string_view label)
      : g_(g), plan_(plan), passes_(plan.passes), label_(label) {}

  [[nodiscard]] card card_of(int device) const override { return driver_card(device); }
  [[nodiscard]] table_format format() const override { return generated_format; }

  [[nodiscard]] schedule plan(std::size_t pass, int device, const job& work) const override {
    const auto varies_by_item = [](const operand& each) { return !each.is_array() && each.stride != 0; };
    const card& gpu = driver_card(device);
    workload load = passes_[pass].load;
    load.tabulable = load.tabulable && (work.sizes.size() == 1 || std::ranges::none_of(work.operands, varies_by_item));
    const i64 elements = std::accumulate(work.sizes.begin(), work.sizes.end(), i64{0});
    return {work, load, pick_policy(gpu, gpu.arch, load, elements, work.sizes.size()), gpu, generated_variants{}};
  }

  void find_missing(std::size_t pass, int device, std::span<const launch> launches, loading& missing) const override {
    const int arch = driver_card(device).arch;
    for (const launch& each : of_each_class(launches)) {
      if (find({pass, arch, each.variant, each.size_class}) == nullptr)
        missing.emplace_back([=, this] { kernel_for(pass, arch, each); });
    }
  }

  void find_missing(const nest_ports& ports, int device, const team_schedule& planned,
                    loading& missing) const override {
    const int arch = driver_card(device).arch;
    std::set<std::pair<std::size_t, int>> wanted;
    for (std::size_t team = 0; team < planned.kernels.size(); ++team) {
      for (const launch& each : planned.kernels[team].all()) wanted.emplace(pass_of(team), each.size_class);
    }
    for (const auto& each : wanted) {
      if (find({each.first, arch, {}, each.second}) == nullptr)
        missing.emplace_back([=, this, &ports] { kernel_for(each.first, arch, {.size_class = each.second}, &ports); });
    }
  }

  std::size_t run(const nest_ports& ports, context& where, const shaped_job& /*items*/,
                  const team_schedule& planned) const override {
    const int arch = driver_card(where.device).arch;
    std::size_t started = 0;
    for (std::size_t team = 0; team < planned.kernels.size(); ++team) {
      for (const launch& shape : planned.kernels[team].all()) {
        launch_on(where.device, where.stream, kernel_for(pass_of(team), arch, shape, &ports),
                  {shape.table->tiles, shape.threads, planned.shared_bytes(team), shape.dependent}, shape.table,
                  &started);
        ++started;
      }
    }
    return started;
  }

  void run(std::size_t pass, context& where, const job& work, std::span<const launch> launches) const override {
    const card& gpu = driver_card(where.device);
    // The lookup table; or else the functor, whose one byte may be anything.
    void* const second =
        !launches.empty() && launches[0].variant.load == load_method::table ? tabulate(pass, where, work) : nullptr;
    for (const launch& shape : launches) {
      loaded_kernel* const kernel = kernel_for(pass, gpu.arch, shape);
      const grid blocks = shape.grid_on(gpu, [&] { return resident_blocks(where.device, kernel, shape.threads); });
      launch_on(where.device, where.stream, kernel, blocks, shape.table, static_cast<const void*>(&second));
    }
  }

 private:
  struct kernel_key {
    std::size_t pass;
    int arch;
    kernel_variant variant;
    int size_class;  ///< of the table; -1 for the kernel that fills a lookup table
    bool operator==(const kernel_key&) const = default;
  };

  loaded_kernel* find(const kernel_key& key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(kernels_, key, &decltype(kernels_)::value_type::first);
    return found == kernels_.end() ? nullptr : found->second;
  }

  /// The kernels of a nest come after its passes.
  std::size_t pass_of(std::size_t team) const {
    return passes_.size() + (team == finishing_teams ? std::size_t{chunk_teams} : team);
  }

  loaded_kernel* kernel_for(std::size_t pass, int arch, const launch& shape, const nest_ports* ports = nullptr) const {
    const kernel_key key{pass, arch, shape.variant, shape.size_class};
    if (loaded_kernel* const known = find(key)) return known;
    loaded_kernel* kernel = nullptr;
    if (ports != nullptr) {
      kernel = shared_kernel(nest_source(g_, plan_, *ports, label_),
                             team_kernel_name(pass - passes_.size(), shape.size_class), arch);
    } else if (shape.size_class < 0) {
      kernel = shared_kernel(tabulate_source(g_, passes_[pass], label_), tabulate_name, arch);
    } else {
      kernel = shared_kernel(
          shape.variant.load == load_method::table ? lookup_source : functor_source(g_, passes_[pass], label_),
          kernel_name(passes_[pass], shape.variant, shape.size_class), arch);
    }
    const std::scoped_lock lock(mutex_);
    return kernels_.emplace_back(key, kernel).second;
  }

  /// Computes the function for every 16-bit value, and gives the address of the results.
  void* tabulate(std::size_t pass, context& where, const job& work) const {
    alignas(bound_source_bytes) u8 sources[most_bound_sources][bound_source_bytes]{};
    std::size_t count = 0;
    for (const operand& each : work.operands) {
      if (!each.is_array()) std::memcpy(sources[count++], each.sources, each.source_bytes);
    }
    void* const lookup = where.scratch(sizeof(lookup_table));
    const int arch = driver_card(where.device).arch;
    launch_on(where.device, where.stream, kernel_for(pass, arch, {.size_class = -1}),
              {(1 << 16) / 256, 256, 0, arch >= 90}, static_cast<const void*>(&lookup), sources);
    counted().launches.fetch_add(1, std::memory_order_relaxed);
    return lookup;
  }

  const graph& g_;
  const pass_plan& plan_;
  const std::vector<pass>& passes_;
  std::string label_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<kernel_key, loaded_kernel*>> kernels_;
};

}  // namespace

std::unique_ptr<backend> gpu_backend(const graph& g, const pass_plan& plan, std::string_view label) {
  return std::make_unique<on_gpu>(g, plan, label);
}

void load_all(const loading& kernels) {
  constexpr std::size_t most_threads = 8;
  if (kernels.size() == 1) return kernels[0]();
  std::vector<std::future<void>> running;
  for (const std::function<void()>& load : kernels) {
    if (running.size() >= most_threads) running[running.size() - most_threads].wait();
    running.push_back(std::async(std::launch::async | std::launch::deferred, load));  // deferred if no thread starts
  }
  for (std::future<void>& each : running) each.get();
}

bool supports_gpu(int device) {
  const int arch = driver_card(device).arch;
  return arch >= 70 && nvrtc_target(arch) != 0;
}

}  // namespace eachwise::detail::engine
