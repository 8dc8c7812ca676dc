// Runs passes as generated kernels, each compiled when it is first needed.
#include "backend.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <mutex>
#include <numeric>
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

class on_gpu final : public backend {
 public:
  on_gpu(const graph& g, const pass_plan& plan, std::string_view label) : g_(g), passes_(plan.passes), label_(label) {}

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

  /// Compiles side by side, so that a first call waits for one compilation and not for all.
  void load(int device, launches_by_pass launches) const override {
    constexpr std::size_t most_threads = 8;
    const int arch = driver_card(device).arch;
    std::vector<std::future<loaded_kernel*>> compiling;
    for (std::size_t pass = 0; pass < launches.size(); ++pass) {
      if (launches[pass].empty() ||
          find({pass, arch, launches[pass][0].variant, launches[pass][0].size_class}) != nullptr)
        continue;
      if (compiling.size() >= most_threads) compiling[compiling.size() - most_threads].wait();
      // Deferred if no thread can be started.
      compiling.push_back(std::async(std::launch::async | std::launch::deferred,
                                     [=, this] { return kernel_for(pass, arch, launches[pass][0]); }));
    }
    for (std::future<loaded_kernel*>& kernel : compiling) kernel.get();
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

  loaded_kernel* kernel_for(std::size_t pass, int arch, const launch& shape) const {
    const kernel_key key{pass, arch, shape.variant, shape.size_class};
    if (loaded_kernel* const known = find(key)) return known;
    const engine::pass& p = passes_[pass];
    loaded_kernel* const kernel =
        shape.size_class < 0
            ? shared_kernel(tabulate_source(g_, p, label_), tabulate_name, arch)
            : shared_kernel(shape.variant.load == load_method::table ? lookup_source : functor_source(g_, p, label_),
                            kernel_name(p, shape.variant, shape.size_class), arch);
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
  const std::vector<pass>& passes_;
  std::string label_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<kernel_key, loaded_kernel*>> kernels_;
};

}  // namespace

std::unique_ptr<backend> gpu_backend(const graph& g, const pass_plan& plan, std::string_view label) {
  return std::make_unique<on_gpu>(g, plan, label);
}

bool supports_gpu(int device) {
  const int arch = driver_card(device).arch;
  return arch >= 70 && nvrtc_target(arch) != 0;
}

}  // namespace eachwise::detail::engine
