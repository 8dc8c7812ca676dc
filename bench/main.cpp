// eachwise_bench: checks and times the rows in rows/. docs/performance-cpp.md describes the method.
#include <algorithm>
#include <cstdio>
#include <eachwise/plan/tuning.hpp>

#include "long_lists.hpp"
#include "operand_sets.hpp"
#include "options.hpp"
#include "report.hpp"
#include "timing.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

namespace ew = eachwise;

std::vector<ew::policy> policies_for(const row& described, const cudaDeviceProp& card) {
  std::vector<ew::policy> policies;
  for (const int bytes : {16, 32}) {
    if (bytes == 32 && card.major < 10) continue;
    for (const int threads : {128, 256, 512}) {
      for (const int vectors : {1, 2, 4, 8}) policies.push_back({threads, vectors, bytes});
    }
  }
  policies.push_back({.persistent = true});
  if (described.tabulable) policies.push_back({.load = ew::load_method::table});
  for (const int vectors : {1, 2, 4, 8}) {
    if (described.has_tile_kernel)
      policies.push_back({.threads = 128, .vectors = vectors, .load = ew::load_method::cuda_tile});
  }
  return policies;
}

class session {
 public:
  explicit session(const options& asked) : asked_(asked), card_(current_card()), memory_(usable_bytes()) {
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    std::printf("%s, CUDA %d.%d\n", card_.name, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }

  /// The bandwidth of reading 1 GiB and writing 1 GiB, in GB/s: the best of any library, so that it flatters none.
  double ceiling() {
    const row& copy = *std::ranges::find(catalog(), "memory/copy/u32", &row::name);
    const workload gibibyte = one_array(28);
    const auto sets = operand_sets(copy, gibibyte.sizes, memory_, card_.l2CacheSize, stream_);
    if (sets.empty()) throw std::runtime_error("the benchmark needs 3 GiB of free GPU memory");
    double best = 0;
    for (int round = 0; round < 4; ++round) {  // the first ones bring the clocks up
      for (const contestant& each : copy.contestants) {
        each.run(sets[0]);
        best = std::max(best, bytes_moved(copy, gibibyte.sizes) / gpu_time(each.run, sets) / 1e3);
      }
    }
    return best;
  }

  void run(const row& described, const workload& load, report& results) {
    std::vector<call> sets = operand_sets(described, load.sizes, memory_, card_.l2CacheSize, stream_);
    if (sets.empty()) {
      std::printf("%-28s %-18s too large for this card\n", described.name.c_str(), load.name.c_str());
      return;
    }
    const contestant& ours = described.contestants[0];
    const auto time = [&](const contestant& each) {
      if (!(each.check ? each.check : ours.check)(sets[0], each.run)) return 0.0;
      return asked_.eager ? eager_time(each.run, sets) : gpu_time(each.run, sets);
    };
    std::vector<measurement> times;
    for (const contestant& each : described.contestants) {
      if (!asked_.sweep || &each == &ours) times.push_back({each.name, time(each)});
    }
    if (asked_.sweep && described.takes_policy) {
      for (const ew::policy& policy : policies_for(described, card_)) {
        for (call& set : sets) set.policy = &policy;
        times.push_back({to_string(policy), time(ours)});
      }
    }
    results.add(described.name, load.name, bytes_moved(described, load.sizes), times, asked_.sweep);
  }

 private:
  static cudaDeviceProp current_card() {
    cudaDeviceProp card{};
    if (cudaGetDeviceProperties(&card, 0) != cudaSuccess) throw std::runtime_error("the benchmark needs an NVIDIA GPU");
    return card;
  }

  /// Three arrays of 2^31 doubles, if there is room.
  static std::size_t usable_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total));
    return std::min(free / 8 * 7, std::size_t{65} << 30);
  }

  const options& asked_;
  cudaDeviceProp card_;
  device_memory memory_;
  cudaStream_t stream_ = nullptr;
};

std::vector<workload> workloads_for(const row& described, const options& asked) {
  std::vector<workload> workloads;
  if (described.sizes == scope::lists || described.sizes == scope::list_views) {
    workloads = list_workloads(asked.model_shapes);
    std::erase_if(workloads, [&](const workload& load) { return !std::regex_search(load.name, asked.lists); });
  } else {
    const auto usual = described.sizes == scope::large ? std::vector{28} : std::vector{16, 20, 24, 28, 31};
    for (const int size : asked.log2_sizes.empty() ? usual : asked.log2_sizes) workloads.push_back(one_array(size));
  }
  return workloads;
}

int run(const options& asked) {
  if (asked.help) return std::fputs(usage, stdout) < 0 ? 1 : 0;
  if (asked.long_lists) {
    time_long_lists();
    return 0;
  }
  std::vector<row> rows = catalog();
  std::erase_if(rows, [&](const row& each) { return !std::regex_search(each.name, asked.rows); });
  if (rows.empty()) throw std::invalid_argument("no row matches --rows; see --list");
  std::ranges::sort(rows, {}, &row::name);
  if (asked.list_rows) {
    for (const row& each : rows) std::puts(each.name.c_str());
    return 0;
  }
  if (asked.sweep && std::ranges::none_of(rows, &row::takes_policy)) {
    throw std::invalid_argument("--sweep needs a build with -DEACHWISE_BENCH_SWEEP=ON");
  }
  session gpu(asked);
  report results(gpu.ceiling(), asked.csv);
  for (const row& each : rows) {
    for (const workload& load : workloads_for(each, asked)) gpu.run(each, load, results);
  }
  if (results.wrong_results() != 0)
    throw std::runtime_error(std::to_string(results.wrong_results()) + " wrong results");
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(bench::parse_options({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "eachwise_bench: %s\n", error.what());
    return 1;
  }
}
